package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/extraroutes"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

// defaultRouteLimit is Neutron's max_routes. The API tells the real one only by refusing a route.
const defaultRouteLimit = 30

// router is a route table. Port security drops a pod's packets unless the gateway's port has an
// allowed-address pair for the range, so each route has one. A route is added before its pair and
// removed after it: then the route always shows the next pass what is left to do.
type router struct {
	neutron *neutron
	id      string
	turn    shared.Turns[struct{}]
}

func (r *router) read(ctx context.Context) (*routers.Router, error) {
	session, err := r.neutron.sessions.get(ctx)
	if err != nil {
		return nil, err
	}
	found, err := routers.Get(ctx, session.network, r.id).Extract()
	if err = classify(err); notFound(err) {
		return nil, fmt.Errorf("router-id=%s: the project has no such router", r.id)
	}
	return found, err
}

// gateways is where the router can send traffic.
type gateways struct {
	subnets []netip.Prefix
	ports   map[netip.Addr]*port
	servers sets.Set[string]
}

func (r *router) gateways(ctx context.Context, since time.Time) (*gateways, error) {
	all, err := r.neutron.ports.get(ctx, since)
	if err != nil {
		return nil, err
	}
	g := &gateways{ports: map[netip.Addr]*port{}, servers: sets.New[string]()}
	subnetIDs := sets.New[string]()
	for _, own := range where(all, func(p *port) bool { return p.DeviceID == r.id && p.DeviceOwner != "network:router_gateway" }) {
		for _, fixed := range own.FixedIPs {
			subnet, err := r.neutron.subnetRange(ctx, fixed.SubnetID)
			if err != nil {
				return nil, err
			}
			if subnet.IsValid() {
				g.subnets = append(g.subnets, subnet)
				subnetIDs.Insert(fixed.SubnetID)
			}
		}
	}
	// By subnet and not by address, since another network of the project may use the same range.
	// A router of another project hides its ports; then any subnet may be its.
	for _, p := range where(all, func(p *port) bool { return !strings.HasPrefix(p.DeviceOwner, "network:") }) {
		for _, fixed := range p.FixedIPs {
			if len(subnetIDs) == 0 || subnetIDs.Has(fixed.SubnetID) {
				g.ports[parseAddr(fixed.IPAddress)] = p
				g.servers.Insert(p.DeviceID)
			}
		}
	}
	return g, nil
}

func (r *router) Table(ctx context.Context) (*routes.Table, error) {
	began := time.Now()
	found, err := r.read(ctx)
	if err != nil {
		return nil, err
	}
	g, err := r.gateways(ctx, began)
	if err != nil {
		return nil, err
	}
	table := &routes.Table{
		Name: fmt.Sprintf("router %q", found.Name), Subnets: g.subnets, Attached: g.servers,
		Incomplete: sets.New[routes.Route](), Limit: defaultRouteLimit, IPv6: true,
	}
	for _, entry := range found.Routes {
		route := fromNeutron(entry)
		table.Routes = append(table.Routes, route)
		if p := g.ports[route.Gateway]; p != nil && p.PortSecurityEnabled && !slices.ContainsFunc(p.AllowedAddressPairs, admits(route)) {
			table.Incomplete.Insert(route)
		}
	}
	return table, nil
}

func fromNeutron(entry routers.Route) routes.Route {
	return routes.Route{Destination: parsePrefix(entry.DestinationCIDR), Gateway: parseAddr(entry.NextHop)}
}

func admits(route routes.Route) func(ports.AddressPair) bool {
	return func(pair ports.AddressPair) bool { return parsePrefix(pair.IPAddress) == route.Destination }
}

func (r *router) Add(ctx context.Context, batch []routes.Route, done routes.Report) {
	r.editPairs(ctx, r.addRoutes(ctx, batch, done), func(pairs []ports.AddressPair, route routes.Route) []ports.AddressPair {
		if slices.ContainsFunc(pairs, admits(route)) {
			return pairs
		}
		return append(pairs, ports.AddressPair{IPAddress: route.Destination.String()})
	}, done)
}

func (r *router) Remove(ctx context.Context, batch []routes.Route, done routes.Report) {
	unpaired := make(chan routes.Route, len(batch))
	r.editPairs(ctx, batch, func(pairs []ports.AddressPair, route routes.Route) []ports.AddressPair {
		return slices.DeleteFunc(pairs, admits(route))
	}, func(route routes.Route, err error) {
		if err != nil {
			done(route, err)
		} else {
			unpaired <- route
		}
	})
	close(unpaired)
	batch = nil
	for route := range unpaired {
		batch = append(batch, route)
	}
	if len(batch) > 0 {
		reportAll(batch, done, r.editRoutes(ctx, nil, batch))
	}
}

func reportAll(batch []routes.Route, done routes.Report, err error) {
	for _, route := range batch {
		done(route, err)
	}
}

