package hetzner

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

var _ providertest.Fixture = (*Cloud)(nil)

func (c *Cloud) lock() (unlock func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

func number(id string) int64 {
	parsed, _ := strconv.ParseInt(id, 10, 64) // Zero is no resource's ID.
	return parsed
}

// Access implements providertest.Fixture.
func (c *Cloud) Access() providertest.Access {
	return providertest.Access{Provider: "hcloud", Env: map[string]string{
		"HCLOUD_ENDPOINT": c.URL, "HCLOUD_TOKEN": Token, "HCLOUD_NETWORK": networkName,
		"HCLOUD_LOAD_BALANCERS_LOCATION": "fsn1", "HCLOUD_METRICS_ENABLED": "false",
		"HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK": "true", // Else HCCM, in the benchmark, would ask the metadata service.
	}}
}

// CreateServers implements providertest.Fixture.
func (c *Cloud) CreateServers(names ...string) []providertest.Server {
	defer c.lock()()
	var made []providertest.Server
	for _, name := range names {
		s := &Server{ID: c.newID(), Name: name, Location: "fsn1", Private: c.freeAddress(netip.MustParseAddr("10.0.0.2")), network: c.network.id}
		s.IPv4, s.IPv6 = publicAddresses(s.ID)
		c.servers[s.ID] = s
		id := strconv.FormatInt(s.ID, 10)
		made = append(made, providertest.Server{ID: id, Name: name, ProviderID: "hcloud://" + id, Address: s.Private})
	}
	return made
}

// EditServer changes a server behind the controller's back, and returns it.
func (c *Cloud) EditServer(server providertest.Server, edit func(*Server)) Server {
	defer c.lock()()
	edit(c.servers[number(server.ID)])
	return *c.servers[number(server.ID)]
}

// StopServer implements providertest.Fixture.
func (c *Cloud) StopServer(server providertest.Server) {
	c.EditServer(server, func(s *Server) { s.Off = true })
}

// DeleteServer implements providertest.Fixture. As in the real API, its targets go with it and its routes stay.
func (c *Cloud) DeleteServer(server providertest.Server) {
	defer c.lock()()
	id := number(server.ID)
	delete(c.servers, id)
	for _, lb := range c.balancers {
		lb.Targets = slices.DeleteFunc(lb.Targets, func(t Target) bool { return t.Server == id })
	}
}

// Routes implements providertest.Fixture.
func (c *Cloud) Routes() []routes.Route {
	defer c.lock()()
	return providertest.Sorted(c.network.routes...)
}

// AddRoute implements providertest.Fixture.
func (c *Cloud) AddRoute(route routes.Route) {
	defer c.lock()()
	if failure := c.network.admit(route, c.opts.RouteLimit); failure != nil {
		c.t.Fatalf("adding route %s: %s", route, failure.Message)
	}
	c.network.routes = append(c.network.routes, route)
}

// DeleteRoute implements providertest.Fixture.
func (c *Cloud) DeleteRoute(route routes.Route) {
	defer c.lock()()
	c.network.remove(route)
}

// SpareAddress implements providertest.Fixture.
func (*Cloud) SpareAddress() netip.Addr { return netip.MustParseAddr("10.0.250.250") }

// Balancers returns copies of the load balancers, oldest first.
func (c *Cloud) Balancers() []*Balancer {
	defer c.lock()()
	all := sortedByID(c.balancers)
	for i, lb := range all {
		all[i] = lb.clone()
	}
	return all
}

// AddBalancer makes a public load balancer behind the controller's back.
func (c *Cloud) AddBalancer(lb Balancer) *Balancer {
	defer c.lock()()
	lb.ID, lb.network, lb.Public = c.newID(), c.network.id, true
	lb.Type, lb.Location, lb.Algorithm = cmp.Or(lb.Type, "lb11"), cmp.Or(lb.Location, "fsn1"), cmp.Or(lb.Algorithm, "round_robin")
	c.balancers[lb.ID] = lb.clone()
	return &lb
}

// EditBalancer changes a load balancer behind the controller's back.
func (c *Cloud) EditBalancer(id int64, edit func(*Balancer)) {
	defer c.lock()()
	edit(c.balancers[id])
}

// DeleteBalancer deletes a load balancer behind the controller's back.
func (c *Cloud) DeleteBalancer(id int64) {
	defer c.lock()()
	delete(c.balancers, id)
}

// LoadBalancers implements providertest.Fixture.
func (c *Cloud) LoadBalancers() []providertest.LoadBalancer {
	defer c.lock()()
	var all []providertest.LoadBalancer
	for _, lb := range sortedByID(c.balancers) {
		seen := providertest.LoadBalancer{ID: strconv.FormatInt(lb.ID, 10), Address: lb.IPv4(), Ports: map[int32]int32{}}
		for _, listener := range lb.Listeners {
			seen.Ports[listener.Port] = listener.NodePort
		}
		for _, target := range lb.Targets {
			if server := c.servers[target.Server]; server != nil {
				seen.Targets = append(seen.Targets, server.Name)
			}
		}
		slices.Sort(seen.Targets)
		all = append(all, seen)
	}
	return all
}

// Damage implements providertest.Fixture.
func (c *Cloud) Damage(lb providertest.LoadBalancer) {
	c.EditBalancer(number(lb.ID), func(b *Balancer) { b.Listeners, b.Targets = b.Listeners[1:], b.Targets[1:] })
}

// Leftovers implements providertest.Fixture.
func (c *Cloud) Leftovers() []string {
	var names []string
	for _, lb := range c.Balancers() {
		names = append(names, "load balancer "+lb.Name)
	}
	return names
}

// AddToken makes another token for the project.
func (c *Cloud) AddToken(token string) {
	defer c.lock()()
	c.tokens[token] = c.project
}

// AddOtherProject makes the token see another project, whose network has the
// same name and these routes. The function returned counts what is in that project.
func (c *Cloud) AddOtherProject(token string, table ...routes.Route) func() (routes, balancers int) {
	defer c.lock()()
	other := c.newProject()
	other.network.routes = table
	c.tokens[token] = other
	return func() (int, int) {
		defer c.lock()()
		return len(other.network.routes), len(other.balancers)
	}
}

// RevokeToken makes the token invalid.
func (c *Cloud) RevokeToken(token string) {
	defer c.lock()()
	delete(c.tokens, token)
}

// SetBudget leaves this many calls, as another tool on the project would.
func (c *Cloud) SetBudget(remaining int) {
	defer c.lock()()
	c.budget, c.budgetAt = float64(remaining), time.Now()
}

// FailActions makes the next actions of a command, such as "add_route", end in an error and without effect.
func (c *Cloud) FailActions(command string, times int) {
	defer c.lock()()
	c.failing[command] = times
}

// ForbidEmptyBalancers fails the test if, from now on, any action leaves a load balancer without listeners or targets.
func (c *Cloud) ForbidEmptyBalancers() {
	defer c.lock()()
	c.afterWrite = func() {
		for _, lb := range c.balancers {
			if len(lb.Listeners) == 0 || len(lb.Targets) == 0 {
				c.t.Errorf("load balancer %s was left with %d listeners and %d targets", lb.Name, len(lb.Listeners), len(lb.Targets))
			}
		}
	}
}

// MostActionsAtOnce returns the most actions that ever ran on one resource together.
func (c *Cloud) MostActionsAtOnce() int {
	defer c.lock()()
	return c.mostAtOnce
}
