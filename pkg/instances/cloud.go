// Package instances matches Nodes to servers, and decides when a server is
// proven to be gone. It implements cloudprovider.InstancesV2.
package instances

import (
	"context"
	"errors"
	"net/netip"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

var (
	// ErrNotFound says that a read found no such server. It is no proof: see [Directory.ConfirmGone].
	ErrNotFound = errors.New("no such server")
	// ErrNotOurs says that a Node belongs to another cloud or region, or never asked for a cloud provider.
	ErrNotOurs = errors.New("not a Node of this cloud")
	// ErrBlind says that the credentials may be those of another project.
	ErrBlind = errors.New("the credentials see none of this cluster's servers")
)

// Cloud is what the core needs to know about servers. The provider caches
// nothing that would hide a deletion: the core shares and paces the reads.
// A failure worth retrying wraps [cloudapi.ErrUnavailable].
type Cloud interface {
	// ServerID extracts the server's ID from a provider ID, without a call.
	// It returns [ErrNotOurs] for anything but a server of this cloud and region.
	ServerID(providerID string) (string, error)
	// Server reads one server. It returns [ErrNotFound] only if the API itself
	// says so, never for a 404 from a proxy or a wrong endpoint.
	Server(ctx context.Context, id string) (*Server, error)
	// Servers lists servers. The list may miss some.
	Servers(ctx context.Context, query Query) (Listing, error)
}

// Query narrows a listing. The zero value lists the whole project.
type Query struct {
	// Name is matched exactly.
	Name string
	// Stopped asks for the servers that are shut down.
	Stopped bool
}

// Listing is the answer to a Query.
type Listing struct {
	Servers []*Server
	// Cost is how many reads by ID would have been as expensive.
	Cost int
}

// Server is one machine. It is never changed once returned.
type Server struct {
	ID, Name, ProviderID string
	Type, Region, Zone   string
	Stopped              bool
	// Labels are put on the Node, beside the well-known ones.
	Labels map[string]string
	// Addresses are reported for the Node, in this order.
	Addresses []v1.NodeAddress
	// Owned has every address of the server: any of them is a valid --node-ip.
	Owned []Range
	// Private and Public have the addresses at which routes and load balancers can reach it.
	Private, Public []netip.Addr
	// Warnings are recorded on the Node.
	Warnings []*cloudapi.Warning
}

// Range is one address of a server, or a block that is routed to it.
type Range struct {
	Prefix netip.Prefix
	Type   v1.NodeAddressType
}