var routesExhausted = regexp.MustCompile(`RoutesExhausted.*maximum (\d+)|OverQuota`)

// addRoutes returns the routes that it added, and reports the others. Neutron takes
// a batch whole or not at all, so one that it refuses is halved until the cause is alone.
func (r *router) addRoutes(ctx context.Context, batch []routes.Route, failed routes.Report) (added []routes.Route) {
	for waiting := [][]routes.Route{batch}; len(waiting) > 0; {
		part := waiting[0]
		waiting = waiting[1:]
		err := r.editRoutes(ctx, part, nil)
		refused, isRefusal := errors.AsType[refusal](err)
		switch match := routesExhausted.FindSubmatch(refused.Body); {
		case err == nil:
			added = append(added, part...)
		case isRefusal && len(part) > 1 && status(err, http.StatusBadRequest, http.StatusConflict):
			waiting = slices.Insert(waiting, 0, part[:len(part)/2], part[len(part)/2:])
		case match != nil:
			limit, _ := strconv.Atoi(string(match[1]))
			reportAll(slices.Concat(append(waiting, part)...), failed, &routes.TableFullError{Limit: limit, Err: err})
			return added
		default:
			reportAll(part, failed, err)
		}
	}
	return added
}

// editRoutes adds or removes routes in one write.
func (r *router) editRoutes(ctx context.Context, add, remove []routes.Route) error {
	atomic, err := r.neutron.supports(ctx, "extraroute-atomic")
	if err != nil {
		return err
	}
	if !atomic {
		return r.rewrite(ctx, add, remove)
	}
	return r.neutron.write(ctx, func(s *session) error {
		if len(add) > 0 {
			return extraroutes.Add(ctx, s.network, r.id, extraroutes.Opts{Routes: new(toNeutron(add))}).Err
		}
		return extraroutes.Remove(ctx, s.network, r.id, extraroutes.Opts{Routes: new(toNeutron(remove))}).Err
	})
}

// rewrite replaces the whole list, on condition that nobody has changed the router since it was read.
func (r *router) rewrite(ctx context.Context, add, remove []routes.Route) error {
	release, err := r.turn.Take(ctx, struct{}{})
	if err != nil {
		return err
	}
	defer release()
	for range conflictTries {
		var current *routers.Router
		if current, err = r.read(ctx); err != nil {
			return err
		}
		merged := slices.DeleteFunc(current.Routes, func(entry routers.Route) bool {
			return slices.Contains(remove, fromNeutron(entry)) || slices.Contains(add, fromNeutron(entry))
		})
		merged = append(toNeutron(add), merged...)
		err = r.neutron.write(ctx, func(s *session) error {
			return routers.Update(ctx, s.network, r.id, routers.UpdateOpts{Routes: &merged, RevisionNumber: revision(current.RevisionNumber)}).Err
		})
		if !status(err, http.StatusPreconditionFailed) {
			return err
		}
	}
	return cloudapi.Unavailable(err)
}

func toNeutron(batch []routes.Route) []routers.Route {
	entries := make([]routers.Route, len(batch))
	for i, route := range batch {
		entries[i] = routers.Route{DestinationCIDR: route.Destination.String(), NextHop: route.Gateway.String()}
	}
	return entries
}

// editPairs changes the pairs of each gateway's port, in one write a port.
func (r *router) editPairs(ctx context.Context, batch []routes.Route, edit func([]ports.AddressPair, routes.Route) []ports.AddressPair, done routes.Report) {
	// The read behind the plan will do: a port that has changed since then refuses the write.
	g, err := r.gateways(ctx, time.Now().Add(-time.Minute))
	if err == nil && slices.ContainsFunc(batch, func(route routes.Route) bool { return g.ports[route.Gateway] == nil }) {
		g, err = r.gateways(ctx, time.Now())
	}
	if err != nil {
		reportAll(batch, done, err)
		return
	}
	byPort := map[*port][]routes.Route{}
	for _, route := range batch {
		if p := g.ports[route.Gateway]; p != nil && p.PortSecurityEnabled {
			byPort[p] = append(byPort[p], route)
		} else {
			done(route, nil)
		}
	}
	var writes errgroup.Group
	writes.SetLimit(parallelism)
	for p, through := range byPort {
		writes.Go(func() error {
			err := r.neutron.editPort(ctx, p, func(current *ports.Port) *ports.UpdateOpts {
				pairs := append([]ports.AddressPair{}, current.AllowedAddressPairs...)
				for _, route := range through {
					pairs = edit(pairs, route)
				}
				if len(pairs) == len(current.AllowedAddressPairs) {
					return nil
				}
				return &ports.UpdateOpts{AllowedAddressPairs: &pairs}
			})
			if err != nil {
				err = fmt.Errorf("changing the allowed-address pairs of port %s: %w", p.ID, err)
			}
			reportAll(through, done, err)
			return nil
		})
	}
	_ = writes.Wait() // The outcomes went to done.
}
