// Package deployed finds the cloud-controller-manager that runs in a cluster, be it
// Causeway, HCCM or OCCM, and reads its flags, variables and files as its pod would.
package deployed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/causeway-ccm/causeway/pkg/providers"
)

// Flags are those of a controller's that decide its plans.
type Flags struct {
	Provider, ConfigFile, ClusterCIDR, ClusterName string
	ConfigureRoutes                                bool
	Controllers                                    []string
}

// Bind declares the flags, with the controller's defaults.
func (f *Flags) Bind(set *pflag.FlagSet) {
	set.StringVar(&f.Provider, "cloud-provider", "", "Take the settings from these flags and this environment, as ccm would, and not from the cluster: one of "+strings.Join(providers.Names(), ", "))
	set.StringVar(&f.ConfigFile, "cloud-config", "", "The provider's configuration file, with --cloud-provider")
	set.StringVar(&f.ClusterCIDR, "cluster-cidr", "", "The pod range. It overrides the deployed controller's")
	set.StringVar(&f.ClusterName, "cluster-name", "kubernetes", "The cluster's name in the cloud. It overrides the deployed controller's")
	set.BoolVar(&f.ConfigureRoutes, "configure-cloud-routes", true, "Whether the controller manages routes")
}

// Controller is a deployed controller.
type Controller struct {
	Flags
	// Kind, Namespace and Name are its workload's.
	Kind, Namespace, Name string
	ServiceAccount        string
	// LeaderElect is false if it needs no Lease.
	LeaderElect bool

	pod       v1.PodSpec
	container v1.Container
	running   bool
	objects   *objects
	env       map[string]string
}

func (c *Controller) String() string { return fmt.Sprintf("%s %s/%s", c.Kind, c.Namespace, c.Name) }

// Find looks in the namespace or, if that is empty, in kube-system and then everywhere. name may be empty.
func Find(ctx context.Context, client kubernetes.Interface, namespace, name string) (*Controller, error) {
	namespaces := []string{namespace}
	if namespace == "" {
		namespaces = []string{metav1.NamespaceSystem, metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		found, err := candidates(ctx, client, namespace)
		if err != nil {
			return nil, fmt.Errorf("looking for the controller: %w", err)
		}
		found = slices.DeleteFunc(found, func(c *Controller) bool { return name != "" && c.Name != name })
		// During a migration the old one is often still there, scaled to zero.
		if running := slices.DeleteFunc(slices.Clone(found), func(c *Controller) bool { return !c.running }); len(running) > 0 {
			found = running
		}
		if len(found) > 1 {
			return nil, fmt.Errorf("found several controllers, %v: pick one with --namespace and --controller", found)
		}
		if len(found) == 1 {
			if err := found[0].resolve(ctx, client); err != nil {
				return nil, fmt.Errorf("reading the settings of %s: %w", found[0], err)
			}
			return found[0], nil
		}
	}
	return nil, errors.New("found no Deployment or DaemonSet with --cloud-provider=" + strings.Join(providers.Names(), " or ") +
		": give --cloud-provider and the provider's settings, as to ccm")
}

func candidates(ctx context.Context, client kubernetes.Interface, namespace string) (found []*Controller, err error) {
	consider := func(kind string, meta metav1.ObjectMeta, pod v1.PodSpec, running bool) {
		for _, container := range pod.Containers {
			c := &Controller{Kind: kind, Namespace: meta.Namespace, Name: meta.Name, pod: pod, container: container, running: running}
			// The cluster autoscaler has a --cloud-provider too, but neither of our names.
			if c.parseFlags() == nil && slices.Contains(providers.Names(), strings.ToLower(c.Provider)) {
				found = append(found, c)
			}
		}
	}
	deployments, err := client.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, d := range deployments.Items {
		consider("Deployment", d.ObjectMeta, d.Spec.Template.Spec, ptr.Deref(d.Spec.Replicas, 1) > 0)
	}
	daemonSets, err := client.AppsV1().DaemonSets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, d := range daemonSets.Items {
		consider("DaemonSet", d.ObjectMeta, d.Spec.Template.Spec, d.Status.DesiredNumberScheduled > 0)
	}
	return found, nil
}

// Args returns the container's command line, with its variables expanded.
func (c *Controller) Args() []string {
	args := slices.Concat(c.container.Command, c.container.Args)
	for i, arg := range args {
		args[i] = c.expand(arg)
	}
	return args
}

func (c *Controller) parseFlags() error {
	set := pflag.NewFlagSet("controller", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.ParseErrorsAllowlist.UnknownFlags = true
	c.Bind(set)
	set.StringSliceVar(&c.Controllers, "controllers", []string{"*"}, "")
	set.BoolVar(&c.LeaderElect, "leader-elect", true, "")
	return set.Parse(c.Args())
}
