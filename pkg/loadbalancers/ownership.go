package loadbalancers

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// Mark is what a cloud resource says about its owner. Either part may be missing.
type Mark struct {
	Cluster    string
	ServiceUID string
}

// Owners knows who may own a load balancer.
type Owners struct {
	// ClusterIDs all mean this cluster. New marks use the first.
	ClusterIDs []string
	// Services lists the cluster's Services.
	Services func() []*v1.Service
}

// ClusterIDs identifies the cluster by UIDs, since most clusters have the same --cluster-name.
//
// That of the namespace kube-system is the custom. The roles of HCCM and OCCM may
// not read it, so that of the Service default/kubernetes counts as well.
func ClusterIDs(ctx context.Context, client kubernetes.Interface) ([]string, error) {
	var ids []string
	namespace, err := client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	switch {
	case err == nil:
		ids = append(ids, string(namespace.UID))
	case apierrors.IsForbidden(err):
		klog.InfoS("The role may not get the namespace kube-system, so load balancers are marked with the UID of the Service default/kubernetes")
	default:
		return nil, fmt.Errorf("reading the cluster's identity: %w", err)
	}
	// Those roles may list Services, but not get one.
	services, err := client.CoreV1().Services(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, "kubernetes").String(),
	})
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's identity: %w", err)
	}
	for _, service := range services.Items {
		ids = append(ids, string(service.UID))
	}
	if len(ids) == 0 {
		return nil, apierrors.NewNotFound(v1.Resource("services"), "kubernetes")
	}
	return ids, nil
}

// IsThisCluster reports whether a mark's cluster is this one.
func (o Owners) IsThisCluster(cluster string) bool { return slices.Contains(o.ClusterIDs, cluster) }

// Holder returns the Service that the mark names, if it still has a use for the load balancer.
func (o Owners) Holder(mark Mark) *v1.Service {
	for _, service := range o.Services() {
		if string(service.UID) == mark.ServiceUID && (Wants(service) || servicehelpers.HasLBFinalizer(service)) {
			return service
		}
	}
	return nil
}

// Mark returns what belongs on the Service's resources.
func (in *Intent) Mark() Mark {
	return Mark{Cluster: in.ClusterIDs[0], ServiceUID: string(in.Service.UID)}
}

// Owns reports whether the mark is this Service's. Only that allows a deletion.
func (in *Intent) Owns(mark Mark) bool { return mark.ServiceUID == string(in.Service.UID) }

// MayAdopt decides whether the Service may take a load balancer that it does not own.
// wayOut says how the user would pick another on this cloud.
//
// The peers do not mark the cluster, and leave marks of Services long gone. So for
// what they made the provider adds its own evidence: servesOthers is true if the
// load balancer seems to be another cluster's.
func (in *Intent) MayAdopt(balancer *Balancer, servesOthers bool, wayOut string) error {
	refuse := func(owner string) error {
		return cloudapi.Warnf("LoadBalancerOwnedByOther", "Load balancer %q (%s) %s, so it is left alone. %s", balancer.Name, balancer.ID, owner, wayOut)
	}
	mark := balancer.Mark
	if holder := in.Holder(mark); holder != nil && !in.Owns(mark) {
		return refuse(fmt.Sprintf("belongs to Service %s/%s", holder.Namespace, holder.Name))
	}
	switch {
	case in.Owns(mark), in.IsThisCluster(mark.Cluster):
		return nil
	case mark.Cluster != "":
		return refuse("is marked as cluster " + mark.Cluster + "'s")
	case servesOthers:
		return refuse("shows no sign of being this cluster's")
	}
	return nil
}
