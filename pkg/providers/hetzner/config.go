package hetzner

import (
	"errors"
	"net/url"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/providers"
)

const (
	envToken     = "HCLOUD_TOKEN"
	envTokenFile = "HCLOUD_TOKEN_FILE"
	envNetwork   = "HCLOUD_NETWORK"

	familyIPv4      = "ipv4"
	familyIPv6      = "ipv6"
	familyDualStack = "dualstack"
)

type config struct {
	token, tokenFile string
	endpoint         string
	debug            bool
	metricsAddress   string

	network       string
	routes        bool
	checkAttached bool

	addressFamily string
	zoneLabel     bool

	loadBalancers    bool
	balancerDefaults options

	warnings []*cloudapi.Warning
}

func readConfig(settings providers.Settings) (*config, error) {
	env := values.From(settings.LookupEnv)
	cfg := &config{
		endpoint:         values.Get(env, "HCLOUD_ENDPOINT", parseEndpoint, hcloud.Endpoint),
		debug:            values.Get(env, "HCLOUD_DEBUG", values.Bool, false),
		network:          env.Text(envNetwork, ""),
		checkAttached:    !values.Get(env, "HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK", values.Bool, false),
		addressFamily:    values.Get(env, "HCLOUD_INSTANCES_ADDRESS_FAMILY", values.OneOf(familyIPv4, familyIPv6, familyDualStack), familyIPv4),
		zoneLabel:        values.Get(env, "HCLOUD_INSTANCES_ZONE_LABEL_ENABLED", values.Bool, true),
		loadBalancers:    values.Get(env, "HCLOUD_LOAD_BALANCERS_ENABLED", values.Bool, true),
		balancerDefaults: readDefaults(env),
	}
	cfg.routes = cfg.network != "" && values.Get(env, "HCLOUD_NETWORK_ROUTES_ENABLED", values.Bool, true)
	if values.Get(env, "HCLOUD_METRICS_ENABLED", values.Bool, true) {
		cfg.metricsAddress = values.Get(env, "HCLOUD_METRICS_ADDRESS", values.Text, ":8233")
	}
	cfg.readToken(env, settings.ReadFile)

	if values.Get(env, "ROBOT_ENABLED", values.Bool, false) {
		cfg.warnings = append(cfg.warnings, cloudapi.Warnf("SettingNotSupported", "ROBOT_ENABLED=true has no effect: Robot servers are not supported. "+
			"Their Nodes, routes and IP targets are left as they are, and new ones are not initialised. Unset it, or keep HCCM for this cluster."))
	}
	for _, key := range []string{"HCLOUD_SERVER_CACHE_MODE", "HCLOUD_SERVER_CACHE_MAX_AGE"} {
		if value := env.Text(key, ""); value != "" {
			cfg.ignore("%s=%q has no effect: servers are listed or read by ID, whichever costs less, and always afresh before a deletion. Unset it.", key, value)
		}
	}
	return cfg, env.Err()
}

func (cfg *config) readToken(env *values.Reader, readFile func(string) ([]byte, error)) {
	cfg.token = env.Text(envToken, "")
	file := env.Text(envTokenFile, "")
	switch {
	case cfg.token != "" && file != "":
		cfg.ignore("%s=%q has no effect while %s is set. Unset that to have the token reloaded from the file.", envTokenFile, file, envToken)
	case file != "":
		content, err := readFile(file)
		if err != nil {
			env.Failf("%s: %w", envTokenFile, err)
			return
		}
		cfg.token, cfg.tokenFile = values.Trim(string(content)), file
	}
	if err := checkToken(cfg.token); err != nil {
		env.Failf("%s or %s: %w", envToken, envTokenFile, err)
	}
}

func (cfg *config) ignore(format string, args ...any) {
	cfg.warnings = append(cfg.warnings, cloudapi.Warnf("SettingIgnored", format, args...))
}

func parseEndpoint(text string) (string, error) {
	if endpoint, err := url.Parse(text); err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return "", errors.New("use a URL, such as " + hcloud.Endpoint)
	}
	return text, nil
}
