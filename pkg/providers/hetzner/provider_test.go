package hetzner_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/e2e/sim"
	hetznersim "github.com/causeway-ccm/causeway/e2e/sim/hetzner"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
	"github.com/causeway-ccm/causeway/pkg/providers"
	_ "github.com/causeway-ccm/causeway/pkg/providers/hetzner"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

type env = map[string]string

func with(changes env) func(*providertest.Access) {
	return func(access *providertest.Access) { maps.Copy(access.Env, changes) }
}

func start(t *testing.T, opts hetznersim.Options, changes env) (*providertest.Subject, *hetznersim.Cloud) {
	t.Parallel()
	cloud := hetznersim.Start(t, opts)
	return providertest.NewSubject(t, cloud, with(changes)), cloud
}

func TestContract(t *testing.T) {
	for name, opts := range map[string]hetznersim.Options{
		"plain":                        {},
		"with locks and a bare create": {Locks: true, BareCreate: true, ActionTime: 50 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			providertest.Run(t, func(t providertest.T) providertest.Fixture { return hetznersim.Start(t, opts) })
		})
	}
}

func TestBadSettingsAreAllNamed(t *testing.T) {
	_, err := providers.New("hcloud", providertest.Access{Env: env{
		"HCLOUD_ENDPOINT": "localhost", "HCLOUD_INSTANCES_ADDRESS_FAMILY": "v6", "HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP": "maybe",
		"HCLOUD_LOAD_BALANCERS_LOCATION": "fsn1", "HCLOUD_LOAD_BALANCERS_NETWORK_ZONE": "eu-central", "HCLOUD_TOKEN": "se cret",
	}}.Settings())
	for _, want := range []string{"HCLOUD_TOKEN", "HCLOUD_ENDPOINT", `FAMILY="v6"`, "dualstack", `USE_PRIVATE_IP="maybe"`, "only one of"} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "cret") {
			t.Errorf("got %v, want %s and no token", err, want)
		}
	}
}

func TestSettingsTurnPartsOff(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, env{"HCLOUD_NETWORK_ROUTES_ENABLED": "False", "HCLOUD_LOAD_BALANCERS_ENABLED": " 0 ", "ROBOT_ENABLED": "true"})
	if s.Provider.Routes != nil || s.Provider.LoadBalancers != nil {
		t.Error("routes or load balancers are on")
	}
	s.Warned(s.Provider.Warnings, "SettingNotSupported", "ROBOT_ENABLED")
	if providertest.NewSubject(t, cloud, with(env{"HCLOUD_NETWORK": ""})).Provider.Routes != nil {
		t.Error("routes are on without a network")
	}
}

func TestServersAreDescribedAsByHCCM(t *testing.T) {
	cloud := hetznersim.Start(t, hetznersim.Options{})
	made := cloud.CreateServers("node")[0]
	cloud.EditServer(made, func(s *hetznersim.Server) {
		s.Location, s.IPv4, s.IPv6 = "hel1", netip.MustParseAddr("198.18.0.1"), netip.MustParsePrefix("2001:db8:1::/64")
	})
	const host, v4, v6, private = "Hostname node", "ExternalIP 198.18.0.1", "ExternalIP 2001:db8:1::1", "InternalIP 10.0.0.2"
	for _, c := range []struct {
		env       env
		zone      string
		addresses []string
	}{
		{nil, "hel1-dc2", []string{host, v4, private}},
		{env{"HCLOUD_INSTANCES_ADDRESS_FAMILY": "ipv6"}, "hel1-dc2", []string{host, v6, private}},
		{env{"HCLOUD_INSTANCES_ADDRESS_FAMILY": "DualStack"}, "hel1-dc2", []string{host, v4, v6, private}},
		{env{"HCLOUD_NETWORK": "", "HCLOUD_INSTANCES_ZONE_LABEL_ENABLED": "false"}, "", []string{host, v4}},
	} {
		s := providertest.NewSubject(t, cloud, with(c.env))
		server, err := s.Provider.Instances.Server(t.Context(), made.ID)
		s.Must(err)
		var addresses []string
		for _, address := range server.Addresses {
			addresses = append(addresses, fmt.Sprint(address.Type, " ", address.Address))
		}
		s.Equal(fmt.Sprint("with ", c.env), []any{server.Type, server.Region, server.Zone, server.Labels, addresses},
			[]any{"cx23", "hel1", c.zone, env{"instance.hetzner.cloud/provided-by": "cloud"}, c.addresses})
	}
}

func TestListingsArePaged(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	cloud.CreateServers(rig.Names("node", 120)...)
	listing, err := s.Provider.Instances.Servers(t.Context(), instances.Query{})
	s.Must(err)
	s.Equal("servers and cost", []int{len(listing.Servers), listing.Cost}, []int{120, 3})
}

func TestOnlyTheAPIsOwn404IsAMiss(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	made := cloud.CreateServers("node")[0]
	for _, fault := range []sim.Fault{{Status: http.StatusNotFound, Body: "<html>"}, {Status: http.StatusBadGateway}} {
		fault.Match, fault.Times = "/servers/", 1
		cloud.Inject(fault)
		if _, err := s.Provider.Instances.Server(t.Context(), made.ID); !errors.Is(err, cloudapi.ErrUnavailable) {
			t.Errorf("a bare %d gives %v, want ErrUnavailable", fault.Status, err)
		}
	}
}

