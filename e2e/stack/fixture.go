package stack

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

// CreateServers implements providertest.Fixture.
func (p *Project) CreateServers(names ...string) (made []providertest.Server) {
	// A few at a time, which is all that a small cloud's scheduler takes.
	for batch := range slices.Chunk(names, 5) {
		from := len(p.servers)
		for _, name := range batch {
			id := p.Compute.Create("servers", Object{"name": name, "imageRef": p.image, "flavorRef": p.flavor, "networks": []Object{{"uuid": p.NetworkID}}}).ID()
			p.servers = append(p.servers, providertest.Server{ID: id, Name: name, ProviderID: "openstack:///" + id})
		}
		for i := from; i < len(p.servers); i++ {
			server := &p.servers[i]
			p.awaitServer(*server, "ACTIVE")
			server.Address = p.AddressOf(*server, p.SubnetID)
			made = append(made, *server)
		}
	}
	return made
}

func (p *Project) awaitServer(server providertest.Server, status string) {
	p.await("server "+server.Name, func() bool {
		now := p.Compute.Get("servers/" + server.ID).Child("server")
		if now["status"] == "ERROR" && status != "" {
			p.t.Fatalf("server %s failed: %v", server.Name, now["fault"])
		}
		return now.Text("status") == status
	})
}

// PortOf returns the server's port.
func (p *Project) PortOf(server providertest.Server) Object {
	return p.Network.List("ports?device_id=" + server.ID)[0]
}

// AddressOf returns the server's address in a subnet.
func (p *Project) AddressOf(server providertest.Server, subnetID string) netip.Addr {
	fixed := p.PortOf(server).Children("fixed_ips")
	return netip.MustParseAddr(fixed[slices.IndexFunc(fixed, func(ip Object) bool { return ip["subnet_id"] == subnetID })].Text("ip_address"))
}

// Pairs returns the sorted allowed-address pairs of the server's port.
func (p *Project) Pairs(server providertest.Server) (pairs []string) {
	for _, pair := range p.PortOf(server).Children("allowed_address_pairs") {
		pairs = append(pairs, pair.Text("ip_address"))
	}
	slices.Sort(pairs)
	return pairs
}

// SetPairs replaces the allowed-address pairs of the server's port.
func (p *Project) SetPairs(server providertest.Server, addresses ...string) {
	pairs := []Object{}
	for _, address := range addresses {
		pairs = append(pairs, Object{"ip_address": address})
	}
	p.Network.Put("ports/"+p.PortOf(server).ID(), Object{"port": Object{"allowed_address_pairs": pairs}})
}

// StopServer implements providertest.Fixture.
func (p *Project) StopServer(server providertest.Server) {
	p.Compute.call(http.MethodPost, "servers/"+server.ID+"/action", Object{"os-stop": nil})
	p.awaitServer(server, "SHUTOFF")
}

// DeleteServer implements providertest.Fixture.
func (p *Project) DeleteServer(server providertest.Server) {
	p.deleteServers([]providertest.Server{server})
}

func (p *Project) deleteServers(servers []providertest.Server) {
	for batch := range slices.Chunk(servers, 5) {
		for _, server := range batch {
			p.Compute.Delete("servers/" + server.ID)
		}
		for _, server := range batch {
			p.awaitServer(server, "")
		}
	}
}

// Routes implements providertest.Fixture.
func (p *Project) Routes() (table []routes.Route) {
	for _, route := range p.Network.Get("routers/" + p.RouterID).Child("router").Children("routes") {
		table = append(table, providertest.Route(route.Text("destination"), netip.MustParseAddr(route.Text("nexthop"))))
	}
	return providertest.Sorted(table...)
}

func (p *Project) editRoute(action string, route routes.Route, whole []routes.Route) {
	wire := func(table ...routes.Route) Object {
		entries := []Object{}
		for _, route := range table {
			entries = append(entries, Object{"destination": route.Destination, "nexthop": route.Gateway})
		}
		return Object{"router": Object{"routes": entries}}
	}
	if slices.ContainsFunc(p.Network.List("extensions"), func(extension Object) bool { return extension["alias"] == "extraroute-atomic" }) {
		p.Network.Put("routers/"+p.RouterID+"/"+action, wire(route))
	} else {
		p.Network.Put("routers/"+p.RouterID, wire(whole...))
	}
}

// AddRoute implements providertest.Fixture.
func (p *Project) AddRoute(route routes.Route) {
	p.editRoute("add_extraroutes", route, append(p.Routes(), route))
}

// DeleteRoute implements providertest.Fixture.
func (p *Project) DeleteRoute(route routes.Route) {
	p.editRoute("remove_extraroutes", route, slices.DeleteFunc(p.Routes(), func(other routes.Route) bool { return other == route }))
}

// SpareAddress implements providertest.Fixture. It is the subnet's own, which Neutron hands to no port.
func (*Project) SpareAddress() netip.Addr { return netip.MustParseAddr("10.0.0.0") }

