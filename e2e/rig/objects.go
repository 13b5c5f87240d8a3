package rig

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	cloudproviderapi "k8s.io/cloud-provider/api"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/causeway-ccm/causeway/internal/kube"
)

// ClusterCIDR is the pod range of the rig's clusters.
const ClusterCIDR = "10.244.0.0/16"

// PodCIDR returns the i-th /24 of ClusterCIDR.
func PodCIDR(i int) string { return fmt.Sprintf("10.244.%d.0/24", i) }

// Names returns prefix-0, prefix-1 and so on.
func Names(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return names
}

// NewNode returns a Ready Node as a kubelet with --cloud-provider=external registers it.
func NewNode(name string, podCIDRs ...string) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelHostname: name}},
		Spec: v1.NodeSpec{
			PodCIDRs: podCIDRs,
			Taints:   []v1.Taint{{Key: cloudproviderapi.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule}},
		},
		Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}
}

// NewService returns a LoadBalancer Service with TCP ports.
func NewService(name string, annotations map[string]string, ports ...int32) *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault, Annotations: annotations},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: Ports(ports...)},
	}
}

// Ports returns a Service's TCP ports.
func Ports(ports ...int32) []v1.ServicePort {
	var all []v1.ServicePort
	for _, port := range ports {
		all = append(all, v1.ServicePort{Name: fmt.Sprintf("port-%d", port), Port: port, Protocol: v1.ProtocolTCP})
	}
	return all
}

// Join registers a Node.
func (c *Cluster) Join(node *v1.Node) {
	_, err := c.Client.CoreV1().Nodes().Create(context.Background(), node, metav1.CreateOptions{})
	Must(c.t, err)
}

// Node returns the Node, or nil if there is none.
func (c *Cluster) Node(name string) *v1.Node {
	node, err := c.Client.CoreV1().Nodes().Get(context.Background(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	Must(c.t, err)
	return node
}

// EditNode changes a Node's metadata or spec.
func (c *Cluster) EditNode(name string, edit func(*v1.Node)) {
	Must(c.t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node := c.Node(name)
		edit(node)
		_, err := c.Client.CoreV1().Nodes().Update(context.Background(), node, metav1.UpdateOptions{})
		return err
	}))
}

// DeleteNode deletes a Node.
func (c *Cluster) DeleteNode(name string) {
	Must(c.t, c.Client.CoreV1().Nodes().Delete(context.Background(), name, metav1.DeleteOptions{}))
}

// SetReady does what the kubelet or, for Unknown, kube-controller-manager would.
func (c *Cluster) SetReady(name string, status v1.ConditionStatus) {
	Must(c.t, nodeutil.SetNodeCondition(c.Client, types.NodeName(name), v1.NodeCondition{Type: v1.NodeReady, Status: status, LastTransitionTime: metav1.Now()}))
}

// Available reports whether a Node is initialised and told that its pods are routed.
func Available(node *v1.Node) bool {
	return node != nil && !kube.Uninitialized(node) && kube.Condition(node, v1.NodeNetworkUnavailable) == v1.ConditionFalse
}

// AwaitAvailable waits until the Nodes are [Available].
func (c *Cluster) AwaitAvailable(names ...string) {
	c.t.Helper()
	for _, name := range names {
		Await(c.t, "Node "+name+" to be initialised and routed", func() bool { return Available(c.Node(name)) })
	}
}

// Expose creates a Service.
func (c *Cluster) Expose(service *v1.Service) *v1.Service {
	created, err := c.Client.CoreV1().Services(metav1.NamespaceDefault).Create(context.Background(), service, metav1.CreateOptions{})
	Must(c.t, err)
	return created
}

// Service returns the Service, or nil if there is none.
func (c *Cluster) Service(name string) *v1.Service {
	service, err := c.Client.CoreV1().Services(metav1.NamespaceDefault).Get(context.Background(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	Must(c.t, err)
	return service
}

// EditService changes a Service's metadata or spec, and returns the result.
func (c *Cluster) EditService(name string, edit func(*v1.Service)) (service *v1.Service) {
	Must(c.t, retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		service = c.Service(name)
		edit(service)
		service, err = c.Client.CoreV1().Services(metav1.NamespaceDefault).Update(context.Background(), service, metav1.UpdateOptions{})
		return err
	}))
	return service
}

// Annotate sets one annotation of a Service.
func (c *Cluster) Annotate(name, key, value string) {
	c.EditService(name, func(service *v1.Service) { metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value) })
}

// DeleteService deletes a Service, and waits until the controller has let it go.
func (c *Cluster) DeleteService(name string) {
	c.t.Helper()
	Must(c.t, c.Client.CoreV1().Services(metav1.NamespaceDefault).Delete(context.Background(), name, metav1.DeleteOptions{}))
	Await(c.t, "Service "+name+" to go", func() bool { return c.Service(name) == nil })
}

// AwaitIngress waits until the Service has an address, and returns the Service.
func (c *Cluster) AwaitIngress(name string) (service *v1.Service) {
	c.t.Helper()
	Await(c.t, "Service "+name+" to get an address", func() bool {
		service = c.Service(name)
		return len(service.Status.LoadBalancer.Ingress) > 0
	})
	return service
}

// Warnings returns the Warning events with this reason on the named object.
func (c *Cluster) Warnings(object, reason string) []v1.Event {
	list, err := c.Client.CoreV1().Events(metav1.NamespaceDefault).List(context.Background(), metav1.ListOptions{})
	Must(c.t, err)
	return slices.DeleteFunc(list.Items, func(event v1.Event) bool {
		return event.Type != v1.EventTypeWarning || event.InvolvedObject.Name != object || event.Reason != reason
	})
}

// AwaitWarning waits for a Warning event whose message has all the parts.
func (c *Cluster) AwaitWarning(object, reason string, parts ...string) {
	c.t.Helper()
	Await(c.t, fmt.Sprintf("a %s event on %s that says %q", reason, object, parts), func() bool {
		return slices.ContainsFunc(c.Warnings(object, reason), func(event v1.Event) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(event.Message, part) })
		})
	})
}
