package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/internal/version"
	"github.com/causeway-ccm/causeway/pkg/providers"
)

const (
	causewayRouteController = "causeway"
	stockRouteController    = "stock"
)

func newCommand() (*cobra.Command, error) {
	standard, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, err
	}
	// The stock defaults are one worker each and 20 requests a second. Workers here
	// mostly wait, and the more of them wait together, the more share one call.
	standard.NodeController.ConcurrentNodeSyncs = 50
	standard.NodeLifecycleController.ConcurrentNodeLifecycleSyncs = 20
	standard.ServiceController.ConcurrentServiceSyncs = 50
	standard.Generic.ClientConnection.QPS = 200
	standard.Generic.ClientConnection.Burst = 400

	w := &wiring{}
	var own cliflag.NamedFlagSets
	flags := own.FlagSet("causeway")
	flags.StringVar(&w.routeController, "route-controller", causewayRouteController,
		`Which controller drives routes: "causeway", which acts on Node events at once, or "stock", that of k8s.io/cloud-provider.`)
	flags.DurationVar(&w.driftPeriod, "drift-check-period", 100*time.Second,
		"How often routes and load balancers are checked for changes made by others.")
	flags.StringArrayVar(&w.userAgent, "user-agent", nil, "Text to put before the User-Agent of calls to OpenStack. May be repeated.")

	command := app.NewCloudControllerManagerCommand(standard, w.newCloud, w.controllers(), names.CCMControllerAliases(), own, server.SetupSignalHandler())
	command.Use = "ccm"
	command.Long = "Causeway's cloud-controller-manager: nodes, private-network routes and load balancers."
	command.Flag("cloud-provider").Usage = "The cloud: one of " + strings.Join(providers.Names(), ", ") + "."
	command.Flag("cluster-cidr").Usage = "The pod range, or one of each IP family. Routes are deleted only inside it. Required while routes are on."

	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		// The library's --version would print that of Kubernetes.
		if asked := command.Flag("version").Value.String(); asked == "true" || asked == "raw" {
			_, err := fmt.Fprintln(command.OutOrStdout(), "ccm", version.String())
			return err
		}
		if w.routeController, err = values.OneOf(causewayRouteController, stockRouteController)(values.Trim(w.routeController)); err != nil {
			return fmt.Errorf("--route-controller: %w", err)
		}
		if w.driftPeriod <= 0 {
			return fmt.Errorf("--drift-check-period=%s: use a positive duration, such as 100s", w.driftPeriod)
		}
		w.routePeriodGiven = command.Flag("route-reconciliation-period").Changed
		// Before the library looks for a cluster, so that a mistake here is not hidden behind one there.
		if err := w.configure(standard); err != nil {
			return err
		}
		return run(command, args)
	}
	return command, nil
}
