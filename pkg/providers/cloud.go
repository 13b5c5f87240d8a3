package providers

import (
	"cmp"
	"context"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/names"
	manager "k8s.io/controller-manager/app"

	"github.com/causeway-ccm/causeway/internal/events"
	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

// Cluster is the Kubernetes side of a [Cloud].
type Cluster struct {
	Client kubernetes.Interface
	// Informers must not be running yet.
	Informers coreinformers.Interface
	Recorder  record.EventRecorder
}

// Cloud joins a provider to the core. It is what the stock controllers see.
type Cloud struct {
	name       string
	provider   *Provider
	cluster    Cluster
	events     *events.Recorder
	nodeLister corelisters.NodeLister

	servers   *instances.Directory
	instances *instances.Instances
	routes    *routes.Reconciler
	balancers *loadbalancers.Controller
}

var _ cloudprovider.Interface = (*Cloud)(nil)

// NewCloud builds the named provider, without a call. It fills in the settings' Nodes and Warn.
func NewCloud(name string, settings Settings) (*Cloud, error) {
	c := &Cloud{name: name}
	settings.Nodes = c.nodes
	settings.Warn = func(warning *cloudapi.Warning) { c.events.Warn(events.Cluster(), warning) }
	var err error
	c.provider, err = New(name, settings)
	return c, err
}

// Join gives the Cloud its cluster, before any other use. Routes and load balancers are still off.
func (c *Cloud) Join(cluster Cluster) error {
	c.cluster, c.events = cluster, events.New(cluster.Recorder)
	c.nodeLister = cluster.Informers.Nodes().Lister()
	c.servers = instances.NewDirectory(c.provider.Instances, c.nodes)
	c.instances = instances.New(c.servers, c.events)
	return kube.OnNodeChange(cluster.Informers.Nodes().Informer(), c.instances.NodeChanged)
}

func (c *Cloud) nodes() []*v1.Node { return kube.Nodes(c.nodeLister) }

// RouteControllerEnabled reports whether a value of --controllers includes routes, under either name.
func RouteControllerEnabled(controllers []string) bool {
	resolved := make([]string, len(controllers))
	for i, entry := range controllers {
		name := strings.TrimPrefix(entry, "-")
		resolved[i] = strings.TrimSuffix(entry, name) + cmp.Or(names.CCMControllerAliases()[name], name)
	}
	return manager.IsControllerEnabled(names.NodeRouteController, nil, resolved)
}

// Provider returns the cloud's parts.
func (c *Cloud) Provider() *Provider { return c.provider }

// EnableRoutes turns routes on, for the stock controller or one built on the
// returned reconciler. The provider must have routes.
func (c *Cloud) EnableRoutes(cidrs routes.ClusterCIDRs) *routes.Reconciler {
	c.routes = routes.NewReconciler(c.provider.Routes, cidrs, c.servers, c.nodes, c.events)
	return c.routes
}

// EnableLoadBalancers turns load balancers on. The returned controller must run
// beside the stock one. The provider must have load balancers.
func (c *Cloud) EnableLoadBalancers(client kubernetes.Interface, driftPeriod time.Duration) (*loadbalancers.Controller, error) {
	lister := c.cluster.Informers.Services().Lister()
	services := func() []*v1.Service {
		all, _ := lister.List(labels.Everything()) // Listing a cache cannot fail.
		return all
	}
	var clusterIDs shared.Read[[]string]
	owners := func(ctx context.Context) (loadbalancers.Owners, error) {
		ids, err := clusterIDs.Get(ctx, time.Time{}, func(ctx context.Context) ([]string, error) {
			return loadbalancers.ClusterIDs(ctx, c.cluster.Client)
		})
		return loadbalancers.Owners{ClusterIDs: ids, Services: services}, err
	}
	reconciler := loadbalancers.NewReconciler(c.provider.LoadBalancers, c.servers, c.nodes, owners, c.events)
	var err error
	c.balancers, err = loadbalancers.NewController(reconciler, client, c.cluster.Informers, driftPeriod)
	return c.balancers, err
}

// Initialize runs on the leader, once events can be written.
func (c *Cloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {
	for _, warning := range c.provider.Warnings {
		c.events.Warn(events.Cluster(), warning)
	}
}

// InstancesV2 implements cloudprovider.Interface.
func (c *Cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return c.instances, true }

// Routes implements cloudprovider.Interface.
func (c *Cloud) Routes() (cloudprovider.Routes, bool) {
	if c.routes == nil {
		return nil, false
	}
	return c.routes.Stock(), true
}

// LoadBalancer implements cloudprovider.Interface.
func (c *Cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) {
	return c.balancers, c.balancers != nil
}

// ProviderName implements cloudprovider.Interface.
func (c *Cloud) ProviderName() string { return c.name }

// HasClusterID is true, so --allow-untagged-cloud is accepted but not needed.
func (*Cloud) HasClusterID() bool { return true }

// Instances is superseded by InstancesV2.
func (*Cloud) Instances() (cloudprovider.Instances, bool) { return nil, false }

// Zones is superseded by InstancesV2.
func (*Cloud) Zones() (cloudprovider.Zones, bool) { return nil, false }

// Clusters is used by no controller.
func (*Cloud) Clusters() (cloudprovider.Clusters, bool) { return nil, false }
