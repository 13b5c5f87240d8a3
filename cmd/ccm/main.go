// Command ccm is the cloud-controller-manager.
package main

import (
	"fmt"
	"os"
	"path"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"

	_ "github.com/causeway-ccm/causeway/pkg/providers/all"
)

func main() {
	command, err := newCommand()
	if err == nil {
		command.SetArgs(withoutProgramPath(os.Args[1:]))
		err = cli.RunNoErrOutput(command)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "ccm:", err)
		os.Exit(1)
	}
}

// withoutProgramPath lets the image stand in for OCCM's. That one has no entrypoint,
// so its manifests pass the program's path as the first argument.
func withoutProgramPath(args []string) []string {
	if len(args) > 0 && path.Base(args[0]) == "openstack-cloud-controller-manager" {
		return args[1:]
	}
	return args
}
