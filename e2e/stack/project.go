// Package stack is the test fixture for OpenStack. It works through the API alone, so the
// same code runs on the simulator and on a real cloud, and it deletes only what it made.
package stack

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/causeway-ccm/causeway/e2e/sim"
	simulator "github.com/causeway-ccm/causeway/e2e/sim/openstack"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// Real reports whether to use the cloud that OS_CLOUD names. That variable alone is not enough, since a developer's shell may have it.
func Real() bool { return os.Getenv("CAUSEWAY_TEST_REAL_OPENSTACK") != "" }

// Object is a resource, as on the wire.
type Object = simulator.Object

// Project is a dual-stack network with a router, made for one test.
type Project struct {
	// Front logs the controllers' calls, and can make them fail.
	*sim.Front
	// Sim is nil on a real cloud.
	Sim                       *simulator.Cloud
	Compute, Network, Octavia API

	// Name is that of the network, the router and the cluster.
	Name                                                string
	NetworkID, SubnetID, SubnetV6ID, RouterID, PublicID string
	// Global is the section of cloud.conf that logs in.
	Global string

	t             providertest.T
	image, flavor string
	servers       []providertest.Server
}

var _ providertest.Fixture = (*Project)(nil)

// Start returns a project on the real cloud if [Real], and else on a simulator.
func Start(t providertest.T) *Project {
	if !Real() {
		return Simulated(t, simulator.Options{PendingTime: 50 * time.Millisecond, PageSize: 4})
	}
	auth, endpoints, tlsConfig, err := clouds.Parse()
	must(t, err)
	auth.AllowReauth = true
	client, err := config.NewProviderClient(context.Background(), auth, config.WithTLSConfig(tlsConfig))
	must(t, err)
	p := connect(t, client, endpoints)
	proxy := newProxy(client.HTTPClient.Transport, auth.IdentityEndpoint, p.Compute.Endpoint, p.Network.Endpoint, p.Octavia.Endpoint)
	p.Front = sim.NewFront(proxy, 0)
	auth.IdentityEndpoint = proxy.rewrite(p.Serve(t), auth.IdentityEndpoint)
	p.Global = globalSection(auth, endpoints)
	p.build()
	return p
}

// Simulated returns a project on a simulator of its own.
func Simulated(t providertest.T, opts simulator.Options) *Project {
	cloud := simulator.Start(t, opts)
	auth := gophercloud.AuthOptions{
		IdentityEndpoint: cloud.URL + "/identity/v3", Username: simulator.User, Password: simulator.Password, DomainName: "Default", TenantID: simulator.Project, AllowReauth: true,
	}
	client, err := config.NewProviderClient(context.Background(), auth)
	must(t, err)
	endpoints := gophercloud.EndpointOpts{Region: simulator.Region, Availability: gophercloud.AvailabilityPublic}
	client.EndpointLocator = func(opts gophercloud.EndpointOpts) (string, error) {
		return cloud.URL + map[string]string{"compute": "/compute/v2.1/", "network": "/network/", "load-balancer": "/octavia/", "image": "/image/"}[opts.Type], nil
	}
	p := connect(t, client, endpoints)
	p.Sim, p.Front = cloud, sim.NewFront(cloud, 0)
	auth.IdentityEndpoint = p.Serve(t) + "/identity/v3"
	p.Global = globalSection(auth, endpoints)
	p.build()
	return p
}

