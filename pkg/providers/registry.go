// Package providers is the registry of clouds, and builds a
// cloudprovider.Interface from the parts that each of them supplies.
package providers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

// Settings is all that a provider may take from its surroundings. It reads no
// environment or file by itself, so that it can be run on a deployed controller's.
type Settings struct {
	LookupEnv func(key string) (string, bool)
	// ReadFile is called again and again for credentials, which may be rotated.
	ReadFile func(path string) ([]byte, error)
	// ConfigFile and ClusterName are the values of --cloud-config and --cluster-name.
	ConfigFile, ClusterName string
	// UserAgent has the values of --user-agent.
	UserAgent []string
	// Nodes lists the cluster's Nodes.
	Nodes func() []*v1.Node
	// Warn reports a problem that arises later and concerns no one object.
	Warn func(*cloudapi.Warning)
}

// Provider is one cloud's parts.
type Provider struct {
	Instances instances.Cloud
	// Routes and LoadBalancers are nil where the settings turn them off.
	Routes        routes.Cloud
	LoadBalancers loadbalancers.Cloud
	// Check tries the credentials and what the settings name. Any error but
	// [cloudapi.ErrUnavailable] stops start-up.
	Check func(ctx context.Context) error
	// Budget, if set, returns the rate limit as of the last reply. A limit of 0 is unknown.
	Budget func() (remaining, limit int)
	// CheckFilters, if set, says where the cloud's firewalls would drop routed pod traffic to or from these servers.
	CheckFilters func(ctx context.Context, servers []*instances.Server, cidrs routes.ClusterCIDRs) (blocked, doubtful []*cloudapi.Warning, err error)
	// Warnings are about settings that cannot be honoured.
	Warnings []*cloudapi.Warning
	// MetricsAddress, if set, is where /metrics is also served over plain HTTP.
	MetricsAddress string
}

// Factory validates the settings and builds a provider. It makes no call.
type Factory func(Settings) (*Provider, error)

var factories = map[string]Factory{}

// Register makes a provider known under its --cloud-provider name. Call it from init.
func Register(name string, factory Factory) { factories[name] = factory }

// Names returns the known providers.
func Names() []string { return slices.Sorted(maps.Keys(factories)) }

// New builds the named provider.
func New(name string, settings Settings) (*Provider, error) {
	factory, known := factories[strings.ToLower(strings.TrimSpace(name))]
	if !known {
		return nil, fmt.Errorf("--cloud-provider=%q is unknown: use one of %s", name, strings.Join(Names(), ", "))
	}
	return factory(settings)
}
