package main

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/e2e/sim"
	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// quietFor is how long after the visible result calls still count towards it.
const quietFor = 3 * time.Second

type bench struct {
	t          rig.T
	cluster    *rig.Cluster
	cloud      providertest.Fixture
	front      *sim.Front
	program    string
	flags      []string
	controller *rig.Controller
}

func (b *bench) start() {
	b.controller = b.cluster.Run(b.program, b.cloud.Access(), b.flags...)
	rig.Await(b.t, "the controller to serve", func() bool { return b.controller.Get("/healthz") != "" })
	time.Sleep(quietFor)
}

func (b *bench) join(names ...string) {
	for i, name := range names {
		b.cluster.Join(rig.NewNode(name, rig.PodCIDR(i)))
	}
	b.cluster.AwaitAvailable(names...)
}

// startWith returns when the Nodes have settled.
func (b *bench) startWith(nodes int) []providertest.Server {
	names := rig.Names("node", nodes)
	servers := b.cloud.CreateServers(names...)
	b.start()
	b.join(names...)
	time.Sleep(quietFor)
	return servers
}

func timed(do func()) float64 {
	start := time.Now()
	do()
	return time.Since(start).Seconds()
}

func (b *bench) measure(do func()) string {
	before := len(b.cloud.Calls())
	took := timed(do)
	time.Sleep(quietFor)
	calls := b.cloud.Calls()[before:]
	return fmt.Sprintf("%.1f s, %d calls, %d writes", took, len(calls), len(calls.Writes()))
}

func (b *bench) oneByOne(nodes int) string {
	b.start()
	var times []float64
	for i, name := range rig.Names("node", nodes) {
		b.cloud.CreateServers(name)
		times = append(times, timed(func() {
			b.cluster.Join(rig.NewNode(name, rig.PodCIDR(i)))
			b.cluster.AwaitAvailable(name)
		}))
		time.Sleep(time.Duration(i) * 200 * time.Millisecond)
	}
	slices.Sort(times)
	return fmt.Sprintf("median %.2f s, worst %.2f s", times[nodes/2], times[nodes-1])
}

func (b *bench) burst(nodes int) string {
	b.start()
	names := rig.Names("node", nodes)
	b.cloud.CreateServers(names...)
	return b.measure(func() { b.join(names...) })
}

func (b *bench) expose(services int) {
	names := rig.Names("web", services)
	for _, name := range names {
		b.cluster.Expose(rig.NewService(name, nil, 80, 443))
	}
	for _, name := range names {
		b.cluster.AwaitIngress(name)
	}
}

// services also restarts the controller on what it has built.
func (b *bench) services(services, nodes int) string {
	const watchFor = 25 * time.Second
	b.startWith(nodes)
	built := b.measure(func() { b.expose(services) })
	b.controller.Kill()
	before := len(b.cloud.Calls())
	b.start()
	time.Sleep(watchFor - quietFor)
	calls := b.cloud.Calls()[before:]
	return fmt.Sprintf("%s; in %s after a restart %d calls, %d writes", built, watchFor, len(calls), len(calls.Writes()))
}

// recovery times the reactions that have a promised limit.
func (b *bench) recovery() string {
	const outage = 90 * time.Second
	servers := b.startWith(4)
	b.expose(1)
	awaitTargets := func(count int) {
		rig.Await(b.t, "the load balancer to follow", func() bool {
			lb := b.cloud.LoadBalancers()[0]
			return len(lb.Targets) == count && len(lb.Ports) == 2
		})
	}
	relabel := timed(func() {
		b.cluster.EditNode(servers[3].Name, func(node *v1.Node) { node.Labels[v1.LabelNodeExcludeBalancers] = "true" })
		awaitTargets(3)
	})
	b.cloud.DeleteServer(servers[3])
	removal := timed(func() {
		b.cluster.SetReady(servers[3].Name, v1.ConditionUnknown)
		rig.Await(b.t, "the Node to go", func() bool { return b.cluster.Node(servers[3].Name) == nil })
	})
	time.Sleep(quietFor)
	drift := timed(func() {
		b.cloud.DeleteRoute(b.cloud.Routes()[0])
		b.cloud.Damage(b.cloud.LoadBalancers()[0])
		awaitTargets(3)
		rig.Await(b.t, "the route to return", func() bool { return len(b.cloud.Routes()) == 3 })
	})

	lift := b.front.Inject(sim.Fault{Status: http.StatusServiceUnavailable})
	b.cloud.CreateServers("late")
	b.cluster.Join(rig.NewNode("late", rig.PodCIDR(100)))
	b.cluster.Expose(rig.NewService("late", nil, 80))
	time.Sleep(outage)
	lift()
	catchUp := timed(func() {
		b.cluster.AwaitAvailable("late")
		b.cluster.AwaitIngress("late")
		awaitTargets(4)
	})
	return fmt.Sprintf("label change %.1f s, Node removal %.1f s, drift %.0f s, after a %s outage %.1f s", relabel, removal, drift, outage, catchUp)
}

func (b *bench) idle(nodes, off, services int) string {
	const settleFor = time.Minute
	servers := b.startWith(nodes)
	b.expose(services)
	for _, server := range servers[:off] {
		b.cloud.StopServer(server)
		b.cluster.SetReady(server.Name, v1.ConditionUnknown)
		rig.Await(b.t, "the shutdown taint", func() bool { return kube.Tainted(b.cluster.Node(server.Name), cloudproviderapi.TaintNodeShutdown) })
	}
	time.Sleep(settleFor)
	before := len(b.cloud.Calls())
	time.Sleep(*idleFor)
	calls := b.cloud.Calls()[before:]
	return fmt.Sprintf("%.0f calls an hour (%d in %s), %d writes", float64(len(calls))/idleFor.Hours(), len(calls), *idleFor, len(calls.Writes()))
}
