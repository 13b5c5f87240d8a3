// Package loadbalancers holds what is the same about load balancers on every
// cloud: what a Service asks for, who owns what, the order of changes, retries,
// drift and status. Each provider diffs its own resources into steps.
package loadbalancers

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// Cloud plans the changes to one cloud's load balancers. Planning never writes.
//
// The core applies a plan, plans again from a fresh read, and stops when no step
// is left. So a plan may leave out what depends on its own steps, and a step is
// never retried without a new plan. A failure worth retrying wraps
// [cloudapi.ErrUnavailable]; a [*cloudapi.Warning] refuses the Service.
type Cloud interface {
	// Name is the name or ID by which the Service asks for its load balancer.
	// Services with the same one are never reconciled at the same time.
	Name(service *v1.Service) string
	// Plan compares the intent with the cloud as it was at or after since.
	// Reads should be shared between Services.
	Plan(ctx context.Context, intent *Intent, since time.Time) (*Plan, error)
	// PlanRemoval finds all that was made for the Service. It must not depend on
	// annotations being valid, or on the load balancer itself still existing.
	PlanRemoval(ctx context.Context, intent *Intent, since time.Time) (*Plan, error)
	// List returns the project's load balancers.
	List(ctx context.Context, since time.Time) ([]*Balancer, error)
}

// Balancer is a load balancer as far as all clouds agree.
type Balancer struct {
	ID, Name string
	Mark     Mark
	// ForService says that a controller, ours or the peer, made or took it for a Service.
	ForService bool
	Addresses  []string
	// Ports are its listeners, such as "80/TCP".
	Ports []string
	// Targets are server IDs or addresses. [Cloud.List] needs them only for one that is ForService and has no cluster's mark.
	Targets []string
}

// Phase orders steps, so that nothing goes before its replacement is there.
// A phase starts only if all steps before it succeeded.
type Phase int

// The phases, in order.
const (
	// Prepare steps run one after another: claim, create, attach, make room.
	Prepare Phase = iota
	// Add steps run side by side.
	Add
	// Roll steps run one after another, each taking out a part and putting it back.
	Roll
	// Remove steps run side by side.
	Remove
	// Finish steps run one after another: shrink, close, delete.
	Finish
)

// Step is one change to the cloud.
type Step struct {
	Phase       Phase
	Description string
	// DropsTargets marks a step that the core withholds if the plan has NoTargets.
	DropsTargets bool
	// Apply returns when the change has taken effect.
	Apply func(ctx context.Context) error
}

// Plan is what remains to be done for one Service.
type Plan struct {
	// Balancer is nil if the Service has none.
	Balancer *Balancer
	Steps    []Step
	Warnings []*cloudapi.Warning
	// NoTargets says that no Node qualifies as a target.
	NoTargets bool
	// WrittenAt may be set by a step that only waited after its last write. The next
	// plan then accepts reads made since, such as the poll that ended the wait.
	WrittenAt time.Time
	// Status is what the Service should show once no step is left.
	Status v1.LoadBalancerStatus
	// Annotations are then written to the Service; an empty value removes one.
	Annotations map[string]string
}

// Do appends a step.
func (p *Plan) Do(phase Phase, description string, apply func(ctx context.Context) error) {
	p.Steps = append(p.Steps, Step{Phase: phase, Description: description, Apply: apply})
}

// Warnf appends a warning.
func (p *Plan) Warnf(reason, format string, args ...any) {
	p.Warnings = append(p.Warnings, cloudapi.Warnf(reason, format, args...))
}
