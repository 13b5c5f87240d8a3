package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	novaservers "github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/internal/metrics"
	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/internal/version"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/providers"
)

const (
	fileCheckGap = time.Second
	// loginRetryGap is long because Keystone can lock an account after failed logins.
	loginRetryGap = 30 * time.Second
	// embedFlavors is the first Nova microversion (Pike) that names a server's flavor, which saves a call.
	embedFlavors = "2.47"
	parallelism  = 8
)

// session is one login, and the services that it found.
type session struct {
	login            login
	project          string
	compute, network *gophercloud.ServiceClient
	// octavia is nil if the catalog has none.
	octavia *gophercloud.ServiceClient
}

// sessions logs in when first needed, and again when the credentials change on disk.
type sessions struct {
	settings providers.Settings
	started  *config
	serverID func(providerID string) (string, error)

	current shared.Read[*session]
	// These are used only within current's fetch, which runs one at a time.
	refused   login
	refusal   error
	refusedAt time.Time
}

func (s *sessions) get(ctx context.Context) (*session, error) {
	return s.current.Get(ctx, time.Now().Add(-fileCheckGap), s.refresh)
}

func (s *sessions) refresh(ctx context.Context) (*session, error) {
	current, _ := s.current.Latest()
	cfg, err := readConfig(s.settings)
	if err == nil {
		s.noteOtherChanges(cfg)
		if current != nil && current.login == cfg.login {
			return current, nil
		}
		var next *session
		if next, err = s.try(ctx, cfg.login, current); err == nil {
			klog.InfoS("Logged in to Keystone", "project", next.project)
			return next, nil
		}
	}
	if current == nil {
		return nil, err
	}
	if refusesLogin(err) || !errors.Is(err, cloudapi.ErrUnavailable) {
		s.settings.Warn(cloudapi.Warnf("CredentialsRejected", "%s changed, but the previous credentials stay in use: %v", s.started.source, err))
	}
	return current, nil
}

func (s *sessions) noteOtherChanges(cfg *config) {
	now, before := cfg.file, s.started.file
	now.Global, before.Global = globalSection{}, globalSection{}
	if !reflect.DeepEqual(now, before) {
		s.settings.Warn(cloudapi.Warnf("SettingIgnored", "%s changed outside [Global]. Only credentials are reloaded: restart the controller to apply the rest.", cfg.source))
	}
}

// try logs in. New credentials must be for the same cluster: in another project every server would look deleted.
func (s *sessions) try(ctx context.Context, candidate login, current *session) (*session, error) {
	if candidate == s.refused && time.Since(s.refusedAt) < loginRetryGap {
		return nil, s.refusal
	}
	if candidate.region != s.started.login.region {
		return nil, errors.New("the region cannot change without a restart")
	}
	next, err := s.logIn(ctx, candidate)
	if err == nil && current != nil && next.project != current.project && !s.hasAServerOfTheCluster(ctx, next) {
		err = fmt.Errorf("the new ones are for project %s, which has none of this cluster's servers", next.project)
	}
	if err != nil && (refusesLogin(err) || !errors.Is(err, cloudapi.ErrUnavailable)) {
		s.refused, s.refusal, s.refusedAt = candidate, err, time.Now()
	}
	return next, err
}

func (s *sessions) hasAServerOfTheCluster(ctx context.Context, candidate *session) bool {
	servers, _ := listAll(ctx, novaservers.ListSimple(candidate.compute, nil), novaservers.ExtractServers) // A failure shows none.
	return slices.ContainsFunc(s.settings.Nodes(), func(node *v1.Node) bool {
		id, _ := s.serverID(node.Spec.ProviderID)
		return slices.ContainsFunc(servers, func(server novaservers.Server) bool { return server.ID == id })
	})
}

func (s *sessions) logIn(ctx context.Context, l login) (*session, error) {
	client, err := openstack.NewClient(l.AuthURL)
	if err != nil {
		return nil, fmt.Errorf("auth-url: %w", err)
	}
	pool := http.DefaultTransport.(*http.Transport).Clone()
	pool.MaxIdleConnsPerHost = parallelism
	if pool.TLSClientConfig, err = l.tlsConfig(); err != nil {
		return nil, err
	}
	client.HTTPClient = http.Client{Transport: metrics.CountRequests(pool), Timeout: time.Duration(s.started.Metadata.RequestTimeout)}
	client.UserAgent.Prepend(append(slices.Clone(s.settings.UserAgent), "causeway/"+version.String())...)
	client.RetryBackoffFunc, client.MaxBackoffRetries = waitOutRateLimit, 3
	if err := openstack.AuthenticateV3(ctx, client, new(l.authOptions()), gophercloud.EndpointOpts{}); err != nil {
		return nil, cloudapi.Unavailable(fmt.Errorf("logging in: %w", err))
	}
	token := client.GetAuthResult().(interface {
		ExtractProject() (*tokens.Project, error)
		ExtractServiceCatalog() (*tokens.ServiceCatalog, error)
	})
	project, projectErr := token.ExtractProject()
	catalog, catalogErr := token.ExtractServiceCatalog()
	if err := errors.Join(projectErr, catalogErr); err != nil || project == nil {
		return nil, errors.Join(err, errors.New("the login is for no project: set tenant-id or tenant-name"))
	}
	next := &session{
		login: l, project: project.ID,
		compute: serviceClient(client, catalog, l, "compute", ""),
		network: serviceClient(client, catalog, l, "network", "v2.0/"),
		octavia: serviceClient(client, catalog, l, "load-balancer", "v2.0/"),
	}
	if next.compute == nil || next.network == nil {
		return nil, fmt.Errorf("the catalog has no compute or no network service for %s: check region and os-endpoint-type", l.where())
	}
	next.compute.Microversion = embedFlavors
	return next, nil
}

// serviceClient takes an endpoint straight from the catalog. The SDK's constructors
// would first call each service, so one that is down would keep the others from use.
func serviceClient(provider *gophercloud.ProviderClient, catalog *tokens.ServiceCatalog, l login, kind, versionPath string) *gophercloud.ServiceClient {
	for _, entry := range catalog.Entries {
		for _, endpoint := range entry.Endpoints {
			if entry.Type == kind && endpoint.Interface == l.endpointType && slices.Contains([]string{"", endpoint.Region, endpoint.RegionID}, l.region) {
				url := gophercloud.NormalizeURL(endpoint.URL)
				if versionPath != "" {
					url = strings.TrimSuffix(strings.TrimSuffix(url, versionPath), "v2/")
				}
				return &gophercloud.ServiceClient{ProviderClient: provider, Type: kind, Endpoint: url, ResourceBase: url + versionPath}
			}
		}
	}
	return nil
}

// waitOutRateLimit follows a 429's Retry-After. A check that nobody waits for gives way instead.
func waitOutRateLimit(ctx context.Context, refusal *gophercloud.ErrUnexpectedResponseCode, _ error, _ uint) error {
	if cloudapi.IsBackground(ctx) {
		return cloudapi.ErrYielded
	}
	after, _ := strconv.Atoi(refusal.ResponseHeader.Get("Retry-After"))
	return shared.Sleep(ctx, min(time.Duration(max(after, 1))*time.Second, time.Minute))
}
