// Command bench measures a cloud-controller-manager as a black box: time, API calls, writes and peak memory.
package main

import (
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/causeway-ccm/causeway/e2e/rig"
)

var (
	provider = flag.String("provider", "hcloud", "whose work to run")
	program  = flag.String("program", "bin/ccm", "the controller to measure")
	extra    = flag.String("flags", "", "more flags for the controller")
	only     = flag.String("only", "", "run only the work whose name matches this regular expression")
	idleFor  = flag.Duration("idle", 10*time.Minute, "how long idle calls are counted")
	patience = flag.Duration("patience", 5*time.Minute, "when to give up on a piece of work")
)

type work struct {
	name string
	run  func(*bench) string
}

func main() {
	flag.Parse()
	rig.Patience = *patience
	rig.Main(func(script *rig.Script) {
		suite, known := suites[*provider]
		if !known {
			script.Fatalf("-provider=%s is unknown", *provider)
		}
		selected, err := regexp.Compile(*only)
		rig.Must(script, err)
		path, err := filepath.Abs(*program)
		rig.Must(script, err)
		plane, err := rig.StartControlPlane()
		rig.Must(script, err)
		script.Cleanup(func() { rig.Must(script, plane.Stop()) })

		for _, w := range suite.work {
			if selected.MatchString(w.name) {
				script.Scope(func() {
					b := &bench{t: script, cluster: plane.Use(script), program: path, flags: append(suite.flags, strings.Fields(*extra)...)}
					fmt.Printf("%-40s %s; peak %.0f MiB\n", w.name, w.run(b), b.controller.PeakMemory())
				})
			}
		}
	})
}
