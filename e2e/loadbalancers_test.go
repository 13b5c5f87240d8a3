package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

var nodeSelector = map[string]string{
	"hcloud":    "load-balancer.hetzner.cloud/node-selector",
	"openstack": "loadbalancer.openstack.org/node-selector",
}

// awaitBalancer waits until the Service's is the only load balancer, with the Service's address and ports.
func (w *world[_]) awaitBalancer(name string, targets ...string) {
	w.t.Helper()
	service := w.AwaitIngress(name)
	want := providertest.LoadBalancer{Address: service.Status.LoadBalancer.Ingress[0].IP, Ports: map[int32]int32{}, Targets: targets}
	for _, port := range service.Spec.Ports {
		want.Ports[port.Port] = port.NodePort
	}
	rig.AwaitEqual(w.t, "the load balancer", func() []providertest.LoadBalancer {
		all := w.cloud.LoadBalancers()
		for i := range all {
			all[i].ID = ""
		}
		return all
	}, []providertest.LoadBalancer{want})
}

func (w *world[_]) label(node, role string) {
	w.EditNode(node, func(node *v1.Node) { node.Labels["role"] = role })
}

func TestALoadBalancerFollowsItsServiceAndNodes(t *testing.T) {
	onEachCloud(t, func(t *testing.T, w *anyWorld) {
		w.join("a", "b")
		// With no check for drift, only the events can explain what follows.
		w.start("--drift-check-period=1h")
		w.AwaitAvailable("a", "b")
		w.Expose(rig.NewService("web", nil, 80, 443))
		w.awaitBalancer("web", "a", "b")

		w.join("c")
		w.EditService("web", func(service *v1.Service) { service.Spec.Ports = rig.Ports(80, 8443) })
		w.awaitBalancer("web", "a", "b", "c")

		w.Annotate("web", nodeSelector[w.access.Provider], "role=edge")
		w.AwaitWarning("web", "NoLoadBalancerTargets")
		w.awaitBalancer("web", "a", "b", "c")
		w.label("a", "edge")
		w.awaitBalancer("web", "a")
		w.label("b", "edge")
		w.label("a", "core")
		w.awaitBalancer("web", "b")

		w.EditService("web", func(service *v1.Service) { service.Spec.Type = v1.ServiceTypeNodePort })
		rig.AwaitEqual(t, "the load balancer to go", w.cloud.Leftovers, nil)
		w.EditService("web", func(service *v1.Service) { service.Spec.Type = v1.ServiceTypeLoadBalancer })
		w.awaitBalancer("web", "b")
		w.DeleteService("web")
		rig.Equal(t, "leftovers", w.cloud.Leftovers(), nil)
	})
}

func TestARestartWritesNothingAndDriftIsRepaired(t *testing.T) {
	onEachCloud(t, func(t *testing.T, w *anyWorld) {
		_, needed := w.join("a", "b")
		first := w.start()
		w.Expose(rig.NewService("web", nil, 80, 443))
		w.awaitBalancer("web", "a", "b")
		w.awaitRoutes(needed...)
		w.awaitPasses(first, balancerPasses)
		first.Kill()

		before := len(w.cloud.Calls())
		second := w.start()
		w.awaitPasses(second, balancerPasses)
		w.awaitPasses(second, routePasses)
		rig.Equal(t, "writes after a restart", w.cloud.Calls()[before:].Writes(), nil)

		w.cloud.Damage(w.cloud.LoadBalancers()[0])
		w.awaitBalancer("web", "a", "b")
	})
}
