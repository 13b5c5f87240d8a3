package openstack

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"gopkg.in/gcfg.v1"
	"gopkg.in/warnings.v0"

	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/providers"
)

// file is cloud.conf. Its tags are the only list of the sections and keys.
type file struct {
	Global            globalSection
	LoadBalancer      balancerSection
	LoadBalancerClass map[string]*placement
	Networking        struct {
		IPv6Disabled     bool     `gcfg:"ipv6-support-disabled"`
		PublicNetworks   []string `gcfg:"public-network-name"`
		InternalNetworks []string `gcfg:"internal-network-name"`
		SortOrder        string   `gcfg:"address-sort-order"`
	}
	Route struct {
		RouterID string `gcfg:"router-id"`
	}
	Metadata struct {
		// SearchOrder has no effect: the metadata service is never called.
		SearchOrder    string  `gcfg:"search-order"`
		RequestTimeout seconds `gcfg:"request-timeout"`
	}
}

type globalSection struct {
	identity
	Region       string `gcfg:"region"`
	EndpointType string `gcfg:"os-endpoint-type"`
	CAFile       string `gcfg:"ca-file"`
	CAContents   string `gcfg:"CAFileContents"`
	CertFile     string `gcfg:"cert-file"`
	KeyFile      string `gcfg:"key-file"`
	TLSInsecure  string `gcfg:"tls-insecure"`
	UseClouds    bool   `gcfg:"use-clouds"`
	CloudsFile   string `gcfg:"clouds-file"`
	Cloud        string `gcfg:"cloud"`
}

// placement says where a load balancer's addresses come from, for the cluster or for a class.
type placement struct {
	SubnetID           string `gcfg:"subnet-id"`
	NetworkID          string `gcfg:"network-id"`
	MemberSubnetID     string `gcfg:"member-subnet-id"`
	FloatingNetworkID  string `gcfg:"floating-network-id"`
	FloatingSubnetID   string `gcfg:"floating-subnet-id"`
	FloatingSubnet     string `gcfg:"floating-subnet"`
	FloatingSubnetTags string `gcfg:"floating-subnet-tags"`
}

type balancerSection struct {
	placement
	Enabled               bool    `gcfg:"enabled"`
	Version               string  `gcfg:"lb-version"`
	Provider              string  `gcfg:"lb-provider"`
	Method                string  `gcfg:"lb-method"`
	Internal              bool    `gcfg:"internal-lb"`
	CreateMonitor         *bool   `gcfg:"create-monitor"`
	MonitorDelay          seconds `gcfg:"monitor-delay"`
	MonitorTimeout        seconds `gcfg:"monitor-timeout"`
	MonitorRetries        int     `gcfg:"monitor-max-retries"`
	MonitorRetriesDown    int     `gcfg:"monitor-max-retries-down"`
	ManageSecurityGroups  bool    `gcfg:"manage-security-groups"`
	NodeSelector          string  `gcfg:"node-selector"`
	CascadeDelete         bool    `gcfg:"cascade-delete"`
	FlavorID              string  `gcfg:"flavor-id"`
	AvailabilityZone      string  `gcfg:"availability-zone"`
	IngressHostname       bool    `gcfg:"enable-ingress-hostname"`
	IngressHostnameSuffix string  `gcfg:"ingress-hostname-suffix"`
	TLSContainerRef       string  `gcfg:"default-tls-container-ref"`
	// ContainerStore has no effect: Octavia itself checks the reference.
	ContainerStore string `gcfg:"container-store"`
	MaxShared      int    `gcfg:"max-shared-lb"`
	Serial         bool   `gcfg:"provider-requires-serial-api-calls"`
}

type seconds time.Duration

func (s *seconds) UnmarshalText(text []byte) error {
	duration, err := values.Seconds(values.Trim(string(text)))
	*s = seconds(duration)
	return err
}

type config struct {
	file
	// source names the file in messages.
	source    string
	login     login
	regional  bool
	sortOrder []netip.Prefix
	warnings  []*cloudapi.Warning
}

