// Command demo shows the controller at work on a simulated cloud. It needs no account.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/pkg/instances"
	"github.com/causeway-ccm/causeway/pkg/providers"
	_ "github.com/causeway-ccm/causeway/pkg/providers/all"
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
			t.Fatalf("PROVIDER=%s is unknown: use one of %v", *provider, providers.Names())
		}
		fmt.Printf("Starting etcd, kube-apiserver and a simulator of %s.\n", *provider)
		d := &demo{Cluster: rig.NewCluster(t), t: t, cloud: simulate(t)}
		controller := d.run()
		if *stay {
			d.cloud.CreateServers("spare")
			fmt.Printf("\nThe sandbox runs until Ctrl-C. It has a server named \"spare\" that no Node uses yet.\n\n"+
				"  export KUBECONFIG=%s\n  tail -f %s\n", d.Kubeconfig, controller.LogFile)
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
	d.step("Three Nodes have registered. The network has two routes of yours, and one left by a server long gone")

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
	ctx := context.Background()
	list, err := d.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	rig.Must(d.t, err)
	nodes := func() (all []*v1.Node) {
		for i := range list.Items {
			all = append(all, &list.Items[i])
		}
		return all
	}
	parts, err := providers.New(*provider, d.cloud.Access().Settings())
	rig.Must(d.t, err)
	cidrs, err := routes.ParseClusterCIDRs(rig.ClusterCIDR)
	rig.Must(d.t, err)
	plan, err := routes.NewReconciler(parts.Routes, cidrs, instances.NewDirectory(parts.Instances, nodes), nodes, nil).Plan(ctx)
	rig.Must(d.t, err)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "DESTINATION\tGATEWAY\tNODE\tVERDICT\tREASON")
	for _, route := range plan.Decisions {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", route.Destination, route.Gateway, route.Node, route.Verdict, route.Reason)
	}
	rig.Must(d.t, table.Flush())
	for _, lb := range d.cloud.LoadBalancers() {
		fmt.Printf("\nLoad balancer %s sends to %v.\n", lb.Address, lb.Targets)
	}
}
