package loadbalancers

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

const (
	// ensureReadAge lets the Services of a restart share one listing.
	ensureReadAge = 5 * time.Second
	// deletePatience outlasts the 30 s after which the stock controller queues a
	// Service that is being deleted again. It honours no RetryError on that path.
	deletePatience = 40 * time.Second
)

var _ cloudprovider.LoadBalancer = (*Controller)(nil)

// GetLoadBalancerName returns the name of the Service's load balancer.
func (c *Controller) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return c.reconciler.cloud.Name(service)
}

// GetLoadBalancer reports whether anything of the Service is left, in the cloud or in
// its annotations. The stock controller asks this only to decide whether to clean up.
func (c *Controller) GetLoadBalancer(ctx context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	var plan *Plan
	err := shared.Outlast(ctx, deletePatience, func() error {
		// A pass that is still creating the load balancer must finish first.
		release, err := c.reconciler.byService.Take(ctx, service.UID)
		if err != nil {
			return err
		}
		defer release()
		plan, err = c.reconciler.plan(ctx, service, true, time.Now())
		return err
	})
	if err != nil {
		return nil, false, err
	}
	return &service.Status.LoadBalancer, plan.Balancer != nil || len(plan.Steps) > 0 || len(plan.Annotations) > 0, nil
}

// EnsureLoadBalancer creates or updates the Service's load balancer.
func (c *Controller) EnsureLoadBalancer(ctx context.Context, _ string, service *v1.Service, _ []*v1.Node) (*v1.LoadBalancerStatus, error) {
	plan, _, err := c.reconciler.converge(ctx, pass{current: c.follow(service), since: time.Now().Add(-ensureReadAge)})
	switch {
	case errors.Is(err, errSuperseded):
		// The change that superseded it is already in the stock controller's queue.
		return nil, cloudprovider.ImplementedElsewhere
	case errors.Is(err, cloudapi.ErrUnavailable):
		return nil, cloudproviderapi.NewRetryError(err.Error(), shared.OutageRetry)
	case err != nil:
		return nil, err
	}
	return &plan.Status, c.annotate(ctx, service, plan.Annotations)
}

// UpdateLoadBalancer leaves Node changes to [Controller.Run]. The stock controller
// misses those of labels, and holds every Service up until the slowest is done.
func (*Controller) UpdateLoadBalancer(context.Context, string, *v1.Service, []*v1.Node) error {
	return cloudprovider.ImplementedElsewhere
}

// EnsureLoadBalancerDeleted deletes what was made for the Service.
func (c *Controller) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	return shared.Outlast(ctx, deletePatience, func() error {
		plan, _, err := c.reconciler.converge(ctx, pass{
			current: func() *v1.Service { return service },
			removal: true,
			since:   time.Now().Add(-time.Second),
		})
		if err != nil {
			return err
		}
		return c.annotate(ctx, service, plan.Annotations)
	})
}
