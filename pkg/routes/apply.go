package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/internal/events"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// Apply carries out the plan, and tells added about each new route as soon as its outcome is known.
func (r *Reconciler) Apply(ctx context.Context, plan *Plan, added Report) error {
	return r.apply(ctx, plan, plan.Decisions, added)
}

func (r *Reconciler) apply(ctx context.Context, plan *Plan, decisions []Decision, added Report) error {
	var additions []Decision
	for _, d := range decisions {
		if _, ok := d.adds(); ok {
			additions = append(additions, d)
		}
	}
	// A new Node waits for its route and nobody waits for a deletion, so only those in the way go first.
	headroom, limited := plan.Headroom()
	needsRoom := limited && len(additions) > headroom
	var first, last []Route
	for _, d := range decisions {
		route, ok := d.removes()
		overlaps := func(addition Decision) bool { return addition.Destination.Overlaps(route.Destination) }
		if ok && (needsRoom || slices.ContainsFunc(additions, overlaps)) {
			first = append(first, route)
		} else if ok {
			last = append(last, route)
		}
	}
	return errors.Join(r.remove(ctx, first), r.add(ctx, plan, additions, added), r.remove(ctx, last))
}

// remove is the only place that deletes routes, and checks the first promise once more.
func (r *Reconciler) remove(ctx context.Context, routes []Route) error {
	for _, route := range routes {
		if !r.cidrs.Contains(route.Destination) {
			return fmt.Errorf("refusing to delete route %s: it is not wholly inside --cluster-cidr=%s", route, r.cidrs)
		}
	}
	if len(routes) == 0 {
		return nil
	}
	var failed failures
	r.cloud.Remove(ctx, routes, func(route Route, err error) {
		if err != nil {
			failed.add(fmt.Errorf("deleting route %s: %w", route, err))
			if isRefusal(err) {
				r.events.Warn(events.Cluster(), cloudapi.Warnf("FailedToDeleteRoute", "Could not delete route %s: %v", route, err))
			}
			return
		}
		r.memory.removed(route)
		klog.InfoS("Deleted route", "route", route)
	})
	return failed.err
}

func (r *Reconciler) add(ctx context.Context, plan *Plan, additions []Decision, added Report) error {
	if len(additions) == 0 {
		return nil
	}
	decisions := map[Route]Decision{}
	var expected, doubtful []Route
	for _, d := range additions {
		decisions[d.Route] = d
		if d.Obstacle == nil {
			expected = append(expected, d.Route)
		} else {
			doubtful = append(doubtful, d.Route)
		}
	}
	var failed failures
	r.cloud.Add(ctx, append(expected, doubtful...), func(route Route, err error) {
		if err == nil {
			r.memory.added(route)
			klog.InfoS("Created route", "route", route, "node", decisions[route].Node)
		} else {
			failed.add(fmt.Errorf("creating route %s: %w", route, err))
			r.explainRefusal(plan, decisions[route], err)
		}
		added(route, err)
	})
	return failed.err
}

func (r *Reconciler) explainRefusal(plan *Plan, d Decision, err error) {
	if !isRefusal(err) {
		return
	}
	warning, limit := cmp.Or(d.Obstacle, cloudapi.Warnf("FailedToCreateRoute", "Could not create route %s: %v", d.Route, err)), 0
	if full, ok := errors.AsType[*TableFullError](err); ok {
		limit = full.Limit
		warning = tableFull(plan.Table, cmp.Or(limit, plan.limit, len(plan.Table.Routes)), d.Destination)
	}
	r.memory.refused(d.Route, limit)
	r.events.Warn(plan.referTo(d.Node), warning)
}

func isRefusal(err error) bool {
	return !errors.Is(err, cloudapi.ErrUnavailable) && !errors.Is(err, context.Canceled)
}

// failures joins the errors of writes that run side by side.
type failures struct {
	mu  sync.Mutex
	err error
}

func (f *failures) add(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = errors.Join(f.err, err)
}
