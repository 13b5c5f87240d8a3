package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/internal/kube"
)

func TestNodeLifecycle(t *testing.T) {
	onEachCloud(t, func(t *testing.T, w *anyWorld) {
		servers, needed := w.join("stays", "stops", "goes")
		controller := w.start()
		w.AwaitAvailable("stays", "stops", "goes")
		rig.Equal(t, "provider ID", w.Node("stays").Spec.ProviderID, servers[0].ProviderID)
		rig.Await(t, "the Node's address", func() bool { return len(kube.Addresses(w.Node("stays"), v1.NodeInternalIP)) > 0 })
		rig.Equal(t, "first InternalIP", kube.Addresses(w.Node("stays"), v1.NodeInternalIP)[0], servers[0].Address)

		foreign, edge, misnamed, stillborn := rig.NewNode("foreign"), rig.NewNode("edge"), rig.NewNode("misnamed"), rig.NewNode("stillborn")
		foreign.Spec.ProviderID, foreign.Spec.Taints, edge.Spec.Taints = "aws:///eu-west-1a/i-0abc", nil, nil
		for _, node := range []*v1.Node{foreign, edge, misnamed, stillborn} {
			w.Join(node)
		}
		w.cloud.StopServer(servers[1])
		w.cloud.DeleteServer(servers[2])
		w.SetReady("misnamed", v1.ConditionFalse)
		for _, name := range []string{"foreign", "edge", "stillborn", "stops", "goes"} {
			w.SetReady(name, v1.ConditionUnknown)
		}

		rig.Await(t, "the shutdown taint", func() bool { return kube.Tainted(w.Node("stops"), cloudproviderapi.TaintNodeShutdown) })
		rig.Await(t, "the Nodes without a server to go", func() bool { return w.Node("goes") == nil && w.Node("stillborn") == nil })
		w.awaitRoutes(needed[:2]...)
		w.AwaitWarning("misnamed", "ServerNotFound", `"misnamed"`, "--provider-id")
		w.awaitPasses(controller, lifecyclePasses)
		for _, name := range []string{"stays", "stops", "foreign", "edge", "misnamed"} {
			if w.Node(name) == nil {
				t.Errorf("Node %s was deleted", name)
			}
		}
	})
}