func readConfig(settings providers.Settings) (*config, error) {
	env := values.From(settings.LookupEnv)
	cfg := &config{source: "clouds.yaml", regional: values.Get(env, "OS_CCM_REGIONAL", values.Bool, false)}
	cfg.Metadata.RequestTimeout = seconds(time.Minute)
	cfg.LoadBalancer = balancerSection{
		Enabled: true, Version: "v2", Provider: "amphora", CascadeDelete: true, IngressHostnameSuffix: "nip.io", MaxShared: 2,
		MonitorDelay: seconds(5 * time.Second), MonitorTimeout: seconds(3 * time.Second), MonitorRetries: 1, MonitorRetriesDown: 3,
	}
	if cfg.Global.UseClouds = settings.ConfigFile == ""; !cfg.Global.UseClouds {
		cfg.source = settings.ConfigFile
		content, err := settings.ReadFile(settings.ConfigFile)
		if err != nil {
			return nil, fmt.Errorf("--cloud-config: %w", err)
		}
		if err := cfg.parse(string(content)); err != nil {
			return nil, fmt.Errorf("%s: %w", cfg.source, err)
		}
	}
	if err := errors.Join(cfg.readLogin(settings, env), cfg.validate(), env.Err()); err != nil {
		return nil, fmt.Errorf("%s: %w", cfg.source, err)
	}
	if steps := env.Text("OCCM_WAIT_LB_ACTIVE_STEPS", ""); steps != "" {
		cfg.ignore("OCCM_WAIT_LB_ACTIVE_STEPS=%s has no effect: a pending load balancer is waited for until it settles. Unset it.", steps)
	}
	return cfg, nil
}

func (cfg *config) ignore(format string, args ...any) {
	warning := cloudapi.Warnf("SettingIgnored", format, args...)
	if !slices.ContainsFunc(cfg.warnings, func(said *cloudapi.Warning) bool { return *said == *warning }) {
		cfg.warnings = append(cfg.warnings, warning)
	}
}

func (cfg *config) validate() error {
	lb := &cfg.LoadBalancer
	lb.Provider = strings.ToLower(cmp.Or(lb.Provider, "amphora"))
	section := values.FromMap(map[string]string{"lb-version": lb.Version, "lb-method": lb.Method, "node-selector": lb.NodeSelector})
	values.Get(section, "lb-version", values.OneOf("v2"), "")
	values.Get(section, "node-selector", parseSelector, nil)
	lb.Method = values.Get(section, "lb-method", methods, "")
	for text := range strings.SplitSeq(cfg.Networking.SortOrder, ",") {
		if text = values.Trim(text); text == "" {
			continue
		}
		if prefix, err := values.Prefix(text); err != nil {
			cfg.ignore("%q in address-sort-order is skipped: %v.", text, err)
		} else {
			cfg.sortOrder = append(cfg.sortOrder, prefix)
		}
	}
	return section.Err()
}

// unknownName matches gcfg's note on a name that it has no field for. It has no exported type.
var unknownName = regexp.MustCompile(`section "([^"]*)"(?:, subsection "[^"]*")?(?:, variable "([^"]*)")?`)

// parse only warns of unknown names, because one file often serves the volume driver too.
func (cfg *config) parse(content string) error {
	err := gcfg.ReadStringInto(&cfg.file, strings.TrimPrefix(content, "\ufeff"))
	if fatal := gcfg.FatalOnly(err); fatal != nil {
		return fatal
	}
	sections := map[string]reflect.Type{}
	for field := range reflect.TypeFor[file]().Fields() {
		sections[field.Name] = field.Type
	}
	sections["LoadBalancerClass"] = reflect.TypeFor[placement]()
	names := slices.Sorted(maps.Keys(sections))
	for _, note := range warnings.WarningsOnly(err) {
		match := unknownName.FindStringSubmatch(note.Error())
		if match == nil {
			return note
		}
		if section, err := values.OneOf(names...)(match[1]); err != nil {
			cfg.ignore("Section [%s] of %s is unknown and has no effect.%s", match[1], cfg.source, values.Suggest(match[1], names))
		} else if match[2] != "" {
			cfg.ignore("Key %s under [%s] in %s is unknown and has no effect.%s", match[2], section, cfg.source, suggestKey(match[2], sections[section]))
		}
	}
	return nil
}

func suggestKey(key string, section reflect.Type) string {
	var keys []string
	for _, field := range reflect.VisibleFields(section) {
		if name := field.Tag.Get("gcfg"); name != "" {
			keys = append(keys, name)
		}
	}
	// Everywhere else in OpenStack a tenant is called a project.
	return values.Suggest(strings.Replace(strings.ToLower(key), "project", "tenant", 1), keys)
}
