package routes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

const parallelPatches = 20

// conditions sets each Node's NetworkUnavailable during one pass, as soon as its own routes are settled.
type conditions struct {
	client kubernetes.Interface
	nodes  corelisters.NodeLister

	patches errgroup.Group
	mu      sync.Mutex
	owners  map[netip.Prefix]string
	pending map[string]int
	failed  map[string]bool
}

// begin settles the Nodes that wait for no write. Those about which the plan
// knows nothing, as during an outage, keep the condition that they have.
func (c *conditions) begin(ctx context.Context, plan *Plan) {
	c.patches.SetLimit(parallelPatches)
	c.owners, c.pending, c.failed = map[netip.Prefix]string{}, map[string]int{}, map[string]bool{}
	for _, d := range plan.Decisions {
		if _, ok := d.adds(); ok {
			c.owners[d.Destination] = d.Node
			c.pending[d.Node]++
		}
		c.failed[d.Node] = c.failed[d.Node] || d.Verdict == Blocked
	}
	known := map[string]bool{}
	for _, claim := range plan.claims {
		c.failed[claim.node] = c.failed[claim.node] || claim.state == serverGone
		if sofar, seen := known[claim.node]; sofar || !seen {
			known[claim.node] = claim.state != undecided && claim.state != foreign
		}
	}
	for node, known := range known {
		if c.pending[node] == 0 && (known || c.failed[node]) {
			c.set(ctx, node, !c.failed[node])
		}
	}
}

func (c *conditions) added(ctx context.Context, route Route, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	node := c.owners[route.Destination]
	c.failed[node] = c.failed[node] || err != nil
	if c.pending[node]--; c.pending[node] == 0 {
		c.set(ctx, node, !c.failed[node])
	}
}

func (c *conditions) set(ctx context.Context, name string, routed bool) {
	// The reasons are the stock controller's, so that swapping controllers rewrites nothing.
	condition := v1.NodeCondition{Type: v1.NodeNetworkUnavailable, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()}
	if routed {
		condition.Status, condition.Reason, condition.Message = v1.ConditionFalse, "RouteCreated", "The cloud routes this Node's pod range"
	} else {
		condition.Status, condition.Reason, condition.Message = v1.ConditionTrue, "NoRouteCreated", "The cloud has no route for this Node's pod range; see its events"
	}
	node, err := c.nodes.Get(name)
	if err != nil || kube.Condition(node, condition.Type) == condition.Status {
		return
	}
	c.patches.Go(func() error {
		patch, err := json.Marshal(map[string]any{"status": map[string]any{"conditions": []v1.NodeCondition{condition}}})
		if err == nil {
			_, err = c.client.CoreV1().Nodes().PatchStatus(ctx, name, patch)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("setting NetworkUnavailable on Node %s: %w", name, err)
		}
		return nil
	})
}

// unsettled returns why the plan could not decide on some Node, if asking again may help.
func (p *Plan) unsettled() error {
	var cause error
	for _, c := range p.claims {
		if c.state != undecided || errors.Is(c.cause, errNoProviderID) || errors.Is(c.cause, cloudapi.ErrYielded) {
			continue
		}
		if cause = fmt.Errorf("routing Node %s: %w", c.node, c.cause); errors.Is(cause, cloudapi.ErrUnavailable) {
			break
		}
	}
	return cause
}
