package loadbalancers

import (
	"context"
	"encoding/json"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
)

// Ingress builds a status from addresses. With proxied, kube-proxy leaves in-cluster
// traffic for them to the load balancer, which must add its PROXY header.
func Ingress(addresses []string, proxied bool) v1.LoadBalancerStatus {
	mode := v1.LoadBalancerIPModeVIP
	if proxied {
		mode = v1.LoadBalancerIPModeProxy
	}
	var status v1.LoadBalancerStatus
	for _, address := range addresses {
		status.Ingress = append(status.Ingress, v1.LoadBalancerIngress{IP: address, IPMode: &mode})
	}
	return status
}

// Hostname builds a status that shows a name and no address.
func Hostname(name string) v1.LoadBalancerStatus {
	return v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: name}}}
}

func (c *Controller) publish(service *v1.Service, status v1.LoadBalancerStatus) error {
	if servicehelpers.LoadBalancerStatusEqual(&service.Status.LoadBalancer, &status) {
		return nil
	}
	updated := service.DeepCopy()
	updated.Status.LoadBalancer = status
	if _, err := servicehelpers.PatchService(c.client.CoreV1(), service, updated); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("updating the Service's status: %w", err)
	}
	return nil
}

// annotate writes through the status subresource, which is all that HCCM's role allows.
func (c *Controller) annotate(ctx context.Context, service *v1.Service, annotations map[string]string) error {
	changes := map[string]*string{}
	for key, value := range annotations {
		if current, present := service.Annotations[key]; value == "" && present {
			changes[key] = nil
		} else if value != current {
			changes[key] = &value
		}
	}
	if len(changes) == 0 {
		return nil
	}
	// The UID makes the patch fail on a Service that has been recreated under the same name.
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": service.UID, "annotations": changes}})
	if err == nil {
		_, err = c.client.CoreV1().Services(service.Namespace).Patch(ctx, service.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
		return fmt.Errorf("annotating the Service: %w", err)
	}
	return nil
}
