package routes

import (
	"net/netip"

	"k8s.io/apimachinery/pkg/types"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// Verdict says what happens to a route.
type Verdict string

// The verdicts.
const (
	Keep    Verdict = "keep"
	Create  Verdict = "create"
	Replace Verdict = "replace"
	Delete  Verdict = "delete"
	NotOurs Verdict = "not ours"
	// Blocked is a route that a Node needs and cannot have yet.
	Blocked Verdict = "blocked"
)

// Decision is the verdict on one route that exists or is needed.
type Decision struct {
	Route
	Verdict Verdict
	Reason  string
	// Node has the destination as a pod range. It may be empty.
	Node string
	// Replaces is the wrong gateway that a Replace removes.
	Replaces netip.Addr
	// Obstacle is why the route is Blocked, or why the cloud is expected to refuse it.
	Obstacle *cloudapi.Warning

	// routed is set on the route that carries a Node's range.
	routed bool
	// withheld is set on a route that only a safety rule keeps.
	withheld bool
}

// Finding is a warning about a Node or, if Node is empty, about the cluster.
type Finding struct {
	Node string
	*cloudapi.Warning
}

// Plan is all that one pass would do to the table.
type Plan struct {
	Table     *Table
	Decisions []Decision
	Findings  []Finding

	// limit is the table's size as last learnt, or 0.
	limit  int
	claims []claim
}

// claim is a Node's need for a route to one pod range.
type claim struct {
	node    string
	nodeUID types.UID
	Route
	state claimState
	// cause is why a claim is not routable.
	cause error
}

type claimState int

const (
	routable claimState = iota
	// serverGone is proven, so the route may go although the Node is there.
	serverGone
	// undecided keeps whatever route there is: the server could not be read, or has no usable address.
	undecided
	// foreign is not ours to route, and keeps whatever route there is.
	foreign
	// unsupported is a range of a family that the table cannot hold.
	unsupported
)

// Headroom returns how many more routes the table can take now, if its limit is known.
func (p *Plan) Headroom() (int, bool) {
	return max(0, p.limit-len(p.Table.Routes)), p.limit > 0
}

// Count returns the number of decisions with this verdict.
func (p *Plan) Count(verdict Verdict) int {
	count := 0
	for _, decision := range p.Decisions {
		if decision.Verdict == verdict {
			count++
		}
	}
	return count
}

// Empty reports whether the plan writes nothing.
func (p *Plan) Empty() bool { return p.Count(Create)+p.Count(Replace)+p.Count(Delete) == 0 }

// adds returns the route that the decision writes, if any.
func (d Decision) adds() (Route, bool) {
	return d.Route, d.Verdict == Create || d.Verdict == Replace
}

// removes returns the route that the decision deletes, if any.
func (d Decision) removes() (Route, bool) {
	if d.Verdict == Replace {
		return Route{d.Destination, d.Replaces}, true
	}
	return d.Route, d.Verdict == Delete
}
