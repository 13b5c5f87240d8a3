package loadbalancers

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/internal/events"
	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// gatherFor lets a burst of Node changes share one pass.
const gatherFor = 300 * time.Millisecond

// Controller works beside the stock service controller, which reacts only to
// edits of a Service. It follows the Nodes, labels included, and repairs drift.
type Controller struct {
	reconciler *Reconciler
	client     kubernetes.Interface
	services   coreinformers.ServiceInformer
	synced     []cache.InformerSynced
	period     time.Duration

	nodeChanges chan struct{}
	queue       workqueue.TypedDelayingInterface[cache.ObjectName]
	backoff     *shared.Backoff[cache.ObjectName]

	mu sync.Mutex
	// checkedAt is when the latest check for drift began.
	checkedAt time.Time
	// awaited has the Services with work that must not yield the API budget.
	awaited map[cache.ObjectName]bool
}

// NewController registers a Controller with the informers, which must not be running yet.
func NewController(reconciler *Reconciler, client kubernetes.Interface, core coreinformers.Interface, period time.Duration) (*Controller, error) {
	c := &Controller{
		reconciler: reconciler, client: client, services: core.Services(), period: period,
		synced:      []cache.InformerSynced{core.Services().Informer().HasSynced, core.Nodes().Informer().HasSynced},
		nodeChanges: make(chan struct{}, 1),
		queue:       workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[cache.ObjectName]{Name: "loadbalancers"}),
		backoff:     shared.NewBackoff[cache.ObjectName](period),
		awaited:     map[cache.ObjectName]bool{},
	}
	_, err := core.Services().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(obj any) {
		if service, ok := obj.(*v1.Service); ok {
			reconciler.forget(service.UID)
		}
	}})
	return c, errors.Join(err, kube.OnNodeChange(core.Nodes().Informer(), func(before, after *v1.Node) {
		if affectsTargets(before, after) {
			select {
			case c.nodeChanges <- struct{}{}:
			default:
			}
		}
	}))
}

func affectsTargets(before, after *v1.Node) bool {
	return before == nil || after == nil || eligible(before) != eligible(after) || before.Spec.ProviderID != after.Spec.ProviderID ||
		!maps.Equal(before.Labels, after.Labels) || !slices.Equal(before.Status.Addresses, after.Status.Addresses)
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, workers int) {
	defer c.queue.ShutDown()
	if !cache.WaitForCacheSync(ctx.Done(), c.synced...) {
		return
	}
	for range workers {
		go wait.UntilWithContext(ctx, c.work, time.Second)
	}
	drift := time.NewTicker(c.period)
	defer drift.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-drift.C:
			c.mu.Lock()
			c.checkedAt = now
			c.mu.Unlock()
			c.enqueueAll(false)
		case <-c.nodeChanges:
			if shared.Sleep(ctx, gatherFor) == nil {
				c.enqueueAll(true)
			}
		}
	}
}

func (c *Controller) enqueueAll(awaited bool) {
	for _, obj := range c.services.Informer().GetStore().List() {
		if service := obj.(*v1.Service); Wants(service) {
			c.enqueue(cache.MetaObjectToName(service), awaited, 0)
		}
	}
}

func (c *Controller) enqueue(name cache.ObjectName, awaited bool, after time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.awaited[name] = c.awaited[name] || awaited
	c.queue.AddAfter(name, after)
}

func (c *Controller) work(ctx context.Context) {
	for {
		name, stopped := c.queue.Get()
		if stopped {
			return
		}
		c.mu.Lock()
		awaited, since := c.awaited[name], c.checkedAt
		delete(c.awaited, name)
		c.mu.Unlock()

		err := c.sync(ctx, name, pass{since: since, background: !awaited})
		_, refused := errors.AsType[*cloudapi.Warning](err)
		// A refusal lasts until the user acts; the next check for drift is soon enough.
		if err == nil || refused || errors.Is(err, errSuperseded) || errors.Is(err, cloudapi.ErrYielded) {
			c.backoff.Reset(name)
		} else {
			klog.ErrorS(err, "A load balancer is not settled", "service", name)
			c.enqueue(name, awaited, c.backoff.After(name, err))
		}
		c.queue.Done(name)
	}
}

func (c *Controller) sync(ctx context.Context, name cache.ObjectName, p pass) error {
	service, err := c.services.Lister().Services(name.Namespace).Get(name.Name)
	// Until the stock controller has added its finalizer, a new load balancer could outlive the Service.
	if err != nil || !servicehelpers.HasLBFinalizer(service) {
		return errSuperseded
	}
	p.current = c.follow(service)
	plan, wrote, err := c.reconciler.converge(ctx, p)
	if _, refused := errors.AsType[*cloudapi.Warning](err); err != nil && !refused && !errors.Is(err, errSuperseded) && !errors.Is(err, cloudapi.ErrYielded) {
		c.reconciler.events.Warn(events.Service(service), cloudapi.Warnf("UpdateLoadBalancerFailed", "Could not update the load balancer: %v", err))
	}
	if err != nil {
		return err
	}
	if wrote {
		c.reconciler.events.Note(events.Service(service), "UpdatedLoadBalancer", "Updated the load balancer")
	}
	if service = p.current(); service == nil {
		return nil
	}
	return errors.Join(c.annotate(ctx, service, plan.Annotations), c.publish(service, plan.Status))
}

// follow returns a function that gives the latest version of the Service while it wants a load balancer.
// Without it, a pass that waited its turn behind a deletion would build the load balancer again.
func (c *Controller) follow(service *v1.Service) func() *v1.Service {
	return func() *v1.Service {
		latest, err := c.services.Lister().Services(service.Namespace).Get(service.Name)
		if err != nil || latest.UID != service.UID || !Wants(latest) {
			return nil
		}
		return latest
	}
}
