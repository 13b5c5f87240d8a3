// Package inspect says what the controller would do, from its own plans. It writes nothing.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/causeway-ccm/causeway/internal/deployed"
	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
	"github.com/causeway-ccm/causeway/pkg/providers"
)

// Source is where the controller's settings come from.
type Source struct {
	deployed.Flags
	LookupEnv func(string) (string, bool)
	ReadFile  func(string) ([]byte, error)
	// Controller is nil if they come from the command line.
	Controller *deployed.Controller
}

// Cluster is a cluster and its cloud, at one moment.
type Cluster struct {
	Source
	Client   kubernetes.Interface
	Provider *providers.Provider
	Servers  *instances.Directory
	// Found has the server of each of the Nodes.
	Found []instances.Found

	nodes []*v1.Node
	at    time.Time
}

// New builds the provider, without a call.
func New(client kubernetes.Interface, source Source) (*Cluster, error) {
	c := &Cluster{Source: source, Client: client, at: time.Now()}
	var err error
	c.Provider, err = providers.New(source.Provider, providers.Settings{
		LookupEnv: source.LookupEnv, ReadFile: source.ReadFile, ConfigFile: source.ConfigFile, ClusterName: source.ClusterName,
		Nodes: c.Nodes, Warn: func(*cloudapi.Warning) {},
	})
	if err != nil {
		return nil, err
	}
	c.Servers = instances.NewDirectory(c.Provider.Instances, c.Nodes)
	return c, nil
}

// Nodes returns the Nodes as they will be once the controller has initialised them.
func (c *Cluster) Nodes() []*v1.Node { return c.nodes }

// Read tries the credentials, and reads the Nodes and their servers.
func (c *Cluster) Read(ctx context.Context) error {
	if err := c.Provider.Check(ctx); err != nil {
		return err
	}
	listed, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing Nodes: %w", err)
	}
	c.nodes = pointers(listed.Items)
	c.Found = c.Servers.FindAll(ctx, c.nodes, c.at)
	for i, found := range c.Found {
		if errors.Is(found.Err, cloudapi.ErrUnavailable) {
			return found.Err
		}
		if node := c.nodes[i]; found.Server != nil && kube.Uninitialized(node) {
			node.Spec.ProviderID = cmp.Or(node.Spec.ProviderID, found.Server.ProviderID)
			node.Status.Addresses = slices.Concat(node.Status.Addresses, found.Server.Addresses)
		}
	}
	return nil
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}

// list keeps an empty list from being printed as null.
func list[T any](items []T) []T { return append([]T{}, items...) }
