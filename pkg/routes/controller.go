package routes

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/internal/metrics"
	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

const (
	// gatherFor lets the changes of a burst share one pass.
	gatherFor = 100 * time.Millisecond
	// verifyAfter is the gap between a pass that wrote and the one that checks the result.
	verifyAfter = time.Second
)

// Controller runs a pass whenever a Node changes in a way that matters to
// routes, after a failure, and once a period to repair drift.
type Controller struct {
	reconciler *Reconciler
	client     kubernetes.Interface
	nodes      coreinformers.NodeInformer
	period     time.Duration

	queue workqueue.TypedDelayingInterface[struct{}]
	// awaited is set while there is work that must not yield the API budget.
	awaited atomic.Bool
}

// NewController registers a Controller with the informer, which must not be running yet.
func NewController(reconciler *Reconciler, client kubernetes.Interface, nodes coreinformers.NodeInformer, period time.Duration) (*Controller, error) {
	c := &Controller{
		reconciler: reconciler, client: client, nodes: nodes, period: period,
		queue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[struct{}]{Name: "routes"}),
	}
	return c, kube.OnNodeChange(nodes.Informer(), func(before, after *v1.Node) {
		if affectsRoutes(before, after) {
			c.awaited.Store(true)
			c.queue.AddAfter(struct{}{}, gatherFor)
		}
	})
}

func affectsRoutes(before, after *v1.Node) bool {
	switch {
	case after == nil:
		return true
	case after.Spec.ProviderID == "" && kube.Uninitialized(after), len(after.Spec.PodCIDRs) == 0:
		return before != nil && before.UID != after.UID
	case before == nil:
		return true
	}
	return before.UID != after.UID || before.Spec.ProviderID != after.Spec.ProviderID ||
		!slices.Equal(before.Spec.PodCIDRs, after.Spec.PodCIDRs) ||
		!slices.Equal(before.Status.Addresses, after.Status.Addresses) ||
		// With the lifecycle controller off, this is the first sign of a deleted server.
		kube.Ready(before) && !kube.Ready(after)
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	context.AfterFunc(ctx, c.queue.ShutDown)
	// A partial list of Nodes would make their routes look unneeded.
	if !cache.WaitForCacheSync(ctx.Done(), c.nodes.Informer().HasSynced) {
		return
	}
	backoff := shared.NewBackoff[struct{}](c.period)
	c.awaited.Store(true)
	c.queue.Add(struct{}{})
	for {
		key, stopped := c.queue.Get()
		if stopped {
			return
		}
		next, awaited := c.period, c.awaited.Swap(false)
		wrote, err := c.pass(ctx, awaited)
		switch {
		case errors.Is(err, cloudapi.ErrYielded):
			klog.V(2).InfoS("Skipped a check of the routes to save API budget")
		case err != nil:
			klog.ErrorS(err, "Routes are not settled")
			next = backoff.After(key, err)
			c.awaited.CompareAndSwap(false, awaited && errors.Is(err, cloudapi.ErrUnavailable))
		case wrote:
			next = verifyAfter
		default:
			backoff.Reset(key)
		}
		c.queue.AddAfter(key, next)
		c.queue.Done(key)
	}
}

func (c *Controller) pass(ctx context.Context, awaited bool) (wrote bool, err error) {
	start, reading := time.Now(), ctx
	if !awaited {
		reading = cloudapi.Background(ctx)
	}
	plan, err := c.reconciler.Plan(reading)
	if errors.Is(err, cloudapi.ErrYielded) {
		return false, err
	}
	defer func() { metrics.Reconciled(metrics.KindRoutes, start, err) }()
	if err != nil {
		return false, err
	}
	c.reconciler.report(plan)

	nodes := conditions{client: c.client, nodes: c.nodes.Lister()}
	nodes.begin(ctx, plan)
	err = c.reconciler.Apply(ctx, plan, func(route Route, err error) { nodes.added(ctx, route, err) })
	return !plan.Empty(), errors.Join(err, nodes.patches.Wait(), plan.unsettled())
}
