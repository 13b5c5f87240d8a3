package loadbalancers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/internal/events"
	"github.com/causeway-ccm/causeway/internal/metrics"
	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
)

// mostRounds stops a load balancer whose changes do not stick from draining the API budget.
const mostRounds = 8

var errSuperseded = errors.New("the Service no longer wants this load balancer")

// Reconciler brings each Service's load balancer to where its plan is empty.
type Reconciler struct {
	cloud   Cloud
	servers *instances.Directory
	nodes   func() []*v1.Node
	owners  func(context.Context) (Owners, error)
	events  *events.Recorder

	byService shared.Turns[types.UID]
	byName    shared.Turns[string]

	mu     sync.Mutex
	writes map[types.UID]lastWrite
}

// lastWrite says which reads are too old for a Service.
type lastWrite struct {
	at time.Time
	// failedAt has the servers read again: a step often fails because one was deleted or detached.
	failedAt time.Time
	removal  bool
}

// NewReconciler returns a Reconciler. owners is called for every plan.
func NewReconciler(cloud Cloud, servers *instances.Directory, nodes func() []*v1.Node,
	owners func(context.Context) (Owners, error), recorder *events.Recorder,
) *Reconciler {
	return &Reconciler{cloud: cloud, servers: servers, nodes: nodes, owners: owners, events: recorder, writes: map[types.UID]lastWrite{}}
}

// Plan says what is left to do for the Service, from reads made at or after since. It changes nothing.
func (r *Reconciler) Plan(ctx context.Context, service *v1.Service, since time.Time) (*Plan, error) {
	return r.plan(ctx, service, !Wants(service), since)
}

func (r *Reconciler) plan(ctx context.Context, service *v1.Service, removal bool, since time.Time) (*Plan, error) {
	owners, err := r.owners(ctx)
	if err != nil {
		return nil, err
	}
	last := r.lastWrite(service)
	if last.at.After(since) {
		since = last.at
	}
	intent := &Intent{Service: service, Owners: owners}
	var plan *Plan
	if removal {
		for _, node := range r.nodes() {
			intent.Nodes = append(intent.Nodes, Node{Node: node, ServerID: r.servers.ServerID(node)})
		}
		plan, err = r.cloud.PlanRemoval(ctx, intent, since)
	} else if intent.Nodes, err = candidates(ctx, r.nodes(), r.servers, last.failedAt); err == nil {
		plan, err = r.cloud.Plan(ctx, intent, since)
	}
	if err != nil {
		return nil, err
	}
	// In another project every load balancer looks deleted. Building a new one there
	// would change the Service's address, and letting the Service go would leak the old one.
	justRemoved := removal && last.removal
	if plan.Balancer == nil && !justRemoved {
		if err := r.servers.CheckSight(ctx); err != nil {
			return nil, fmt.Errorf("no load balancer is found: %w", err)
		}
	}
	plan.Warnings = append(plan.Warnings, intent.UnknownAnnotations(annotationPrefix, []string{annotationAcceptOpen, AnnotationOwned})...)
	keepLastTargets(plan)
	plan.Warnings = distinct(plan.Warnings)
	slices.SortStableFunc(plan.Steps, func(a, b Step) int { return cmp.Compare(a.Phase, b.Phase) })
	return plan, nil
}

// distinct drops repeats, since a provider may find one problem on every port.
func distinct(warnings []*cloudapi.Warning) []*cloudapi.Warning {
	seen := map[cloudapi.Warning]bool{}
	return slices.DeleteFunc(warnings, func(warning *cloudapi.Warning) bool {
		repeated := seen[*warning]
		seen[*warning] = true
		return repeated
	})
}

const reasonNoTargets = "NoLoadBalancerTargets"

// keepLastTargets is the deletion policy: a misspelt selector must not take a Service down.
func keepLastTargets(plan *Plan) {
	if plan.NoTargets {
		plan.Steps = slices.DeleteFunc(plan.Steps, func(step Step) bool { return step.DropsTargets })
		plan.Warnf(reasonNoTargets, "No Node qualifies as a target, so the load balancer keeps those it has. "+
			"Check the node-selector annotation against the Nodes' labels.")
	}
}

// pass is one reconcile of one Service.
type pass struct {
	// current returns the Service as it is now, or nil if the pass is no longer wanted.
	current func() *v1.Service
	removal bool
	// since bounds the age of the first read. Nothing is written on a read from before the pass.
	since time.Time
	// background makes the first read yield to the API budget's reserve.
	background bool
}

