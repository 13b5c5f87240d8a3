package rig

import (
	"time"

	"github.com/causeway-ccm/causeway/e2e/sim"
	"github.com/causeway-ccm/causeway/e2e/sim/hetzner"
	"github.com/causeway-ccm/causeway/e2e/sim/openstack"
	"github.com/causeway-ccm/causeway/e2e/stack"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// Simulator is a cloud that can be made to fail.
type Simulator interface {
	providertest.Fixture
	Inject(sim.Fault) (lift func())
}

// Simulators start each provider's, with writes that take a moment and lock what they change.
var Simulators = map[string]func(T) Simulator{
	"hcloud": func(t T) Simulator {
		return hetzner.Start(t, hetzner.Options{ActionTime: 50 * time.Millisecond, Locks: true})
	},
	"openstack": func(t T) Simulator {
		return stack.Simulated(t, openstack.Options{PendingTime: 50 * time.Millisecond})
	},
}
