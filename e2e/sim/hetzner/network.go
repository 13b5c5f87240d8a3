package hetzner

import (
	"net/http"
	"net/netip"
	"slices"

	"github.com/causeway-ccm/causeway/pkg/routes"
)

const networkName = "k8s"

var (
	networkRange = netip.MustParsePrefix("10.0.0.0/8")
	subnet       = netip.MustParsePrefix("10.0.0.0/16")
)

type network struct {
	id     int64
	routes []routes.Route
}

func (p *project) renderNetwork() object {
	table, servers := []object{}, []int64{}
	for _, route := range p.network.routes {
		table = append(table, object{"destination": route.Destination, "gateway": route.Gateway})
	}
	for _, server := range sortedByID(p.servers) {
		if server.Private.IsValid() {
			servers = append(servers, server.ID)
		}
	}
	return object{
		"id": p.network.id, "name": networkName, "ip_range": networkRange, "routes": table, "servers": servers, "created": created,
		"subnets": []object{{"type": "cloud", "ip_range": subnet, "network_zone": networkZone, "gateway": networkRange.Addr().Next()}},
		"labels":  map[string]string{}, "protection": object{"delete": false}, "expose_routes_to_vswitch": false,
	}
}

// freeAddress hands out the lowest unused one, so a deleted server's is soon another's.
func (p *project) freeAddress(from netip.Addr) netip.Addr {
	used := map[netip.Addr]bool{}
	for _, server := range p.servers {
		used[server.Private] = true
	}
	for _, lb := range p.balancers {
		used[lb.Private] = true
	}
	for used[from] {
		from = from.Next()
	}
	return from
}

func listNetworks(p *project, r *http.Request) (object, *apiError) {
	return list(r, "networks", []object{p.renderNetwork()})
}

func getNetwork(p *project, r *http.Request) (object, *apiError) {
	if pathID(r) != p.network.id {
		return nil, errNotFound
	}
	return object{"network": p.renderNetwork()}, nil
}

func (c *Cloud) actOnNetwork(p *project, r *http.Request) (object, *apiError) {
	route, failure := decode[routes.Route](r)
	n, command := p.network, r.PathValue("command")
	switch {
	case failure != nil:
		return nil, failure
	case pathID(r) == n.id && command == "add_route":
		return c.begin("network", n.id, command, func() (func(), *apiError) {
			return func() { n.routes = append(n.routes, route) }, n.admit(route, c.opts.RouteLimit)
		})
	case pathID(r) == n.id && command == "delete_route":
		return c.begin("network", n.id, command, func() (func(), *apiError) {
			if !slices.Contains(n.routes, route) {
				return nil, errNotFound
			}
			return func() { n.remove(route) }, nil
		})
	}
	return nil, errNotFound
}

func (n *network) remove(route routes.Route) {
	n.routes = slices.DeleteFunc(n.routes, func(other routes.Route) bool { return other == route })
}

func (n *network) admit(route routes.Route, limit int) *apiError {
	destination := route.Destination
	isDefault := destination.Bits() == 0
	switch {
	case !destination.Addr().Is4() || !isDefault && !destination.Addr().IsPrivate():
		return refuse("invalid_input", "destination must be a private IPv4 range or 0.0.0.0/0")
	case !networkRange.Contains(route.Gateway) || route.Gateway == networkRange.Addr().Next():
		return refuse("invalid_input", "invalid gateway")
	case !isDefault && destination.Overlaps(subnet):
		return refuse("invalid_input", "destination overlaps a subnet")
	case slices.ContainsFunc(n.routes, func(other routes.Route) bool {
		return isDefault == (other.Destination.Bits() == 0) && other.Destination.Overlaps(destination)
	}):
		return refuse("invalid_input", "destination overlaps another route")
	case len(n.routes) >= limit:
		return &apiError{http.StatusForbidden, "resource_limit_exceeded", "route limit reached"}
	}
	return nil
}
