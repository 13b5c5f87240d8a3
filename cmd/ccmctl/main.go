// Command ccmctl shows what the controller would do, and checks a cluster.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/internal/version"
	_ "github.com/causeway-ccm/causeway/pkg/providers/all"
)

func main() {
	// The core logs for the controller's operator; here the output says it all.
	klog.SetLogger(logr.Discard())
	root := &cobra.Command{
		Use:   "ccmctl",
		Short: "Show what Causeway would do in a cluster",
		Long: "Show what Causeway would do in a cluster. Nothing is changed.\n\n" +
			"The provider's settings are those of the controller deployed in the cluster, be it Causeway,\n" +
			"hcloud-cloud-controller-manager or openstack-cloud-controller-manager.\n" +
			"With --cloud-provider they are taken from flags and the environment, as ccm takes them.",
		Version:      version.String(),
		SilenceUsage: true, SilenceErrors: true,
	}
	root.SetVersionTemplate("ccmctl {{.Version}}\n")
	root.AddCommand(routesCommand(), loadBalancersCommand(), doctorCommand())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "ccmctl:", err)
		os.Exit(1)
	}
}
