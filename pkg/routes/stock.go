package routes

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/causeway-ccm/causeway/internal/metrics"
	"github.com/causeway-ccm/causeway/internal/values"
)

// Stock returns the reconciler in the form that the stock route controller drives.
//
// That controller deletes any listed route that merely overlaps --cluster-cidr,
// and matches routes to Nodes by name. So it is shown only what the plan says,
// and each write that it asks for is carried out only if the plan has it too.
func (r *Reconciler) Stock() cloudprovider.Routes { return &stock{reconciler: r} }

type stock struct {
	reconciler *Reconciler
	// plan is that of the latest ListRoutes, with which every pass begins.
	plan atomic.Pointer[Plan]
}

func (s *stock) ListRoutes(ctx context.Context, _ string) ([]*cloudprovider.Route, error) {
	start := time.Now()
	plan, err := s.reconciler.Plan(ctx)
	metrics.Reconciled(metrics.KindRoutes, start, err)
	if err != nil {
		return nil, err
	}
	s.plan.Store(plan)
	s.reconciler.report(plan)

	var listed []*cloudprovider.Route
	for _, d := range plan.Decisions {
		route := &cloudprovider.Route{Name: d.String(), DestinationCIDR: d.Destination.String()}
		switch {
		case !s.reconciler.cidrs.Contains(d.Destination):
			continue
		case d.Verdict == Delete:
			route.Blackhole = true
		case d.Verdict == Keep && !d.withheld:
			route.TargetNode = types.NodeName(d.Node)
		default:
			continue
		}
		listed = append(listed, route)
	}
	return listed, nil
}

func (s *stock) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	plan := s.plan.Load()
	destination, err := values.Prefix(route.DestinationCIDR)
	if err != nil || plan == nil {
		return fmt.Errorf("no plan has a route to %q", route.DestinationCIDR)
	}
	node := string(route.TargetNode)
	for _, d := range plan.Decisions {
		if d.Destination != destination || d.Node != node {
			continue
		}
		if _, ok := d.adds(); ok {
			return s.reconciler.apply(ctx, plan, []Decision{d}, func(Route, error) {})
		}
		if d.Verdict == Blocked {
			return d.Obstacle
		}
		if d.routed {
			return nil
		}
	}
	for _, c := range plan.claims {
		if c.node != node || c.Destination != destination {
			continue
		}
		// An error would mark the Node's network unavailable, though its traffic is the CNI's job.
		if c.state == foreign || c.state == unsupported {
			return nil
		}
		return c.cause
	}
	return errors.New("the Node is newer than this pass")
}

func (s *stock) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	if plan := s.plan.Load(); plan != nil {
		for _, d := range plan.Decisions {
			if d.Verdict == Delete && d.String() == route.Name {
				return s.reconciler.remove(ctx, []Route{d.Route})
			}
		}
	}
	return fmt.Errorf("refusing to delete route %s: the plan keeps it", route.DestinationCIDR)
}