// Balancers returns the load balancers in the project's network.
func (p *Project) Balancers() []Object {
	return slices.DeleteFunc(p.Octavia.List("lbaas/loadbalancers"), func(lb Object) bool {
		return lb["vip_network_id"] != p.NetworkID || lb["provisioning_status"] == "DELETED"
	})
}

// Listener is one with all that hangs on it.
type Listener struct {
	Object
	Pool, Monitor Object
	Members       []Object
}

// Listeners returns a load balancer's, by port and protocol.
func (p *Project) Listeners(lbID string) (all []Listener) {
	for _, ref := range p.Octavia.Get("lbaas/loadbalancers/" + lbID).Child("loadbalancer").Children("listeners") {
		listener := Listener{Object: p.Octavia.Get("lbaas/listeners/" + ref.ID()).Child("listener")}
		if pool := listener.Text("default_pool_id"); pool != "" {
			listener.Pool, listener.Members = p.Octavia.Get("lbaas/pools/"+pool).Child("pool"), p.Octavia.List("lbaas/pools/"+pool+"/members")
		}
		if monitor := listener.Pool.Text("healthmonitor_id"); monitor != "" {
			listener.Monitor = p.Octavia.Get("lbaas/healthmonitors/" + monitor).Child("healthmonitor")
		}
		if listener.Object != nil {
			all = append(all, listener)
		}
	}
	key := func(l Listener) string {
		return fmt.Sprintf("%05.0f %s", l.Object["protocol_port"], l.Object["protocol"])
	}
	slices.SortFunc(all, func(a, b Listener) int { return strings.Compare(key(a), key(b)) })
	return all
}

// LoadBalancers implements providertest.Fixture.
func (p *Project) LoadBalancers() (all []providertest.LoadBalancer) {
	for _, lb := range p.Balancers() {
		seen := providertest.LoadBalancer{ID: lb.ID(), Address: lb.Text("vip_address"), Ports: map[int32]int32{}}
		for _, ip := range p.Network.List("floatingips?port_id=" + lb.Text("vip_port_id")) {
			if ip["port_id"] == lb["vip_port_id"] {
				seen.Address = ip.Text("floating_ip_address")
			}
		}
		listeners, uses := p.Listeners(lb.ID()), map[string]int{}
		for _, listener := range listeners {
			for _, member := range listener.Members {
				seen.Ports[int32(listener.Object["protocol_port"].(float64))] = int32(member["protocol_port"].(float64))
				uses[member.Text("address")]++
			}
		}
		for _, server := range p.servers {
			if count := uses[server.Address.String()]; count > 0 && count < len(listeners) {
				seen.Targets = append(seen.Targets, server.Name+" (behind some listeners)")
			} else if count > 0 {
				seen.Targets = append(seen.Targets, server.Name)
			}
		}
		slices.Sort(seen.Targets)
		all = append(all, seen)
	}
	return all
}

// Settle waits until the load balancer takes changes, or is gone.
func (p *Project) Settle(lbID string) {
	p.await("load balancer "+lbID, func() bool {
		return !strings.HasPrefix(p.Octavia.Get("lbaas/loadbalancers/"+lbID).Child("loadbalancer").Text("provisioning_status"), "PENDING")
	})
}

// deleteChild tries until no other writer holds the load balancer.
func (p *Project) deleteChild(lbID, path string) {
	p.await("the deletion of "+path, func() bool {
		response, err := p.Octavia.ServiceClient.Delete(context.Background(), p.Octavia.ServiceURL(path), nil)
		if err == nil {
			response.Body.Close()
		} else if !gophercloud.ResponseCodeIs(err, http.StatusNotFound) && !gophercloud.ResponseCodeIs(err, http.StatusConflict) {
			must(p.t, err)
		}
		return !gophercloud.ResponseCodeIs(err, http.StatusConflict)
	})
	p.Settle(lbID)
}

// DeleteBalancer deletes one by hand.
func (p *Project) DeleteBalancer(id string) {
	p.deleteChild(id, "lbaas/loadbalancers/"+id+"?cascade=true")
}

// Damage implements providertest.Fixture.
func (p *Project) Damage(lb providertest.LoadBalancer) {
	listeners := p.Listeners(lb.ID)
	p.deleteChild(lb.ID, "lbaas/listeners/"+listeners[0].ID())
	p.deleteChild(lb.ID, "lbaas/pools/"+listeners[1].Pool.ID()+"/members/"+listeners[1].Members[0].ID())
}

// Described returns the "floatingips" or "security-groups" whose description ends in the cluster's name.
func (p *Project) Described(kind string) []Object {
	return slices.DeleteFunc(p.Network.List(kind), func(made Object) bool { return !strings.HasSuffix(made.Text("description"), " "+p.Name) })
}

// Leftovers implements providertest.Fixture.
func (p *Project) Leftovers() (names []string) {
	for _, made := range slices.Concat(p.Balancers(), p.Described("floatingips"), p.Described("security-groups")) {
		names = append(names, made.Text("description"))
	}
	return names
}
