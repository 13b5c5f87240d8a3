// Package providertest is the contract that every provider must meet, and the
// handle on a cloud, real or simulated, that its tests need.
package providertest

import (
	"cmp"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/causeway-ccm/causeway/pkg/routes"
)

// T is the part of testing.T that a fixture needs, so that the demo and the benchmark can use one too.
type T interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// Fixture is an empty project with one private network, seen and changed as its
// owner would. Its methods fail the test instead of returning errors.
type Fixture interface {
	// Access says how a controller reaches the project, with routes and load balancers on.
	Access() Access

	// CreateServers returns running servers that are attached to the network.
	CreateServers(names ...string) []Server
	StopServer(Server)
	DeleteServer(Server)

	// Routes returns the table, sorted.
	Routes() []routes.Route
	AddRoute(routes.Route)
	DeleteRoute(routes.Route)
	// SpareAddress returns an address that may be a gateway, and is no server's.
	SpareAddress() netip.Addr

	LoadBalancers() []LoadBalancer
	// Damage deletes one listener of the load balancer and one target.
	Damage(LoadBalancer)
	// Leftovers names all that a controller has made for Services.
	Leftovers() []string

	// Calls returns the calls that controllers have made.
	Calls() Calls
}

// Access is a controller's settings.
type Access struct {
	Provider   string
	Env        map[string]string
	ConfigFile string
	// ClusterName is empty for the default.
	ClusterName string
}

// Server is a machine of a Fixture.
type Server struct {
	ID, Name, ProviderID string
	// Address is its IPv4 address in the network.
	Address netip.Addr
}

// LoadBalancer is what a client would notice of one.
type LoadBalancer struct {
	ID string
	// Address is its public IPv4 address.
	Address string
	// Ports maps the port of each listener to the node port behind it.
	Ports map[int32]int32
	// Targets has the sorted names of the servers that every listener sends to.
	Targets []string
}

// Call is one request to the cloud.
type Call struct {
	Method, URL string
	Status      int
}

func (c Call) String() string { return c.Method + " " + c.URL }

// Calls is a call log.
type Calls []Call

// Writes returns the calls that may change something. Logging in does not.
func (c Calls) Writes() Calls {
	return slices.DeleteFunc(slices.Clone(c), func(call Call) bool {
		return call.Method == http.MethodGet || strings.Contains(call.URL, "/auth/tokens")
	})
}

// Matching returns the calls whose "METHOD /path?query" matches a regular expression.
func (c Calls) Matching(pattern string) Calls {
	matcher := regexp.MustCompile(pattern)
	return slices.DeleteFunc(slices.Clone(c), func(call Call) bool { return !matcher.MatchString(call.String()) })
}

// Route builds a route from a destination in CIDR notation.
func Route(destination string, gateway netip.Addr) routes.Route {
	return routes.Route{Destination: netip.MustParsePrefix(destination), Gateway: gateway}
}

// Sorted returns routes in the order of [Fixture.Routes].
func Sorted(table ...routes.Route) []routes.Route {
	return slices.SortedFunc(slices.Values(table), func(a, b routes.Route) int {
		return cmp.Or(a.Destination.Compare(b.Destination), a.Gateway.Compare(b.Gateway))
	})
}
