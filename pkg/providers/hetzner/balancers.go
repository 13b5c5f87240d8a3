package hetzner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

const (
	// labelService is HCCM's label, so that either controller finds what the other made.
	labelService = "hcloud-ccm/service-uid"
	labelCluster = "causeway/cluster"
	// labelCreated marks a load balancer that Causeway made. Its listeners follow the annotations
	// alone; an adopted one keeps, as under HCCM, each setting that has no annotation.
	labelCreated = "causeway/created"

	typesAge = time.Hour
)

// balancers finds each Service's load balancer. One listing serves all Services.
type balancers struct {
	client   *hcloud.Client
	writes   *writer
	network  *network
	defaults options

	listing shared.Read[[]*hcloud.LoadBalancer]
	types   shared.Read[[]*hcloud.LoadBalancerType]
	// expected has the UIDs of the Services that have, or may have, a load balancer.
	expected sync.Map
}

func (*balancers) Name(service *v1.Service) string {
	return cmp.Or(values.Trim(service.Annotations[annotationPrefix+"name"]), cloudprovider.DefaultLoadBalancerName(service))
}

func (b *balancers) List(ctx context.Context, since time.Time) ([]*loadbalancers.Balancer, error) {
	all, err := b.list(ctx, since)
	summaries := make([]*loadbalancers.Balancer, len(all))
	for i, lb := range all {
		summaries[i] = summarize(lb)
	}
	return summaries, err
}

func (b *balancers) list(ctx context.Context, since time.Time) ([]*hcloud.LoadBalancer, error) {
	return b.listing.Get(ctx, since, func(ctx context.Context) ([]*hcloud.LoadBalancer, error) {
		all, err := b.client.LoadBalancer.All(ctx)
		// A page boundary that shifts shows one twice.
		slices.SortFunc(all, func(x, y *hcloud.LoadBalancer) int { return cmp.Compare(x.ID, y.ID) })
		return slices.CompactFunc(all, func(x, y *hcloud.LoadBalancer) bool { return x.ID == y.ID }), classify(err)
	})
}

// owned returns the load balancers that carry the Service's label. A listing may miss
// one, so where one is expected, its absence is confirmed by asking for the label.
func (b *balancers) owned(ctx context.Context, in *loadbalancers.Intent, all []*hcloud.LoadBalancer) ([]*hcloud.LoadBalancer, error) {
	notOwned := func(lb *hcloud.LoadBalancer) bool { return !in.Owns(markOf(lb)) }
	owned := slices.DeleteFunc(slices.Clone(all), notOwned)
	_, expected := b.expected.Load(in.Service.UID)
	if len(owned) == 0 && (expected || len(in.Service.Status.LoadBalancer.Ingress) > 0) {
		labelled, err := b.client.LoadBalancer.AllWithOpts(ctx, hcloud.LoadBalancerListOpts{
			ListOpts: hcloud.ListOpts{LabelSelector: labelService + "=" + string(in.Service.UID)},
		})
		if err != nil {
			return nil, classify(err)
		}
		owned = slices.DeleteFunc(labelled, notOwned)
	}
	if len(owned) > 0 {
		b.expected.Store(in.Service.UID, true)
	} else {
		b.expected.Delete(in.Service.UID)
	}
	return owned, nil
}

// find returns the Service's load balancer, one that it may adopt, or nil.
func (b *balancers) find(ctx context.Context, in *loadbalancers.Intent, all []*hcloud.LoadBalancer, plan *loadbalancers.Plan) (*hcloud.LoadBalancer, error) {
	owned, err := b.owned(ctx, in, all)
	if err != nil {
		return nil, err
	}
	if len(owned) > 0 {
		inUse := owned[max(0, slices.IndexFunc(owned, func(lb *hcloud.LoadBalancer) bool { return in.ShowsAddress(addressesOf(lb)...) }))]
		if len(owned) > 1 {
			plan.Warnf("DuplicateLoadBalancer", "%d load balancers have the label %s=%s. %q is kept up to date; delete the others or remove their label.",
				len(owned), labelService, in.Service.UID, inUse.Name)
		}
		return inUse, nil
	}
	namesake := named(all, b.Name(in.Service))
	if namesake == nil {
		return nil, nil
	}
	return namesake, in.MayAdopt(summarize(namesake), servesOthers(in, namesake), fmt.Sprintf(
		"Give this Service another %sname. If the owner is gone for good, remove the labels %s and %s from the load balancer.", annotationPrefix, labelService, labelCluster))
}

