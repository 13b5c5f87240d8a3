package e2e

import (
	"context"
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/e2e/sim"
)

func TestAnOutageDeletesNothingAndIsCaughtUpWith(t *testing.T) {
	onEachSimulator(t, func(t *testing.T, w *simulatedWorld) {
		// It is down from the start.
		lift := w.cloud.Inject(sim.Fault{Status: http.StatusServiceUnavailable})
		_, needed := w.join("a", "b")
		controller := w.start("--drift-check-period=1h")
		w.awaitPasses(controller, routePasses)
		lift()
		w.AwaitAvailable("a", "b")
		w.Expose(rig.NewService("old", nil, 80))
		w.awaitBalancer("old", "a", "b")

		lift = w.cloud.Inject(sim.Fault{Status: http.StatusBadGateway})
		w.SetReady("b", v1.ConditionUnknown)
		_, more := w.join("c")
		w.Expose(rig.NewService("new", nil, 443))
		rig.Must(t, w.Client.CoreV1().Services("default").Delete(context.Background(), "old", metav1.DeleteOptions{}))
		w.awaitPasses(controller, routePasses)
		w.awaitPasses(controller, lifecyclePasses)
		if !rig.Available(w.Node("b")) || w.Service("old") == nil {
			t.Error("a Node or a Service was given up during the outage")
		}
		rig.Equal(t, "routes during the outage", w.cloud.Routes(), needed)

		lift()
		w.awaitRoutes(append(needed, more...)...)
		w.awaitBalancer("new", "a", "b", "c")
		rig.Await(t, "the old Service to go", func() bool { return w.Service("old") == nil })
	})
}

func TestAKillAfterAnyWriteIsMendedWithoutADuplicate(t *testing.T) {
	onEachSimulator(t, func(t *testing.T, w *simulatedWorld) {
		_, needed := w.join("a", "b")
		w.Expose(rig.NewService("web", nil, 80))
		// Every write takes effect, and its caller dies waiting for the reply.
		lift := w.cloud.Inject(sim.Fault{Match: `^(PUT|DELETE) |^POST /(v1|network|octavia)/`, AfterEffect: true, Hang: true})
		for range 2 {
			before := len(w.cloud.Calls().Writes())
			controller := w.start()
			rig.Await(t, "a write", func() bool { return len(w.cloud.Calls().Writes()) > before })
			controller.Kill()
		}
		lift()
		w.start()
		w.awaitRoutes(needed...)
		w.awaitBalancer("web", "a", "b")
		w.DeleteService("web")
		rig.Equal(t, "leftovers", w.cloud.Leftovers(), nil)
	})
}

func TestOnlyTheLeaderWorksAndAStandbyTakesOver(t *testing.T) {
	w := onHetzner(t)
	flags := []string{"--leader-elect", "--leader-elect-lease-duration=9s", "--leader-elect-renew-deadline=8s", "--leader-elect-retry-period=500ms"}
	leader := w.start(flags...)
	_, needed := w.join("a")
	w.awaitRoutes(needed...)
	standby := w.start(flags...)
	rig.Await(t, "the standby to be healthy", func() bool { return standby.Get("/healthz") == "ok" })
	w.awaitPasses(leader, routePasses)
	rig.Equal(t, "the standby's passes", standby.Metric(routePasses), 0)

	leader.Kill()
	_, more := w.join("b")
	w.awaitRoutes(append(needed, more...)...)
}