// converge applies plans until one is empty, and returns that one.
func (r *Reconciler) converge(ctx context.Context, p pass) (plan *Plan, wrote bool, err error) {
	service := p.current()
	if service == nil {
		return nil, false, errSuperseded
	}
	release, err := r.byService.Take(ctx, service.UID)
	if err != nil {
		return nil, false, err
	}
	defer release()

	start := time.Now()
	plan, wrote, err = r.rounds(ctx, p)
	if errors.Is(err, cloudapi.ErrYielded) || errors.Is(err, errSuperseded) {
		return nil, wrote, err
	}
	metrics.Reconciled(metrics.KindLoadBalancer, start, err)
	if refusal, ok := errors.AsType[*cloudapi.Warning](err); ok {
		r.events.Warn(events.Service(service), refusal)
	}
	return plan, wrote, err
}

func (r *Reconciler) rounds(ctx context.Context, p pass) (plan *Plan, wrote bool, err error) {
	for round := range mostRounds {
		service := p.current()
		if service == nil {
			return nil, wrote, errSuperseded
		}
		if plan, err = r.round(ctx, p, service, round == 0); err != nil || len(plan.Steps) == 0 {
			return plan, wrote, err
		}
		wrote = true
	}
	return nil, wrote, fmt.Errorf("the load balancer does not settle; %q is still to do", plan.Steps[0].Description)
}

func (r *Reconciler) round(ctx context.Context, p pass, service *v1.Service, first bool) (*Plan, error) {
	release, err := r.byName.Take(ctx, r.cloud.Name(service))
	if err != nil {
		return nil, err
	}
	defer release()

	turnAt, reading := time.Now(), ctx
	if first && p.background {
		reading = cloudapi.Background(ctx)
	}
	plan, err := r.plan(reading, service, p.removal, p.since)
	// Another Service of this name, or another tool, may have written since an older read.
	if first && err == nil && len(plan.Steps) > 0 {
		plan, err = r.plan(ctx, service, p.removal, turnAt)
	}
	if err != nil {
		return nil, err
	}
	for _, warning := range plan.Warnings {
		r.events.Warn(events.Service(service), warning)
		if warning.Reason == reasonNoTargets && plan.Balancer != nil && len(plan.Balancer.Targets) > 0 {
			metrics.DeletionsWithheld.WithLabelValues(metrics.KindLoadBalancer).Inc()
		}
	}
	if len(plan.Steps) > 0 {
		err = apply(ctx, service, plan.Steps)
		r.recordWrite(service, lastWrite{at: cmp.Or(plan.WrittenAt, time.Now()), removal: p.removal}, err)
	}
	return plan, err
}

// apply runs steps that are sorted by phase.
func apply(ctx context.Context, service *v1.Service, steps []Step) error {
	for len(steps) > 0 {
		together := 1
		if phase := steps[0].Phase; phase == Add || phase == Remove {
			for together < len(steps) && steps[together].Phase == phase {
				together++
			}
		}
		failures := make([]error, together)
		var running sync.WaitGroup
		for i, step := range steps[:together] {
			running.Go(func() {
				klog.InfoS("Changing a load balancer", "service", klog.KObj(service), "step", step.Description)
				if err := step.Apply(ctx); err != nil {
					failures[i] = fmt.Errorf("%s: %w", step.Description, err)
				}
			})
		}
		running.Wait()
		if err := errors.Join(failures...); err != nil {
			return err
		}
		steps = steps[together:]
	}
	return nil
}

func (r *Reconciler) lastWrite(service *v1.Service) lastWrite {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.writes[service.UID]
}

func (r *Reconciler) recordWrite(service *v1.Service, write lastWrite, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && !errors.Is(err, cloudapi.ErrUnavailable) {
		write.failedAt = write.at
	}
	r.writes[service.UID] = write
}

func (r *Reconciler) forget(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.writes, uid)
}

// Ensure brings the Service's load balancer into being, and returns the last, empty plan.
func (r *Reconciler) Ensure(ctx context.Context, service *v1.Service) (*Plan, error) {
	plan, _, err := r.converge(ctx, pass{current: func() *v1.Service { return service }, since: time.Now()})
	return plan, err
}

// Remove deletes what was made for the Service, and returns the last, empty plan.
func (r *Reconciler) Remove(ctx context.Context, service *v1.Service) (*Plan, error) {
	plan, _, err := r.converge(ctx, pass{current: func() *v1.Service { return service }, removal: true, since: time.Now()})
	return plan, err
}
