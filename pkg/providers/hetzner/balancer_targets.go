package hetzner

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

// serverTargets returns the targets that Causeway manages, by server ID. Those by label or IP are left alone.
func serverTargets(lb *hcloud.LoadBalancer) map[string]hcloud.LoadBalancerTarget {
	targets := map[string]hcloud.LoadBalancerTarget{}
	for _, target := range lb.Targets {
		if target.Type == hcloud.LoadBalancerTargetTypeServer {
			targets[formatID(target.Server.Server.ID)] = target
		}
	}
	return targets
}

// otherTargets counts the places that targets by label or IP take up.
func otherTargets(lb *hcloud.LoadBalancer) int {
	count := 0
	for _, target := range lb.Targets {
		if target.Type == hcloud.LoadBalancerTargetTypeIP {
			count++
		}
		count += len(target.Targets)
	}
	return count
}

func serverWithID(id string) *hcloud.Server {
	number, _ := strconv.ParseInt(id, 10, 64) // It came from formatID.
	return &hcloud.Server{ID: number}
}

// wantedTargets returns the IDs of the servers that should be targets. If not all
// fit, those that are targets already stay, so that the choice is stable.
func (d *diff) wantedTargets(present map[string]hcloud.LoadBalancerTarget, capacity int) []string {
	isPresent := func(id string) bool { _, ok := present[id]; return ok }
	var wanted []string
	for _, node := range d.in.Select(d.opts.selector) {
		if node.ServerID != "" && !slices.Contains(wanted, node.ServerID) && (isPresent(node.ServerID) || d.reachable(node)) {
			wanted = append(wanted, node.ServerID)
		}
	}
	d.NoTargets = len(wanted) == 0
	if len(wanted) > capacity {
		d.Warnf("MaxTargetsReached", "Type %s has room for %d Nodes, and more qualify. Set a larger %[3]stype, or a %[3]snode-selector.", d.lbType.Name, capacity, annotationPrefix)
		wanted = presentFirst(wanted, isPresent)[:capacity]
	}
	return wanted
}

// reachable foresees the API's refusal of a target, which would fail a whole populated create.
func (d *diff) reachable(node loadbalancers.Node) bool {
	switch {
	case node.Server == nil:
		return false
	case d.opts.usePrivateIP && len(node.Server.Private) == 0:
		d.Warnf("TargetUnreachable", "Node %s cannot be a target with %suse-private-ip=true: its server is not in the network. Attach it.", node.Name, annotationPrefix)
		return false
	case !d.opts.usePrivateIP && len(node.Server.Public) == 0:
		d.Warnf("TargetUnreachable", "Node %s cannot be a target: its server has no public IPv4 address. Set %suse-private-ip=true.", node.Name, annotationPrefix)
		return false
	}
	return true
}

func (d *diff) targets() {
	if d.opts.usePrivateIP && len(d.lb.PrivateNet) > 0 && d.lb.PrivateNet[0].Network.ID != d.networkID {
		return // It cannot reach the Nodes, and attachment has said so.
	}
	present, capacity := serverTargets(d.lb), max(0, d.lbType.MaxTargets-otherTargets(d.lb))
	wanted := d.wantedTargets(present, capacity)
	var missing []string
	for _, id := range wanted {
		if target, exists := present[id]; !exists {
			missing = append(missing, id)
		} else if target.UsePrivateIP != d.opts.usePrivateIP {
			d.switchAddress(id, target, len(wanted) == 1)
		}
	}
	swap(exchange[string, string]{
		present: len(present), capacity: capacity, missing: missing,
		surplus: slices.DeleteFunc(slices.Sorted(maps.Keys(present)), func(id string) bool { return slices.Contains(wanted, id) }),
		add: func(id string) {
			d.Do(loadbalancers.Add, "add target "+d.describeServer(id), func(ctx context.Context) error { return d.addTarget(ctx, id) })
		},
		remove: func(phase loadbalancers.Phase, id string) {
			d.Steps = append(d.Steps, loadbalancers.Step{
				Phase: phase, Description: "remove target " + d.describeServer(id), DropsTargets: true,
				Apply: func(ctx context.Context) error { return d.removeTarget(ctx, id) },
			})
		},
	})
}

// switchAddress moves a target between the server's public and private address. The API takes
// a server only once, so it has to be removed first, while the other targets carry the traffic.
func (d *diff) switchAddress(id string, target hcloud.LoadBalancerTarget, alone bool) {
	node := d.in.Nodes[slices.IndexFunc(d.in.Nodes, func(node loadbalancers.Node) bool { return node.ServerID == id })]
	if !d.reachable(node) {
		return
	}
	if alone && slices.ContainsFunc(target.HealthStatus, func(health hcloud.LoadBalancerTargetHealthStatus) bool {
		return health.Status == hcloud.LoadBalancerTargetHealthStatusStatusHealthy
	}) {
		d.Warnf("TargetNotSwitched", "%suse-private-ip=%t is not applied: Node %s is the only target, and switching it would interrupt the Service. "+
			"Add a second Node, or remove the target by hand to have it added anew.", annotationPrefix, d.opts.usePrivateIP, node.Name)
		return
	}
	d.Do(loadbalancers.Roll, fmt.Sprintf("switch target %s to use-private-ip=%t", node.Name, d.opts.usePrivateIP), func(ctx context.Context) error {
		if err := d.removeTarget(ctx, id); err != nil {
			return err
		}
		return d.addTarget(ctx, id)
	})
}

func (d *diff) addTarget(ctx context.Context, id string) error {
	return ignoring(d.cloud.write(ctx, d.lb, func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
		return d.api().AddServerTarget(ctx, d.lb, hcloud.LoadBalancerAddServerTargetOpts{Server: serverWithID(id), UsePrivateIP: &d.opts.usePrivateIP})
	}), hcloud.ErrorCodeTargetAlreadyDefined)
}

func (d *diff) removeTarget(ctx context.Context, id string) error {
	return ignoring(d.cloud.write(ctx, d.lb, func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
		return d.api().RemoveServerTarget(ctx, d.lb, serverWithID(id))
	}), hcloud.ErrorCodeNotFound)
}

func (d *diff) describeServer(id string) string {
	if i := slices.IndexFunc(d.in.Nodes, func(node loadbalancers.Node) bool { return node.ServerID == id }); i >= 0 {
		return d.in.Nodes[i].Name
	}
	return "server " + id
}
