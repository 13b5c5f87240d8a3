package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/causeway-ccm/causeway/internal/events"
	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
)

// gatewayAge is how old a read of a server may be for a route to be created on it.
const gatewayAge = 30 * time.Second

var (
	errNoProviderID = errors.New("the Node is not initialised yet")
	errNoIPv6       = errors.New("the cloud routes no IPv6")
)

// Reconciler plans and applies the changes to one route table.
type Reconciler struct {
	cloud   Cloud
	cidrs   ClusterCIDRs
	servers *instances.Directory
	nodes   func() []*v1.Node
	events  *events.Recorder
	memory  memory
}

// NewReconciler returns a Reconciler. nodes must list all of the cluster's Nodes:
// a route to a range that none of them has is deleted.
func NewReconciler(cloud Cloud, cidrs ClusterCIDRs, servers *instances.Directory, nodes func() []*v1.Node, recorder *events.Recorder) *Reconciler {
	return &Reconciler{cloud: cloud, cidrs: cidrs, servers: servers, nodes: nodes, events: recorder}
}

// Plan reads the cloud and the cluster, and says what a pass would do. It changes nothing.
func (r *Reconciler) Plan(ctx context.Context) (*Plan, error) {
	start := time.Now()
	table, err := r.cloud.Table(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the route table: %w", err)
	}
	// The Nodes are listed after the table, so that no route is newer than the list.
	nodes := slices.DeleteFunc(slices.Clone(r.nodes()), func(node *v1.Node) bool { return len(node.Spec.PodCIDRs) == 0 })
	slices.SortFunc(nodes, func(a, b *v1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})

	w := world{cidrs: r.cidrs, table: table, history: r.memory.recall(table)}
	found := r.findServers(ctx, table, nodes, start)
	for _, node := range nodes {
		server := found[node.Name]
		gone := false
		if errors.Is(server.Err, instances.ErrNotFound) {
			server.Err = r.servers.ConfirmGone(ctx, node)
			gone = server.Err == nil
		}
		w.claims = append(w.claims, claimsOf(node, server, gone, table)...)
	}
	if err := r.servers.CheckSight(ctx); errors.Is(err, instances.ErrBlind) {
		w.blind = true
	} else if err != nil {
		return nil, err
	}
	return decide(w), nil
}

// findServers answers from earlier reads where the table agrees with them, and
// reads again where they would lead to a write. A live Node's route is therefore
// replaced or deleted only on a read made during this pass.
func (r *Reconciler) findServers(ctx context.Context, table *Table, nodes []*v1.Node, start time.Time) map[string]instances.Found {
	found := map[string]instances.Found{}
	find := func(nodes []*v1.Node, since time.Time) {
		for i, result := range r.servers.FindAll(ctx, nodes, since) {
			found[nodes[i].Name] = result
		}
	}
	var identified, doubted, unrouted []*v1.Node
	for _, node := range nodes {
		if node.Spec.ProviderID == "" && kube.Uninitialized(node) {
			found[node.Name] = instances.Found{Err: errNoProviderID}
		} else {
			identified = append(identified, node)
		}
	}
	find(identified, time.Time{})

	gateways := map[netip.Prefix]sets.Set[netip.Addr]{}
	for _, route := range table.Routes {
		gateways[route.Destination] = gateways[route.Destination].Union(sets.New(route.Gateway))
	}
	for _, node := range identified {
		wrong, missing := false, false
		for _, c := range claimsOf(node, found[node.Name], false, table) {
			missing = missing || c.state == routable && !gateways[c.Destination].Has(c.Gateway)
			// Without a gateway any route is wrong. That is how a server looks while it is being deleted.
			hasServer := found[node.Name].Server != nil && c.state != unsupported
			wrong = wrong || hasServer && gateways[c.Destination].Clone().Delete(c.Gateway).Len() > 0
		}
		server := found[node.Name].Server
		seemsAttached := server != nil && slices.ContainsFunc(server.Private, table.admitsGateway)
		if wrong || seemsAttached != table.Attached.Has(r.servers.ServerID(node)) {
			doubted = append(doubted, node)
		} else if missing {
			unrouted = append(unrouted, node)
		}
	}
	find(doubted, start)
	find(unrouted, start.Add(-gatewayAge))
	return found
}

func claimsOf(node *v1.Node, found instances.Found, gone bool, table *Table) []claim {
	var claims []claim
	for _, text := range node.Spec.PodCIDRs {
		podCIDR, err := values.Prefix(text)
		if err != nil {
			continue // The API server admits no such Node.
		}
		c := claim{node: node.Name, nodeUID: node.UID, Route: Route{Destination: podCIDR}}
		switch {
		case errors.Is(found.Err, instances.ErrNotOurs):
			c.state, c.cause = foreign, found.Err
		case podCIDR.Addr().Is6() && !table.IPv6:
			c.state, c.cause = unsupported, errNoIPv6
		case gone:
			c.state, c.cause = serverGone, instances.ErrNotFound
		case found.Err != nil:
			c.state, c.cause = undecided, found.Err
		default:
			if c.Gateway = table.gatewayFor(node, found.Server, podCIDR); !c.Gateway.IsValid() {
				c.state, c.cause = undecided, cloudapi.Warnf("NoRouteGateway",
					"Server %s has no address in %s that pod range %s could be routed through. Attach the server to it.",
					found.Server.Name, table.Name, podCIDR)
			}
		}
		claims = append(claims, c)
	}
	return claims
}

// gatewayFor picks the server's address in the table's subnets, preferring the Node's own order.
func (t *Table) gatewayFor(node *v1.Node, server *instances.Server, podCIDR netip.Prefix) netip.Addr {
	for _, addr := range slices.Concat(kube.Addresses(node, v1.NodeInternalIP), server.Private) {
		if addr.Is4() == podCIDR.Addr().Is4() && slices.Contains(server.Private, addr) && t.admitsGateway(addr) {
			return addr
		}
	}
	return netip.Addr{}
}

func (t *Table) admitsGateway(addr netip.Addr) bool {
	return len(t.Subnets) == 0 || slices.ContainsFunc(t.Subnets, func(subnet netip.Prefix) bool { return subnet.Contains(addr) })
}