func TestRouteWritesWidenOrFallBack(t *testing.T) {
	for _, locks := range []bool{false, true} {
		t.Run(fmt.Sprint("locks=", locks), func(t *testing.T) {
			s, cloud := start(t, hetznersim.Options{Locks: locks, ActionTime: 200 * time.Millisecond}, nil)
			s.Join(rig.Names("node", 20)...)
			s.SettleRoutes()
			s.Equal("routes", len(cloud.Routes()), 20)
			writes, polls := len(cloud.Calls().Writes()), len(cloud.Calls().Matching("GET /v1/actions"))
			if writes > 23 || polls > 30 || !locks && cloud.MostActionsAtOnce() < 2 {
				t.Errorf("20 routes took %d writes and %d polls, at most %d at once", writes, polls, cloud.MostActionsAtOnce())
			}
		})
	}
}

func TestAFullTableCostsFewCallsAndIsNotTriedAgain(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	for i := range 99 {
		cloud.AddRoute(providertest.Route(fmt.Sprintf("10.99.%d.0/24", i), cloud.SpareAddress()))
	}
	s.Join("a", "b", "c")
	reconciler := s.Routes()
	for range 3 {
		plan, err := reconciler.Plan(t.Context())
		s.Must(err)
		_ = reconciler.Apply(t.Context(), plan, func(routes.Route, error) {})
	}
	plan, err := reconciler.Plan(t.Context())
	s.Must(err)
	s.Equal("kept, blocked and to create", []int{plan.Count(routes.Keep), plan.Count(routes.Blocked), plan.Count(routes.Create)}, []int{1, 2, 0})
	if writes := len(cloud.Calls().Writes()); writes > 5 {
		t.Errorf("%d writes, want at most 5", writes)
	}
}

func TestBackgroundCallsLeaveAReserveAndOthersWaitForTheRefill(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	made := cloud.CreateServers("node")[0]
	cloud.SetBudget(3)
	for range 4 {
		_, err := s.Provider.Instances.Server(t.Context(), made.ID)
		s.Must(err)
	}
	for _, call := range cloud.Calls() {
		s.Equal(call.String(), call.Status, http.StatusOK)
	}
	before := len(cloud.Calls())
	if _, err := s.Provider.Instances.Server(cloudapi.Background(t.Context()), made.ID); !errors.Is(err, cloudapi.ErrYielded) || len(cloud.Calls()) > before {
		t.Errorf("a background read gives %v, want ErrYielded and no call", err)
	}
}

func TestTheTokenFileIsFollowedWithinOneProject(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	save := func(content string) { rig.Must(t, os.WriteFile(file, []byte(content), 0o600)) }
	save("\ufeff" + hetznersim.Token + "\r\n")
	s, cloud := start(t, hetznersim.Options{}, env{"HCLOUD_TOKEN": "", "HCLOUD_TOKEN_FILE": file})
	made := s.Join("node")[0]
	read := func() error { _, err := s.Provider.Instances.Server(t.Context(), made.ID); return err }
	s.Must(read())

	cloud.AddOtherProject("stranger")
	for i, bad := range []string{"stranger", "revoked", ""} {
		save(bad)
		rig.Await(t, "the refusal of "+bad, func() bool { s.Must(read()); return len(s.ClusterWarnings()) > i })
		s.Warned(s.ClusterWarnings()[i:], "CredentialsRejected", "HCLOUD_TOKEN_FILE")
	}

	cloud.AddToken("next")
	cloud.RevokeToken(hetznersim.Token)
	save("next\n")
	rig.Await(t, "the new token to be used", func() bool { return read() == nil })
}

func TestAnyAddressOfTheServerMayBeTheNodeIP(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	cloud.EditServer(s.Join("node")[0], func(server *hetznersim.Server) {
		server.Aliases, server.Floating = []netip.Addr{netip.MustParseAddr("10.0.9.9")}, netip.MustParseAddr("198.19.0.1")
		server.IPv6 = netip.MustParsePrefix("2001:db8:1::/64")
	})
	node := s.Nodes()[0]
	for ip, want := range map[string]v1.NodeAddressType{
		"10.0.9.9": v1.NodeInternalIP, "198.19.0.1": v1.NodeExternalIP, "2001:db8:1::77": v1.NodeExternalIP, "10.0.9.10": "", "2001:db8:2::1": "",
	} {
		node.Annotations = env{"alpha.kubernetes.io/provided-node-ip": ip}
		metadata, err := instances.New(s.Servers, nil).InstanceMetadata(t.Context(), node)
		s.Must(err)
		var got v1.NodeAddressType
		for _, address := range metadata.NodeAddresses {
			if address.Address == ip {
				got = address.Type
			}
		}
		s.Equal("the type of "+ip, got, want)
	}
}

func TestANewClusterWithAnotherProjectsTokenDeletesNoRouteThere(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, env{"HCLOUD_TOKEN": "staging"})
	theirs := cloud.AddOtherProject("staging", providertest.Route("10.244.7.0/24", cloud.SpareAddress()))
	cloud.CreateServers("a")
	s.SetNodes(rig.NewNode("a", "10.244.0.0/24"))
	s.SettleRoutes()
	left, _ := theirs()
	s.Equal("the other project's routes", left, 1)
}

// A server that is being deleted leaves the network first.
func TestARouteGoesWithAServerThatWasLastSeenDetached(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	leaving := s.Join("stays", "leaving")[1]
	s.SettleRoutes()
	cloud.EditServer(leaving, func(server *hetznersim.Server) { server.Private = netip.Addr{} })
	s.SettleRoutes()
	s.Equal("routes while the server exists", len(cloud.Routes()), 2)
	cloud.DeleteServer(leaving)
	s.SettleRoutes()
	s.Equal("routes", len(cloud.Routes()), 1)
}
