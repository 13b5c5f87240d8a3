package openstack

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	novaservers "github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/causeway-ccm/causeway/pkg/instances"
)

const (
	statusActive  = "ACTIVE"
	statusShutOff = "SHUTOFF"
	// serversPerRead is roughly how many servers Nova lists in the time that it takes to read one.
	serversPerRead = 50
	portsAge       = 4 * time.Minute
)

type servers struct {
	sessions *sessions
	neutron  *neutron
	cfg      *config
	flavors  *listing[flavors.Flavor]
}

func newServers(s *sessions, neutron *neutron, cfg *config) *servers {
	return &servers{sessions: s, neutron: neutron, cfg: cfg,
		flavors: newListing(s, func(s *session) pagination.Pager { return flavors.ListDetail(s.compute, nil) }, flavors.ExtractFlavors)}
}

var providerIDShape = regexp.MustCompile(`^(?:openstack://)?([^/:]*)/([0-9a-fA-F-]{32,36})$`)

func (s *servers) ServerID(providerID string) (string, error) {
	match := providerIDShape.FindStringSubmatch(providerID)
	if match == nil || match[1] != "" && match[1] != s.cfg.login.region {
		return "", instances.ErrNotOurs
	}
	return strings.ToLower(match[2]), nil
}

func (s *servers) Server(ctx context.Context, id string) (*instances.Server, error) {
	began := time.Now()
	session, err := s.sessions.get(ctx)
	if err != nil {
		return nil, err
	}
	found, err := novaservers.Get(ctx, session.compute, id).Extract()
	if err = classify(err); notFound(err) {
		return nil, instances.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	described, err := s.describeAll(ctx, []novaservers.Server{*found}, began)
	return first(described), err
}

func (s *servers) Servers(ctx context.Context, query instances.Query) (instances.Listing, error) {
	began := time.Now()
	session, err := s.sessions.get(ctx)
	if err != nil {
		return instances.Listing{}, err
	}
	var opts novaservers.ListOpts
	if query.Name != "" {
		opts.Name = "^" + regexp.QuoteMeta(query.Name) + "$"
	}
	if query.Stopped {
		opts.Status = statusShutOff
	}
	found, err := listAll(ctx, novaservers.List(session.compute, opts), novaservers.ExtractServers)
	if err != nil {
		return instances.Listing{}, err
	}
	// The filter is a regular expression in the database's dialect, which may ignore case.
	found = slices.DeleteFunc(found, func(server novaservers.Server) bool { return query.Name != "" && server.Name != query.Name })
	described, err := s.describeAll(ctx, found, began)
	return instances.Listing{Servers: described, Cost: 1 + len(found)/serversPerRead}, err
}

// describeAll joins servers with their ports, which are read again only if Nova disagrees with the last read.
func (s *servers) describeAll(ctx context.Context, found []novaservers.Server, began time.Time) ([]*instances.Server, error) {
	if len(found) == 0 {
		return nil, nil
	}
	var index portIndex
	for _, since := range []time.Time{began.Add(-portsAge), began} {
		all, err := s.neutron.ports.get(ctx, since)
		if err != nil {
			return nil, err
		}
		index = indexPorts(all)
		if !slices.ContainsFunc(found, func(server novaservers.Server) bool { return !portsAgree(&server, index.byDevice[server.ID]) }) {
			break
		}
	}
	described := make([]*instances.Server, len(found))
	for i := range found {
		var err error
		if described[i], err = s.describe(ctx, &found[i], index); err != nil {
			return nil, err
		}
	}
	return described, nil
}

func (s *servers) describe(ctx context.Context, server *novaservers.Server, index portIndex) (*instances.Server, error) {
	out := &instances.Server{
		ID: server.ID, Name: server.Name, ProviderID: "openstack:///" + server.ID,
		Region: s.cfg.login.region, Zone: labelValue(server.AvailabilityZone), Stopped: server.Status == statusShutOff,
	}
	if s.cfg.regional {
		out.ProviderID = "openstack://" + out.Region + "/" + server.ID
	}
	out.Type, _ = server.Flavor["original_name"].(string)
	if len(validation.IsValidLabelValue(out.Type)) > 0 {
		flavor, err := s.flavors.find(ctx, func(flavor *flavors.Flavor) bool { return flavor.Name == out.Type })
		if err != nil {
			return nil, err
		}
		out.Type = labelValue(cmp.Or(flavor, &flavors.Flavor{ID: out.Type}).ID)
	}
	return out, s.addAddresses(ctx, out, server, index)
}

var notInLabels = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

func labelValue(text string) string {
	text = strings.Trim(notInLabels.ReplaceAllString(text, "-"), "-_.")
	return strings.TrimRight(text[:min(len(text), validation.LabelValueMaxLength)], "-_.")
}
