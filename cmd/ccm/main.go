// Command ccm is the cloud-controller-manager.
package main

import (
	"fmt"
	"os"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"

	_ "github.com/causeway-ccm/causeway/pkg/providers/all"
)

func main() {
	command, err := newCommand()
	if err == nil {
		err = cli.RunNoErrOutput(command)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "ccm:", err)
		os.Exit(1)
	}
}
