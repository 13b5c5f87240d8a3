// Package e2e tests the built programs against a real kube-apiserver.
package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/e2e/sim/hetzner"
	"github.com/causeway-ccm/causeway/e2e/stack"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

var (
	ccm, ccmctl string
	onRealCloud = stack.Real()

	// Control planes are slow to start, so the tests take turns on them.
	planesMu   sync.Mutex
	idlePlanes []*rig.ControlPlane
)

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	dir, err := os.MkdirTemp("", "causeway-e2e-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var flags []string
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		flags = []string{"-race"}
	}
	if ccm, err = rig.Build(dir, "ccm", flags...); err != nil {
		return err
	}
	if ccmctl, err = rig.Build(dir, "ccmctl", flags...); err != nil {
		return err
	}
	if onRealCloud {
		rig.Patience = 5 * time.Minute
	}
	if m.Run() != 0 {
		err = errors.New("tests failed")
	}
	for _, plane := range idlePlanes {
		err = errors.Join(err, plane.Stop())
	}
	return err
}

func newCluster(t *testing.T) *rig.Cluster {
	var plane *rig.ControlPlane
	planesMu.Lock()
	if len(idlePlanes) > 0 {
		plane, idlePlanes = idlePlanes[0], idlePlanes[1:]
	}
	planesMu.Unlock()
	if plane == nil {
		var err error
		plane, err = rig.StartControlPlane()
		rig.Must(t, err)
	}
	t.Cleanup(func() {
		planesMu.Lock()
		defer planesMu.Unlock()
		idlePlanes = append(idlePlanes, plane)
	})
	return plane.Use(t)
}

// world is one test's cluster and cloud.
type world[Cloud providertest.Fixture] struct {
	*rig.Cluster
	t      *testing.T
	cloud  Cloud
	access providertest.Access
	joined int
}

type (
	anyWorld       = world[providertest.Fixture]
	simulatedWorld = world[rig.Simulator]
)

func newWorld[Cloud providertest.Fixture](t *testing.T, cloud Cloud) *world[Cloud] {
	return &world[Cloud]{Cluster: newCluster(t), t: t, cloud: cloud, access: cloud.Access()}
}

func needsSimulator(t *testing.T) {
	if onRealCloud {
		t.Skip("make test runs this on a simulator")
	}
	t.Parallel()
}

func onEachSimulator(t *testing.T, test func(*testing.T, *simulatedWorld)) {
	needsSimulator(t)
	for _, name := range slices.Sorted(maps.Keys(rig.Simulators)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newWorld(t, rig.Simulators[name](t)))
		})
	}
}

// onEachCloud runs on the simulators or, under make test-openstack, on the real cloud. There
// the tests take turns, because their servers have the same names.
func onEachCloud(t *testing.T, test func(*testing.T, *anyWorld)) {
	if onRealCloud {
		t.Run("openstack", func(t *testing.T) { test(t, newWorld[providertest.Fixture](t, stack.Start(t))) })
		return
	}
	onEachSimulator(t, func(t *testing.T, w *simulatedWorld) {
		test(t, &anyWorld{Cluster: w.Cluster, t: t, cloud: w.cloud, access: w.access})
	})
}

func onHetzner(t *testing.T) *world[*hetzner.Cloud] {
	needsSimulator(t)
	return newWorld(t, rig.Simulators["hcloud"](t).(*hetzner.Cloud))
}

// start runs ccm with short periods, so that the tests need not wait for the real ones.
func (w *world[_]) start(flags ...string) *rig.Controller {
	return w.logOnFailure(w.Run(ccm, w.access, append([]string{"--node-monitor-period=1s", "--drift-check-period=2s"}, flags...)...))
}

func (w *world[_]) logOnFailure(controller *rig.Controller) *rig.Controller {
	w.t.Cleanup(func() {
		if w.t.Failed() {
			w.t.Log(controller.Log())
		}
	})
	return controller
}

// join makes servers and their Nodes, with the next free pod ranges, and returns the routes that they need.
func (w *world[_]) join(names ...string) (servers []providertest.Server, needed []routes.Route) {
	servers = w.cloud.CreateServers(names...)
	for _, server := range servers {
		w.Join(rig.NewNode(server.Name, rig.PodCIDR(w.joined)))
		needed = append(needed, providertest.Route(rig.PodCIDR(w.joined), server.Address))
		w.joined++
	}
	return servers, needed
}

func (w *world[_]) awaitRoutes(want ...routes.Route) {
	w.t.Helper()
	rig.AwaitEqual(w.t, "the route table", w.cloud.Routes, providertest.Sorted(want...))
}

// awaitPasses returns once the controller has looked at something twice more, so
// that what it has not done by then is a decision and not a delay.
func (w *world[_]) awaitPasses(controller *rig.Controller, metric string) {
	w.t.Helper()
	before := controller.Metric(metric)
	rig.Await(w.t, "two more of "+metric, func() bool { return controller.Metric(metric) >= before+2 })
}

const (
	routePasses     = `causeway_reconcile_duration_seconds_count{kind="routes"`
	balancerPasses  = `causeway_reconcile_duration_seconds_count{kind="loadbalancer"`
	lifecyclePasses = `cloud_node_lifecycle_controller_monitor_nodes_duration_seconds_count`
)
