package hetzner

import (
	"cmp"
	"maps"
	"net/http"
	"net/netip"
	"slices"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/utils/ptr"
)

// Balancer is a simulated load balancer.
type Balancer struct {
	ID                              int64
	Name, Type, Location, Algorithm string
	Labels                          map[string]string
	Public, Protected               bool
	// Private is valid while it is attached to the network.
	Private   netip.Addr
	Listeners []Listener
	Targets   []Target
	// Unlisted keeps it out of listings without a filter.
	Unlisted bool

	network int64
}

// Listener is a "service" of a load balancer, as on the wire.
type Listener struct {
	Protocol      string `json:"protocol"`
	Port          int32  `json:"listen_port"`
	NodePort      int32  `json:"destination_port"`
	ProxyProtocol bool   `json:"proxyprotocol"`
	Check         Check  `json:"health_check"`
}

// Check is a listener's health check.
type Check struct {
	Protocol string     `json:"protocol"`
	Port     int32      `json:"port"`
	Interval int        `json:"interval"`
	Timeout  int        `json:"timeout"`
	Retries  int        `json:"retries"`
	HTTP     *HTTPCheck `json:"http,omitempty"`
}

// HTTPCheck is the HTTP part of a Check.
type HTTPCheck struct {
	Domain      string   `json:"domain"`
	Path        string   `json:"path"`
	StatusCodes []string `json:"status_codes"`
	TLS         bool     `json:"tls"`
}

// Target is a server, or else an IP address.
type Target struct {
	Server       int64
	IP           string
	UsePrivateIP bool
}

// IPv4 is its public address.
func (b *Balancer) IPv4() string {
	addr, _ := publicAddresses(b.ID)
	return addr.String()
}

// IPv6 is its public address.
func (b *Balancer) IPv6() string {
	_, block := publicAddresses(b.ID)
	return block.Addr().Next().String()
}

func (b *Balancer) clone() *Balancer {
	copied := *b
	copied.Labels, copied.Listeners, copied.Targets = maps.Clone(b.Labels), slices.Clone(b.Listeners), slices.Clone(b.Targets)
	return &copied
}

func (b *Balancer) render() object {
	health, targets, private := []object{}, []object{}, []object{}
	for _, listener := range b.Listeners {
		health = append(health, object{"listen_port": listener.Port, "status": "healthy"})
	}
	for _, target := range b.Targets {
		if target.Server != 0 {
			targets = append(targets, object{"type": "server", "server": object{"id": target.Server}, "use_private_ip": target.UsePrivateIP, "health_status": health})
		} else {
			targets = append(targets, object{"type": "ip", "ip": object{"ip": target.IP}, "health_status": health})
		}
	}
	if b.Private.IsValid() {
		private = append(private, object{"network": b.network, "ip": b.Private})
	}
	labels := map[string]string{}
	maps.Copy(labels, b.Labels)
	return object{
		"id": b.ID, "name": b.Name, "labels": labels, "created": created, "location": location(b.Location).render(),
		"load_balancer_type": b.size().render(), "algorithm": object{"type": b.Algorithm}, "protection": object{"delete": b.Protected},
		"public_net":  object{"enabled": b.Public, "ipv4": object{"ip": b.IPv4()}, "ipv6": object{"ip": b.IPv6()}},
		"private_net": private, "services": append([]Listener{}, b.Listeners...), "targets": targets,
		"included_traffic": 0, "ingoing_traffic": 0, "outgoing_traffic": 0,
	}
}

type balancerType struct {
	id                 int64
	name               string
	listeners, targets int
}

var balancerTypes = []balancerType{{1, "lb11", 5, 25}, {2, "lb21", 15, 75}, {3, "lb31", 30, 150}}

func findType(ref schema.IDOrName) (balancerType, *apiError) {
	for _, candidate := range balancerTypes {
		if candidate.id == ref.ID || candidate.name == ref.Name {
			return candidate, nil
		}
	}
	return balancerType{}, refuse("invalid_input", "unknown load_balancer_type")
}

func (b *Balancer) size() balancerType {
	size, _ := findType(schema.IDOrName{Name: b.Type})
	return size
}

func (t balancerType) render() object {
	return object{
		"id": t.id, "name": t.name, "description": t.name, "max_services": t.listeners, "max_targets": t.targets,
		"max_connections": 10000, "max_assigned_certificates": 10, "deprecated": nil, "prices": []object{},
	}
}

