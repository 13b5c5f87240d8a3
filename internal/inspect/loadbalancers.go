package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

// ErrLoadBalancersOff says that the controller manages no load balancers.
var ErrLoadBalancersOff = errors.New("load balancers are turned off in the provider's settings")

// LoadBalancers is the output of ccmctl loadbalancers.
type LoadBalancers struct {
	LoadBalancers []LoadBalancer `json:"loadBalancers"`
	Orphans       []Balancer     `json:"orphans"`
}

// Balancer is a load balancer in the cloud. All is empty if there is none yet.
type Balancer struct {
	ID        string   `json:"id,omitempty"`
	Name      string   `json:"name,omitempty"`
	Addresses []string `json:"addresses"`
	Ports     []string `json:"ports"`
	// Targets are the names of Nodes, or else server IDs or addresses.
	Targets []string `json:"targets"`
}

// LoadBalancer is the plan for one Service.
type LoadBalancer struct {
	Service string `json:"service"`
	Balancer
	Pending  []string            `json:"pending"`
	Warnings []*cloudapi.Warning `json:"warnings"`
	// Refused is why the controller would change nothing for the Service.
	Refused *cloudapi.Warning `json:"refused,omitempty"`
}

// LoadBalancers reports the plan for each Service, and the orphans.
func (c *Cluster) LoadBalancers(ctx context.Context) (*LoadBalancers, error) {
	if c.Provider.LoadBalancers == nil {
		return nil, ErrLoadBalancersOff
	}
	listed, err := c.Client.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing Services: %w", err)
	}
	services := pointers(listed.Items)
	ids, err := loadbalancers.ClusterIDs(ctx, c.Client)
	if err != nil {
		return nil, err
	}
	reconciler := loadbalancers.NewReconciler(c.Provider.LoadBalancers, c.Servers, c.Nodes, func(context.Context) (loadbalancers.Owners, error) {
		return loadbalancers.Owners{ClusterIDs: ids, Services: func() []*v1.Service { return services }}, nil
	}, nil)

	report := &LoadBalancers{LoadBalancers: []LoadBalancer{}, Orphans: []Balancer{}}
	for _, service := range services {
		if !loadbalancers.Wants(service) && (service.Spec.LoadBalancerClass != nil || !servicehelpers.HasLBFinalizer(service)) {
			continue
		}
		entry := LoadBalancer{Service: service.Namespace + "/" + service.Name, Pending: []string{}}
		plan, err := reconciler.Plan(ctx, service, c.at)
		if errors.Is(err, instances.ErrBlind) {
			err = cloudapi.Warnf("CredentialsSeeNoServers", "Nothing is made: %v. Check that they are for the right project.", err)
		}
		if entry.Refused, _ = errors.AsType[*cloudapi.Warning](err); entry.Refused != nil {
			plan = &loadbalancers.Plan{}
		} else if err != nil {
			return nil, fmt.Errorf("planning for Service %s: %w", entry.Service, err)
		}
		entry.Balancer, entry.Warnings = c.describe(cmp.Or(plan.Balancer, &loadbalancers.Balancer{})), list(plan.Warnings)
		for _, step := range plan.Steps {
			entry.Pending = append(entry.Pending, step.Description)
		}
		report.LoadBalancers = append(report.LoadBalancers, entry)
	}
	orphans, err := reconciler.Orphans(ctx, c.at)
	for _, orphan := range orphans {
		report.Orphans = append(report.Orphans, c.describe(orphan))
	}
	return report, err
}

func (c *Cluster) describe(b *loadbalancers.Balancer) Balancer {
	targets := list(b.Targets)
	for i, target := range targets {
		if node := slices.IndexFunc(c.nodes, func(node *v1.Node) bool {
			return c.Servers.ServerID(node) == target || slices.ContainsFunc(node.Status.Addresses, func(a v1.NodeAddress) bool { return a.Address == target })
		}); node >= 0 {
			targets[i] = c.nodes[node].Name
		}
	}
	slices.Sort(targets)
	return Balancer{ID: b.ID, Name: b.Name, Addresses: list(b.Addresses), Ports: list(b.Ports), Targets: targets}
}