func must(t providertest.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func connect(t providertest.T, client *gophercloud.ProviderClient, endpoints gophercloud.EndpointOpts) *Project {
	api := func(open func(*gophercloud.ProviderClient, gophercloud.EndpointOpts) (*gophercloud.ServiceClient, error)) API {
		service, err := open(client, endpoints)
		must(t, err)
		return API{service, t}
	}
	p := &Project{t: t, Name: "causeway-test-" + rand.String(6), Compute: api(openstack.NewComputeV2), Network: api(openstack.NewNetworkV2), Octavia: api(openstack.NewLoadBalancerV2)}
	p.image, p.flavor = api(openstack.NewImageV2).List("images")[0].ID(), p.Compute.Get("flavors/detail").Children("flavors")[0].ID()
	return p
}

func globalSection(auth gophercloud.AuthOptions, endpoints gophercloud.EndpointOpts) string {
	section := "[Global]\n"
	scope := gophercloud.AuthScope{ProjectID: auth.TenantID}
	if auth.Scope != nil {
		scope = *auth.Scope
	}
	for _, pair := range [][2]string{
		{"auth-url", auth.IdentityEndpoint}, {"username", auth.Username}, {"user-id", auth.UserID}, {"password", auth.Password},
		{"user-domain-id", auth.DomainID}, {"user-domain-name", auth.DomainName},
		{"tenant-id", scope.ProjectID}, {"tenant-name", scope.ProjectName}, {"tenant-domain-id", scope.DomainID}, {"tenant-domain-name", scope.DomainName},
		{"application-credential-id", auth.ApplicationCredentialID}, {"application-credential-secret", auth.ApplicationCredentialSecret},
		{"region", endpoints.Region}, {"os-endpoint-type", string(endpoints.Availability)},
	} {
		if pair[1] != "" {
			section += fmt.Sprintf("%s=%q\n", pair[0], pair[1])
		}
	}
	return section
}

func (p *Project) build() {
	p.PublicID = p.Network.List("networks?router:external=true")[0].ID()
	p.NetworkID = p.Network.Create("networks", Object{"name": p.Name}).ID()
	p.t.Cleanup(func() { p.Network.Delete("networks/" + p.NetworkID) })
	p.RouterID = p.Network.Create("routers", Object{"name": p.Name, "external_gateway_info": Object{"network_id": p.PublicID}}).ID()
	p.t.Cleanup(func() { p.Network.Delete("routers/" + p.RouterID) })
	addSubnet := func(cidr string, version int) string {
		id := p.Network.Create("subnets", Object{"network_id": p.NetworkID, "cidr": cidr, "ip_version": version}).ID()
		p.Network.Put("routers/"+p.RouterID+"/add_router_interface", Object{"subnet_id": id})
		p.t.Cleanup(func() { p.Network.Put("routers/"+p.RouterID+"/remove_router_interface", Object{"subnet_id": id}) })
		return id
	}
	p.SubnetID, p.SubnetV6ID = addSubnet("10.0.0.0/24", 4), addSubnet("fd00:10::/64", 6)
	if p.Sim == nil {
		p.t.Cleanup(p.empty)
	}
}

// empty deletes what the test and its controllers left.
func (p *Project) empty() {
	p.Network.Put("routers/"+p.RouterID, Object{"router": Object{"routes": []any{}}})
	for _, lb := range p.Balancers() {
		p.DeleteBalancer(lb.ID())
	}
	p.deleteServers(p.servers)
	for _, kind := range []string{"floatingips", "security-groups"} {
		for _, made := range p.Described(kind) {
			p.Network.Delete(kind + "/" + made.ID())
		}
	}
}

// Access implements providertest.Fixture.
func (p *Project) Access() providertest.Access { return p.AccessWith("") }

// AccessWith adds lines to the section [LoadBalancer] of cloud.conf, which is its last.
func (p *Project) AccessWith(more string) providertest.Access {
	path := filepath.Join(p.t.TempDir(), "cloud.conf")
	content := fmt.Sprintf("%s[Route]\nrouter-id=%s\n[LoadBalancer]\nsubnet-id=%s\nfloating-network-id=%s\n%s\n", p.Global, p.RouterID, p.SubnetID, p.PublicID, more)
	must(p.t, os.WriteFile(path, []byte(content), 0o600))
	return providertest.Access{Provider: "openstack", ConfigFile: path, ClusterName: p.Name, Env: map[string]string{}}
}

func (p *Project) await(what string, done func() bool) {
	p.t.Helper()
	every := time.Second
	if p.Sim != nil {
		every = 20 * time.Millisecond
	}
	if wait.PollUntilContextTimeout(context.Background(), every, 10*time.Minute, true, func(context.Context) (bool, error) { return done(), nil }) != nil {
		p.t.Fatalf("gave up waiting for %s", what)
	}
}
