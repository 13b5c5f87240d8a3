package main

import (
	"time"

	"github.com/causeway-ccm/causeway/e2e/sim/hetzner"
	"github.com/causeway-ccm/causeway/e2e/stack"
)

type suite struct {
	// flags are those of the peer's chart.
	flags []string
	work  []work
}

var suites = map[string]suite{
	"hcloud": {
		flags: []string{
			"--allow-untagged-cloud", "--route-reconciliation-period=30s", "--allocate-node-cidrs=true",
			"--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true",
		},
		work: []work{
			{"one node at a time", func(b *bench) string { return b.onHetzner(true).oneByOne(10) }},
			{"50 nodes at once, network locks", func(b *bench) string { return b.onHetzner(true).burst(50) }},
			{"50 nodes at once, no locks", func(b *bench) string { return b.onHetzner(false).burst(50) }},
			{"10 two-port Services on 20 nodes", func(b *bench) string { return b.onHetzner(true).services(10, 20) }},
			{"recovery", func(b *bench) string { return b.onHetzner(true).recovery() }},
			{"idle, 60 nodes of which 3 are off", func(b *bench) string { return b.onHetzner(false).idle(60, 3, 1) }},
		},
	},
	"openstack": {
		work: []work{
			{"20 nodes at once", func(b *bench) string { return b.onOpenStack().burst(20) }},
			{"4 two-port Services on 5 nodes", func(b *bench) string { return b.onOpenStack().services(4, 5) }},
			{"idle, 21 nodes of which 1 is off", func(b *bench) string { return b.onOpenStack().idle(21, 1, 1) }},
		},
	},
}

func (b *bench) onOpenStack() *bench {
	project := stack.Start(b.t)
	b.cloud, b.front = project, project.Front
	return b
}

func (b *bench) onHetzner(locks bool) *bench {
	cloud := hetzner.Start(b.t, hetzner.Options{Latency: 30 * time.Millisecond, ActionTime: 300 * time.Millisecond, Locks: locks})
	b.cloud, b.front = cloud, cloud.Front
	return b
}
