// Package routes keeps one cloud route for each pod range of each Node, and
// deletes routes only inside the cluster's ranges.
package routes

import (
	"context"
	"fmt"
	"net/netip"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Cloud is one route table. The core decides every change; the provider only carries it out.
//
// Writes must be idempotent, and must leave alone whatever else is in the table.
// A failure worth retrying wraps cloudapi.ErrUnavailable. The core reads the
// table again before any retry.
type Cloud interface {
	// Table reads the table afresh.
	Table(ctx context.Context) (*Table, error)
	// Add creates the routes, in as few calls as the cloud allows.
	// A route that does not fit fails with a [*TableFullError].
	Add(ctx context.Context, routes []Route, done Report)
	// Remove deletes the routes. Their gateways may belong to no server any more.
	Remove(ctx context.Context, routes []Route, done Report)
}

// Report takes the outcome of one write as soon as it is known. A provider calls
// it once for each route before it returns, from any goroutine.
type Report func(Route, error)

// Route sends a range to a gateway. No cloud gives routes an owner's mark.
type Route struct {
	Destination netip.Prefix
	Gateway     netip.Addr
}

func (r Route) String() string { return fmt.Sprintf("%s via %s", r.Destination, r.Gateway) }

// Table is a route table and the rules that it lives by.
type Table struct {
	// Name is how messages refer to it, such as `network "prod"`.
	Name   string
	Routes []Route
	// Incomplete has the Routes that lack something which [Cloud.Add] would supply.
	Incomplete sets.Set[Route]
	// Attached has the IDs of the servers that can be gateways. It is a hint for
	// when to read a server again, and never proof that one is gone.
	Attached sets.Set[string]
	// Subnets hold the possible gateways. If it is empty, any address may be one.
	Subnets []netip.Prefix
	// Range, if valid, is the only space that servers send to this table by default.
	Range netip.Prefix
	// Limit is the documented number of routes that fit, or 0 if it is unknown.
	Limit int
	// IPv6 says that the table can hold IPv6 routes.
	IPv6 bool
	// Disjoint says that a destination may overlap no subnet and no other destination, a default route aside.
	Disjoint bool
}

// TableFullError is the cloud's refusal of a route for lack of room.
type TableFullError struct {
	// Limit is the table's size, or 0 if the cloud did not say.
	Limit int
	Err   error
}

func (e *TableFullError) Error() string { return "the route table is full: " + e.Err.Error() }
func (e *TableFullError) Unwrap() error { return e.Err }
