// Command demo shows the controller at work on a simulated cloud. It needs no account.
package main

import (
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

var (
	provider = flag.String("provider", "hcloud", "the cloud to simulate")
	bin      = flag.String("bin", "bin", "the folder with the built programs")
	stay     = flag.Bool("stay", false, "keep running until interrupted")
)

type demo struct {
	*rig.Cluster
	t     rig.T
	cloud providertest.Fixture
	steps int
}

func main() {
	flag.Parse()
	rig.Main(func(t *rig.Script) {
		simulate, known := rig.Simulators[*provider]
		if !known {
			t.Fatalf("PROVIDER=%s is unknown: use one of %v", *provider, slices.Sorted(maps.Keys(rig.Simulators)))
		}
		fmt.Printf("Starting etcd, kube-apiserver and a simulator of %s.\n", *provider)
		d := &demo{Cluster: rig.NewCluster(t), t: t, cloud: simulate(t)}
		controller := d.run()
		if *stay {
			d.cloud.CreateServers("spare")
			fmt.Printf("\nThe sandbox runs until Ctrl-C. It has a server named \"spare\" that no Node uses yet.\n\n"+
				"  export KUBECONFIG=%s\n  %s doctor\n  tail -f %s\n", d.Kubeconfig, d.program("ccmctl"), controller.LogFile)
			select {}
		}
	})
}

func (d *demo) run() *rig.Controller {
	names := rig.Names("node", 3)
	servers := d.cloud.CreateServers(names...)
	users := []routes.Route{providertest.Route("0.0.0.0/0", d.cloud.SpareAddress()), providertest.Route("10.99.0.0/16", servers[2].Address)}
	for _, route := range append(users, providertest.Route(rig.PodCIDR(200), d.cloud.SpareAddress())) {
		d.cloud.AddRoute(route)
	}
	want := users
	for i, server := range servers {
		d.Join(rig.NewNode(server.Name, rig.PodCIDR(i)))
		want = append(want, providertest.Route(rig.PodCIDR(i), server.Address))
	}
	d.DeployPeer(d.cloud.Access())
	d.step("Three Nodes have registered. The network has two routes of yours, and one left by a server long gone.\n   No controller runs yet, so this is what it would do")

	controller := d.Run(d.program("ccm"), d.cloud.Access())
	d.AwaitAvailable(names...)
	rig.AwaitEqual(d.t, "the routes", d.cloud.Routes, providertest.Sorted(want...))
	d.step("ccm --cluster-cidr=" + rig.ClusterCIDR + " has started, and has initialised and routed the Nodes")

	d.Expose(rig.NewService("web", nil, 80, 443))
	d.AwaitIngress("web")
	d.step("The Service web has a load balancer")

	d.cloud.DeleteServer(servers[2])
	d.SetReady(names[2], v1.ConditionUnknown)
	rig.Await(d.t, "the Node to go", func() bool { return d.Node(names[2]) == nil })
	rig.AwaitEqual(d.t, "the routes", d.cloud.Routes, providertest.Sorted(want[:len(want)-1]...))
	rig.Await(d.t, "the target to go", func() bool { return slices.Equal(d.cloud.LoadBalancers()[0].Targets, names[:2]) })
	d.step("The server of " + names[2] + " is deleted. Its Node, route and target went; your route through it stays")

	fmt.Printf("\nBoth of your routes survived.\n")
	return controller
}

func (d *demo) program(name string) string {
	path, err := filepath.Abs(filepath.Join(*bin, name))
	rig.Must(d.t, err)
	return path
}

func (d *demo) step(title string) {
	d.steps++
	fmt.Printf("\n%d. %s.\n\n", d.steps, title)
	d.show("routes")
	if d.Service("web") != nil {
		fmt.Println()
		d.show("loadbalancers")
	}
}

func (d *demo) show(command string) {
	fmt.Println("$ ccmctl", command)
	result := d.Tool(d.program("ccmctl"), nil, command)
	if fmt.Print(result.Stdout); result.Code != 0 {
		d.t.Fatalf("%s", result.Stderr)
	}
}