func listBalancerTypes(_ *project, r *http.Request) (object, *apiError) {
	return list(r, "load_balancer_types", renderAll(balancerTypes))
}

func listBalancers(p *project, r *http.Request) (object, *apiError) {
	filtered := r.URL.Query().Has("label_selector") || r.URL.Query().Has("name")
	return list(r, "load_balancers", renderAll(slices.DeleteFunc(sortedByID(p.balancers), func(b *Balancer) bool { return b.Unlisted && !filtered })))
}

func getBalancer(p *project, r *http.Request) (object, *apiError) {
	if lb := p.balancers[pathID(r)]; lb != nil {
		return object{"load_balancer": lb.render()}, nil
	}
	return nil, errNotFound
}

func (p *project) admitIdentity(id int64, name string, labels map[string]string) *apiError {
	if problems := validation.ValidateLabels(labels, nil); name == "" || len(problems) > 0 {
		return refuse("invalid_input", "invalid name or labels: %v", problems)
	}
	for _, other := range p.balancers {
		if other.ID != id && other.Name == name {
			return &apiError{http.StatusConflict, "uniqueness_error", "name is already used"}
		}
	}
	return nil
}

func (c *Cloud) createBalancer(p *project, r *http.Request) (object, *apiError) {
	request, failure := decode[struct {
		schema.LoadBalancerCreateRequest
		Services []listenerPatch `json:"services"`
		Targets  []targetRequest `json:"targets"`
	}](r)
	if failure != nil {
		return nil, failure
	}
	size, failure := findType(request.LoadBalancerType)
	lb := &Balancer{
		ID: c.newID(), Name: request.Name, Type: size.name, Labels: ptr.Deref(request.Labels, nil), Public: ptr.Deref(request.PublicInterface, true),
		Location: ptr.Deref(request.Location, "fsn1"), Algorithm: "round_robin", network: p.network.id,
	}
	failure = cmp.Or(failure, p.admitIdentity(lb.ID, lb.Name, lb.Labels))
	if (request.Location == nil) == (request.NetworkZone == nil) || !slices.Contains(locations, location(lb.Location)) || ptr.Deref(request.NetworkZone, networkZone) != networkZone {
		failure = refuse("invalid_input", "give a known location or network_zone")
	}
	if request.Algorithm != nil {
		lb.Algorithm = request.Algorithm.Type
	}
	if request.Network != nil {
		failure = cmp.Or(failure, p.attach(lb, *request.Network, netip.Addr{}))
	}
	if !c.opts.BareCreate {
		for _, listener := range request.Services {
			failure = cmp.Or(failure, lb.addListener(listener))
		}
		for _, target := range request.Targets {
			failure = cmp.Or(failure, p.addTarget(lb, target))
		}
	}
	if failure != nil {
		return nil, failure
	}
	p.balancers[lb.ID] = lb
	reply, failure := c.begin("load_balancer", lb.ID, "create_load_balancer", func() (func(), *apiError) { return func() {}, nil })
	reply["load_balancer"] = lb.render()
	return reply, failure
}

func updateBalancer(p *project, r *http.Request) (object, *apiError) {
	request, failure := decode[schema.LoadBalancerUpdateRequest](r)
	lb := p.balancers[pathID(r)]
	if lb == nil || failure != nil {
		return nil, cmp.Or(failure, errNotFound)
	}
	name, labels := ptr.Deref(request.Name, lb.Name), ptr.Deref(request.Labels, lb.Labels)
	if failure := p.admitIdentity(lb.ID, name, labels); failure != nil {
		return nil, failure
	}
	lb.Name, lb.Labels = name, labels
	return object{"load_balancer": lb.render()}, nil
}

func (c *Cloud) deleteBalancer(p *project, r *http.Request) (object, *apiError) {
	id := pathID(r)
	return c.begin("load_balancer", id, "delete_load_balancer", func() (func(), *apiError) {
		switch lb := p.balancers[id]; {
		case lb == nil:
			return nil, errNotFound
		case lb.Protected:
			return nil, &apiError{http.StatusLocked, "protected", "the load balancer is protected"}
		}
		return func() { delete(p.balancers, id) }, nil
	})
}
