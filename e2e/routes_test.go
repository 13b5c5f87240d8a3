package e2e

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

func underBothRouteControllers(t *testing.T, test func(t *testing.T, w *anyWorld, flags ...string)) {
	if !onRealCloud {
		t.Parallel()
	}
	for _, controller := range []string{"causeway", "stock"} {
		t.Run(controller, func(t *testing.T) {
			onEachCloud(t, func(t *testing.T, w *anyWorld) {
				test(t, w, "--route-controller="+controller, "--route-reconciliation-period=2s")
			})
		})
	}
}

func TestRoutesAreDeletedOnlyInsideTheClusterCIDR(t *testing.T) {
	underBothRouteControllers(t, func(t *testing.T, w *anyWorld, flags ...string) {
		servers, needed := w.join("a", "b", "c")
		spare := w.cloud.SpareAddress()
		users := []routes.Route{
			providertest.Route("0.0.0.0/0", spare),
			providertest.Route("10.99.0.0/16", servers[2].Address),
			providertest.Route("10.245.0.0/24", spare),
		}
		unneeded := []routes.Route{
			providertest.Route("10.244.1.0/24", servers[0].Address),
			providertest.Route("10.244.200.0/24", spare),
			providertest.Route("10.244.255.128/25", servers[1].Address),
		}
		for _, route := range slices.Concat(users, unneeded) {
			w.cloud.AddRoute(route)
		}
		foreign := rig.NewNode("foreign", "10.244.100.0/24")
		foreign.Spec.ProviderID, foreign.Spec.Taints = "hrobot://321", nil
		w.Join(foreign)
		users = append(users, providertest.Route("10.244.100.0/24", spare))
		w.cloud.AddRoute(users[3])

		controller := w.start(append(flags, "--controllers=*,-cloud-node-lifecycle")...)
		w.awaitRoutes(slices.Concat(users, needed)...)
		w.AwaitAvailable("a", "b", "c")

		// The Node stays, since its controller is off. One of the user's routes dies with the server.
		w.cloud.DeleteServer(servers[2])
		w.awaitRoutes(slices.Concat(users, needed[:2])...)
		w.DeleteNode("b")
		w.cloud.DeleteRoute(needed[0])
		w.awaitRoutes(slices.Concat(users, needed[:1])...)

		w.awaitPasses(controller, routePasses)
		before := len(w.cloud.Calls())
		w.awaitPasses(controller, routePasses)
		rig.Equal(t, "writes once settled", w.cloud.Calls()[before:].Writes(), nil)
		rig.Equal(t, "routes that are not ours", controller.Metric(`causeway_routes{verdict="not ours"}`), 3)
		rig.Equal(t, "NetworkUnavailable without a server", kube.Condition(w.Node("c"), v1.NodeNetworkUnavailable), v1.ConditionTrue)
		if kube.Condition(w.Node("foreign"), v1.NodeNetworkUnavailable) == v1.ConditionTrue {
			t.Error("another cloud's Node was marked as having no network")
		}
	})
}

func TestASupernetStays(t *testing.T) {
	underBothRouteControllers(t, func(_ *testing.T, w *anyWorld, flags ...string) {
		supernet := providertest.Route("10.244.0.0/14", w.cloud.SpareAddress())
		w.cloud.AddRoute(supernet)
		_, needed := w.join("a")
		controller := w.start(flags...)
		if w.access.Provider == "hcloud" {
			w.AwaitWarning("a", "RouteOverlap", "10.244.0.0/24", "10.244.0.0/14")
			needed = nil
		}
		w.awaitRoutes(append(needed, supernet)...)
		w.DeleteNode("a")
		w.awaitPasses(controller, routePasses)
		w.awaitRoutes(supernet)
	})
}

func TestAPodCIDROutsideTheRangeIsRoutedAndNeverDeleted(t *testing.T) {
	onEachCloud(t, func(_ *testing.T, w *anyWorld) {
		route := providertest.Route("10.42.0.0/24", w.cloud.CreateServers("a")[0].Address)
		w.Join(rig.NewNode("a", "10.42.0.0/24"))
		controller := w.start()
		w.AwaitAvailable("a")
		w.AwaitWarning("a", "ClusterCIDRMisconfigured", "10.42.0.0/24", "--cluster-cidr=10.244.0.0/16")

		// The range goes to another server, and the old route is not ours to replace.
		w.DeleteNode("a")
		w.cloud.CreateServers("b")
		w.Join(rig.NewNode("b", "10.42.0.0/24"))
		w.AwaitWarning("b", "RouteOverlap", route.String(), "by hand")
		w.awaitPasses(controller, routePasses)
		w.awaitRoutes(route)
	})
}

func TestARouteThatKeepsComingBackIsLeft(t *testing.T) {
	onEachCloud(t, func(t *testing.T, w *anyWorld) {
		theirs := providertest.Route("10.244.9.0/24", w.cloud.SpareAddress())
		controller := w.start()
		for range 3 {
			w.cloud.AddRoute(theirs)
			w.awaitRoutes()
		}
		w.cloud.AddRoute(theirs)
		w.AwaitWarning("kube-system", "RouteContested", theirs.String())
		w.awaitPasses(controller, routePasses)
		w.awaitRoutes(theirs)
		if controller.Metric(`causeway_deletions_withheld_total{kind="routes"}`) == 0 {
			t.Error("the withheld deletion is not counted")
		}
	})
}
