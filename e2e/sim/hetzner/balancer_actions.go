package hetzner

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
)

var errLimit = &apiError{http.StatusForbidden, "resource_limit_exceeded", "the load balancer's type holds no more"}

// listenerPatch is kept as it came, because fields that it lacks keep their value.
type listenerPatch = json.RawMessage

type targetRequest struct {
	Server       struct{ ID int64 }
	IP           struct{ IP string }
	UsePrivateIP bool `json:"use_private_ip"`
}

func (t targetRequest) is(target Target) bool {
	return target.Server == t.Server.ID && target.IP == t.IP.IP
}

func (c *Cloud) actOnBalancer(p *project, r *http.Request) (object, *apiError) {
	id, command := pathID(r), r.PathValue("command")
	body, _ := decode[json.RawMessage](r) // Two commands have none.
	return c.begin("load_balancer", id, command, func() (func(), *apiError) {
		if p.balancers[id] == nil {
			return nil, errNotFound
		}
		changed := p.balancers[id].clone()
		return func() { p.balancers[id] = changed }, p.perform(changed, command, body)
	})
}

// with decodes a command's body and passes it on.
func with[T any](body json.RawMessage, do func(T) *apiError) *apiError {
	var request T
	if err := json.Unmarshal(body, &request); err != nil {
		return &apiError{http.StatusBadRequest, "json_error", err.Error()}
	}
	return do(request)
}

func (p *project) perform(lb *Balancer, command string, body json.RawMessage) *apiError {
	switch command {
	case "add_service":
		return lb.addListener(body)
	case "update_service":
		return with(body, func(request Listener) *apiError { return lb.updateListener(request.Port, body) })
	case "delete_service":
		return with(body, func(request Listener) *apiError {
			return removeOne(&lb.Listeners, func(l Listener) bool { return l.Port == request.Port })
		})
	case "add_target":
		return with(body, func(request targetRequest) *apiError { return p.addTarget(lb, request) })
	case "remove_target":
		return with(body, func(request targetRequest) *apiError { return removeOne(&lb.Targets, request.is) })
	case "change_algorithm":
		return with(body, func(request struct{ Type string }) *apiError { lb.Algorithm = request.Type; return nil })
	case "change_type":
		return with(body, lb.changeType)
	case "attach_to_network":
		return with(body, func(request struct {
			Network int64
			IP      netip.Addr
			Range   netip.Prefix `json:"ip_range"`
		},
		) *apiError {
			if request.Range.IsValid() && request.Range != subnet {
				return refuse("no_subnet_available", "no such subnet")
			}
			return p.attach(lb, request.Network, request.IP)
		})
	case "detach_from_network":
		lb.Private, lb.Targets = netip.Addr{}, slices.DeleteFunc(lb.Targets, func(t Target) bool { return t.UsePrivateIP })
		return nil
	case "enable_public_interface":
		lb.Public = true
		return nil
	case "disable_public_interface":
		return lb.disablePublic()
	}
	return errNotFound
}

func removeOne[T any](items *[]T, matches func(T) bool) *apiError {
	if !slices.ContainsFunc(*items, matches) {
		return errNotFound
	}
	*items = slices.DeleteFunc(*items, matches)
	return nil
}

func (b *Balancer) addListener(patch listenerPatch) *apiError {
	return with(patch, func(request Listener) *apiError {
		switch {
		case slices.ContainsFunc(b.Listeners, func(l Listener) bool { return l.Port == request.Port }):
			return refuse("source_port_already_used", "the port is in use")
		case len(b.Listeners) >= b.size().listeners:
			return errLimit
		}
		b.Listeners = append(b.Listeners, Listener{Check: Check{Protocol: "tcp", Port: request.NodePort, Interval: 15, Timeout: 10, Retries: 3}, Port: request.Port})
		return b.updateListener(request.Port, patch)
	})
}

func (b *Balancer) updateListener(port int32, patch listenerPatch) *apiError {
	i := slices.IndexFunc(b.Listeners, func(l Listener) bool { return l.Port == port })
	if i < 0 {
		return errNotFound
	}
	l := &b.Listeners[i]
	http := *cmp.Or(l.Check.HTTP, &HTTPCheck{Path: "/", StatusCodes: []string{"2??", "3??"}})
	http.StatusCodes = slices.Clone(http.StatusCodes)
	l.Check.HTTP = &http
	if err := json.Unmarshal(patch, l); err != nil || l.NodePort < 1 || l.Check.Retries < 1 || l.Check.Retries > 5 {
		return refuse("invalid_input", "invalid service")
	}
	if l.Check.Protocol == "tcp" {
		l.Check.HTTP = nil
	}
	return nil
}

func (p *project) addTarget(lb *Balancer, request targetRequest) *apiError {
	server := p.servers[request.Server.ID]
	switch {
	case server == nil:
		return errNotFound
	case slices.ContainsFunc(lb.Targets, request.is):
		return refuse("target_already_defined", "the target is already defined")
	case request.UsePrivateIP && !lb.Private.IsValid():
		return refuse("load_balancer_not_attached_to_network", "the load balancer has no network")
	case request.UsePrivateIP && !server.Private.IsValid():
		return refuse("server_not_attached_to_network", "the server is not in the network")
	case !request.UsePrivateIP && !server.IPv4.IsValid():
		return refuse("missing_ipv4", "the server has no public IPv4 address")
	case !request.UsePrivateIP && !lb.Public:
		return refuse("load_balancer_public_interface_disabled", "the public interface is disabled")
	case len(lb.Targets) >= lb.size().targets:
		return errLimit
	}
	lb.Targets = append(lb.Targets, Target{Server: server.ID, UsePrivateIP: request.UsePrivateIP})
	return nil
}

func (p *project) attach(lb *Balancer, network int64, addr netip.Addr) *apiError {
	free := p.freeAddress(cmp.Or(addr, netip.MustParseAddr("10.0.200.1")))
	switch {
	case network != p.network.id:
		return errNotFound
	case lb.Private.IsValid():
		return refuse("load_balancer_already_attached", "the load balancer has a network")
	case addr.IsValid() && free != addr:
		return refuse("ip_not_available", "the address is in use")
	}
	lb.Private = free
	return nil
}

func (b *Balancer) changeType(request schema.LoadBalancerActionChangeTypeRequest) *apiError {
	size, failure := findType(request.LoadBalancerType)
	if failure == nil && (len(b.Listeners) > size.listeners || len(b.Targets) > size.targets) {
		return refuse("invalid_load_balancer_type", "the type is too small")
	}
	b.Type = size.name
	return failure
}

func (b *Balancer) disablePublic() *apiError {
	switch {
	case !b.Private.IsValid():
		return refuse("load_balancer_not_attached_to_network", "the load balancer has no network")
	case slices.ContainsFunc(b.Targets, func(t Target) bool { return !t.UsePrivateIP }):
		return refuse("targets_without_use_private_ip", "some targets use their public address")
	}
	b.Public = false
	return nil
}
