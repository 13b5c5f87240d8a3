package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/e2e/sim/hetzner"
	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

func TestHetznerNodesUnderHCCMsChartFlags(t *testing.T) {
	w := onHetzner(t)
	servers := w.cloud.CreateServers("plain", "aliased", "mistaken", "detached")
	alias := netip.MustParseAddr("10.0.9.9")
	w.cloud.EditServer(servers[1], func(s *hetzner.Server) { s.Aliases = []netip.Addr{alias} })
	w.cloud.EditServer(servers[3], func(s *hetzner.Server) { s.Private = netip.Addr{} })
	throughAlias := providertest.Route("192.168.0.0/24", alias)
	w.cloud.AddRoute(throughAlias)
	for i, nodeIP := range []string{"", alias.String(), "10.0.9.10", ""} {
		node := rig.NewNode(servers[i].Name, rig.PodCIDR(i))
		if nodeIP != "" {
			node.Annotations = map[string]string{cloudproviderapi.AnnotationAlphaProvidedIPAddr: nodeIP}
		}
		w.Join(node)
	}
	metricsAddress := "127.0.0.1:" + rig.FreePort(t)
	delete(w.access.Env, "HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK")
	w.access.Env["HCLOUD_METRICS_ENABLED"], w.access.Env["HCLOUD_METRICS_ADDRESS"] = "true", metricsAddress
	controller := w.start("--allow-untagged-cloud", "--route-reconciliation-period=30s", "--allocate-node-cidrs=true",
		"--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true")

	w.AwaitAvailable("plain", "aliased")
	rig.Equal(t, "labels", w.Node("plain").Labels, map[string]string{
		"kubernetes.io/hostname": "plain", "instance.hetzner.cloud/provided-by": "cloud",
		"node.kubernetes.io/instance-type": "cx23", "beta.kubernetes.io/instance-type": "cx23",
		"topology.kubernetes.io/region": "fsn1", "failure-domain.beta.kubernetes.io/region": "fsn1",
		"topology.kubernetes.io/zone": "fsn1-dc14", "failure-domain.beta.kubernetes.io/zone": "fsn1-dc14",
	})
	rig.AwaitEqual(t, "the InternalIP", func() []netip.Addr { return kube.Addresses(w.Node("aliased"), v1.NodeInternalIP) }, []netip.Addr{alias})
	w.AwaitWarning("mistaken", "MisconfiguredInternalIP", "--node-ip=10.0.9.10")
	w.AwaitWarning("detached", "ServerNotAttached", `HCLOUD_NETWORK="k8s"`)

	// Neither a rename nor a listing that misses a server moves its route; attaching one brings its route.
	w.cloud.EditServer(servers[0], func(s *hetzner.Server) { s.Name, s.Unlisted = "renamed", true })
	w.SetReady("plain", v1.ConditionUnknown)
	w.cloud.EditServer(servers[3], func(s *hetzner.Server) { s.Private = servers[3].Address })
	w.AwaitAvailable("detached")
	w.awaitPasses(controller, lifecyclePasses)
	w.awaitRoutes(throughAlias, providertest.Route(rig.PodCIDR(0), servers[0].Address),
		providertest.Route(rig.PodCIDR(1), servers[1].Address), providertest.Route(rig.PodCIDR(3), servers[3].Address))
	rig.Equal(t, "deleted routes", w.cloud.Calls().Matching("delete_route"), nil)
	rig.Equal(t, "the unlisted server's Node is available", rig.Available(w.Node("plain")), true)

	w.awaitPasses(controller, routePasses)
	metrics := rig.Fetch("http://" + metricsAddress + "/metrics")
	for _, want := range []string{
		`causeway_cloud_requests_total{code="201",method="post"} 3`, "causeway_cloud_budget_limit 3600", "causeway_cloud_budget_remaining 3",
		`causeway_routes{verdict="keep"} 3`, "causeway_route_headroom 96", "hcloud_api_requests_total{", routePasses,
	} {
		if !strings.Contains(metrics, "\n"+want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
}

func TestHetznerDualStackRoutesIPv4AndSaysSoOnce(t *testing.T) {
	for _, routeController := range []string{"causeway", "stock"} {
		t.Run(routeController, func(t *testing.T) {
			w := onHetzner(t)
			servers := w.cloud.CreateServers("a", "b")
			w.Join(rig.NewNode("a", rig.PodCIDR(0), "fd00:244::/64"))
			w.Join(rig.NewNode("b", "fd00:244:0:1::/64", rig.PodCIDR(1)))
			controller := w.start("--cluster-cidr=10.244.0.0/16, fd00:244::/56", "--route-controller="+routeController, "--route-reconciliation-period=1s")
			w.AwaitAvailable("a", "b")
			w.awaitRoutes(providertest.Route(rig.PodCIDR(0), servers[0].Address), providertest.Route(rig.PodCIDR(1), servers[1].Address))
			w.AwaitWarning("kube-system", "IPv6NotRouted", "fd00:244::/56", "CNI")
			w.awaitPasses(controller, routePasses)
			said := w.Warnings("kube-system", "IPv6NotRouted")
			rig.Equal(t, "events and their count", []int{len(said), int(said[0].Count)}, []int{1, 1})
		})
	}
}

func TestHetznerFullTableAndFailedAction(t *testing.T) {
	w := onHetzner(t)
	for i := range 100 {
		w.cloud.AddRoute(providertest.Route(fmt.Sprintf("10.99.%d.0/24", i), w.cloud.SpareAddress()))
	}
	_, needed := w.join("a")
	w.start()
	w.AwaitWarning("a", "RouteTableFull", "limit 100", "10.244.0.0/24")
	rig.Await(t, "NetworkUnavailable", func() bool { return kube.Condition(w.Node("a"), v1.NodeNetworkUnavailable) == v1.ConditionTrue })

	w.cloud.FailActions("add_route", 1)
	w.cloud.DeleteRoute(w.cloud.Routes()[0])
	w.AwaitWarning("a", "FailedToCreateRoute", "action failed")
	w.AwaitAvailable("a")
	rig.Equal(t, "the route exists", slices.Contains(w.cloud.Routes(), needed[0]), true)
}

func TestHetznerTokenOfAnotherProjectChangesNothingUntilItIsCorrected(t *testing.T) {
	w := onHetzner(t)
	_, needed := w.join("a", "b")
	first := w.start()
	w.Expose(rig.NewService("web", nil, 80))
	w.awaitBalancer("web", "a", "b")
	w.awaitRoutes(needed...)
	first.Kill()

	// That project runs a cluster with the same network name and pod range.
	theirs := w.cloud.AddOtherProject("staging", providertest.Route(rig.PodCIDR(7), w.cloud.SpareAddress()))
	file := filepath.Join(t.TempDir(), "token")
	rig.Must(t, os.WriteFile(file, []byte("staging\n"), 0o600))
	w.access.Env["HCLOUD_TOKEN"], w.access.Env["HCLOUD_TOKEN_FILE"] = "", file
	w.SetReady("a", v1.ConditionUnknown)
	w.SetReady("b", v1.ConditionUnknown)
	controller := w.start()
	w.AwaitWarning("a", "DeletionWithheld", "right project")
	w.AwaitWarning("kube-system", "DeletionWithheld", rig.PodCIDR(7))
	w.awaitPasses(controller, balancerPasses)
	routes, balancers := theirs()
	rig.Equal(t, "the other project's routes and load balancers", []int{routes, balancers}, []int{1, 0})

	rig.Must(t, os.WriteFile(file, []byte(hetzner.Token), 0o600))
	_, more := w.join("c")
	w.awaitRoutes(append(needed, more...)...)
	w.awaitBalancer("web", "a", "b", "c")
}

func TestHetznerSecondServiceCannotTakeOrDeleteALoadBalancer(t *testing.T) {
	w := onHetzner(t)
	w.join("a")
	named := map[string]string{"load-balancer.hetzner.cloud/name": "web"}
	w.Expose(rig.NewService("one", named, 80))
	w.Expose(rig.NewService("two", named, 443))
	w.start()
	owner, rival := "one", "two"
	rig.Await(t, "one of them to win", func() bool {
		owner, rival = rival, owner
		return len(w.Service(owner).Status.LoadBalancer.Ingress) > 0
	})
	w.AwaitWarning(rival, "LoadBalancerOwnedByOther", "Service default/"+owner)
	w.DeleteService(rival)
	w.awaitBalancer(owner, "a")

	// Deleted by hand, it comes back, and the status follows.
	deleted := w.cloud.Balancers()[0]
	w.cloud.DeleteBalancer(deleted.ID)
	rig.Await(t, "a new address", func() bool { return w.Service(owner).Status.LoadBalancer.Ingress[0].IP != deleted.IPv4() })
	w.awaitBalancer(owner, "a")

	w.cloud.EditBalancer(w.cloud.Balancers()[0].ID, func(lb *hetzner.Balancer) { lb.Protected = true })
	w.DeleteService(owner)
	w.AwaitWarning(owner, "LoadBalancerProtected", `"web"`)
	rig.Equal(t, "leftovers", w.cloud.Leftovers(), []string{"load balancer web"})
}