func named(all []*hcloud.LoadBalancer, name string) *hcloud.LoadBalancer {
	if i := slices.IndexFunc(all, func(lb *hcloud.LoadBalancer) bool { return lb.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

// servesOthers tells a load balancer that HCCM runs for another cluster from one whose
// label is merely stale. The API drops deleted servers from the targets, so those listed are alive.
func servesOthers(in *loadbalancers.Intent, lb *hcloud.LoadBalancer) bool {
	targets := serverTargets(lb)
	ours := slices.ContainsFunc(in.Nodes, func(node loadbalancers.Node) bool { _, ok := targets[node.ServerID]; return ok })
	return lb.Labels[labelService] != "" && len(targets) > 0 && !ours
}

func (b *balancers) PlanRemoval(ctx context.Context, in *loadbalancers.Intent, since time.Time) (*loadbalancers.Plan, error) {
	all, err := b.list(ctx, since)
	if err != nil {
		return nil, err
	}
	owned, err := b.owned(ctx, in, all)
	plan := &loadbalancers.Plan{}
	for _, lb := range owned {
		plan.Balancer = summarize(lb)
		if !lb.Protection.Delete {
			plan.Do(loadbalancers.Finish, fmt.Sprintf("delete load balancer %q", lb.Name), func(ctx context.Context) error {
				return ignoring(b.write(ctx, lb, func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
					result, response, err := b.client.LoadBalancer.DeleteWithResult(ctx, lb)
					return result.Action, response, err
				}), hcloud.ErrorCodeNotFound)
			})
			continue
		}
		plan.Warnf("LoadBalancerProtected", "Load balancer %q has delete protection, so it stays, and still costs money. "+
			"A Service with %sname=%s adopts it; or lift the protection and delete it.", lb.Name, annotationPrefix, lb.Name)
		// Without the marks, any cluster may adopt it: that is how users keep an address.
		released := maps.Clone(lb.Labels)
		delete(released, labelService)
		delete(released, labelCluster)
		plan.Do(loadbalancers.Finish, fmt.Sprintf("release protected load balancer %q", lb.Name), b.update(lb, hcloud.LoadBalancerUpdateOpts{Labels: released}))
	}
	return plan, err
}

func (b *balancers) write(ctx context.Context, lb *hcloud.LoadBalancer, send submit) error {
	return b.writes.do(ctx, resource{"load_balancer", lb.ID}, send)
}

func (b *balancers) update(lb *hcloud.LoadBalancer, opts hcloud.LoadBalancerUpdateOpts) func(context.Context) error {
	return func(ctx context.Context) error {
		return b.write(ctx, lb, func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
			_, response, err := b.client.LoadBalancer.Update(ctx, lb, opts)
			return nil, response, err
		})
	}
}

func (b *balancers) typeNamed(ctx context.Context, name string) (*hcloud.LoadBalancerType, error) {
	all, err := b.types.Get(ctx, time.Now().Add(-typesAge), func(ctx context.Context) ([]*hcloud.LoadBalancerType, error) {
		all, err := b.client.LoadBalancerType.All(ctx)
		if err == nil && len(all) == 0 {
			err = errNoTypes
		}
		return all, classify(err)
	})
	if err != nil {
		return nil, err
	}
	var names []string
	for _, lbType := range all {
		if lbType.Name == name {
			return lbType, nil
		}
		names = append(names, lbType.Name)
	}
	return nil, loadbalancers.InvalidSettings(fmt.Errorf("%stype=%q: use one of %v", annotationPrefix, name, names))
}

var errNoTypes = errors.New("the API lists no load balancer types")

func markOf(lb *hcloud.LoadBalancer) loadbalancers.Mark {
	return loadbalancers.Mark{Cluster: lb.Labels[labelCluster], ServiceUID: lb.Labels[labelService]}
}

func summarize(lb *hcloud.LoadBalancer) *loadbalancers.Balancer {
	summary := &loadbalancers.Balancer{
		ID: formatID(lb.ID), Name: lb.Name, Mark: markOf(lb), ForService: lb.Labels[labelService] != "",
		Addresses: addressesOf(lb),
		Targets:   slices.Sorted(maps.Keys(serverTargets(lb))),
	}
	for _, listener := range lb.Services {
		summary.Ports = append(summary.Ports, fmt.Sprintf("%d/TCP", listener.ListenPort))
	}
	return summary
}

func addressesOf(lb *hcloud.LoadBalancer) []string { return shownAddresses(lb, options{}) }

func shownAddresses(lb *hcloud.LoadBalancer, opts options) []string {
	var addresses []string
	show := func(ip net.IP, shown bool) {
		if addr := toAddr(ip); shown && addr.IsValid() {
			addresses = append(addresses, addr.String())
		}
	}
	show(lb.PublicNet.IPv4.IP, lb.PublicNet.Enabled)
	show(lb.PublicNet.IPv6.IP, lb.PublicNet.Enabled && !opts.hideIPv6)
	for _, private := range lb.PrivateNet {
		show(private.IP, !opts.hidePrivate)
	}
	return addresses
}
