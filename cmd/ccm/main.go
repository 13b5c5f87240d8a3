// Command ccm is the cloud-controller-manager.
package main

import (
	"os"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"
	"k8s.io/klog/v2"

	_ "github.com/causeway-ccm/causeway/pkg/providers/all"
)

func main() {
	command, err := newCommand()
	if err != nil {
		klog.Exit(err)
	}
	os.Exit(cli.Run(command))
}
