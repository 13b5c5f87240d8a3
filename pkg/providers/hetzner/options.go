package hetzner

import (
	"errors"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/causeway-ccm/causeway/internal/values"
)

const (
	annotationPrefix = "load-balancer.hetzner.cloud/"
	envPrefix        = "HCLOUD_LOAD_BALANCERS_"
)

// options is what annotations and the environment ask of a load balancer. Nil and "" mean "not set".
type options struct {
	name, lbType          string
	location, networkZone string
	algorithm             hcloud.LoadBalancerAlgorithmType

	disablePublic *bool
	usePrivateIP  bool
	privateIPv4   netip.Addr
	privateSubnet netip.Prefix
	selector      labels.Selector

	hidePrivate, hideIPv6 bool
	hostname              string

	protocol      hcloud.LoadBalancerServiceProtocol
	proxyProtocol *bool
	check         checkOptions
}

type checkOptions struct {
	protocol          hcloud.LoadBalancerServiceProtocol
	port, retries     int
	interval, timeout time.Duration
	domain, path      string
	tls               *bool
	statusCodes       []string
}

// option declares one setting: its annotation, its variable for a cluster-wide default, and how it is read.
type option struct {
	annotation, env string
	// read is nil for a setting that is known and has no effect here.
	read func(source *values.Reader, key string, into *options)
}

func value[T any](parse values.Parser[T], field func(*options) *T) func(*values.Reader, string, *options) {
	return func(source *values.Reader, key string, into *options) {
		*field(into) = values.Get(source, key, parse, *field(into))
	}
}

func toggle(field func(*options) **bool) func(*values.Reader, string, *options) {
	return func(source *values.Reader, key string, into *options) {
		*field(into) = values.Optional(source, key, values.Bool, *field(into))
	}
}

// place reads a location or zone, where an empty annotation cancels the cluster's default.
func place(field func(*options) *string) func(*values.Reader, string, *options) {
	return func(source *values.Reader, key string, into *options) {
		*field(into) = strings.ToLower(source.Text(key, *field(into)))
	}
}

var (
	protocols  = values.OneOf(hcloud.LoadBalancerServiceProtocolTCP, hcloud.LoadBalancerServiceProtocolHTTP, hcloud.LoadBalancerServiceProtocolHTTPS)
	algorithms = values.OneOf(hcloud.LoadBalancerAlgorithmTypeRoundRobin, hcloud.LoadBalancerAlgorithmTypeLeastConnections)
)

var optionTable = []option{
	{"name", "", value(values.Text, func(o *options) *string { return &o.name })},
	{"type", "TYPE", value(values.Lower, func(o *options) *string { return &o.lbType })},
	{"location", "LOCATION", place(func(o *options) *string { return &o.location })},
	{"network-zone", "NETWORK_ZONE", place(func(o *options) *string { return &o.networkZone })},
	{"algorithm-type", "ALGORITHM_TYPE", value(algorithms, func(o *options) *hcloud.LoadBalancerAlgorithmType { return &o.algorithm })},
	{"disable-public-network", "DISABLE_PUBLIC_NETWORK", toggle(func(o *options) **bool { return &o.disablePublic })},
	{"disable-private-ingress", "DISABLE_PRIVATE_INGRESS", value(values.Bool, func(o *options) *bool { return &o.hidePrivate })},
	{"ipv6-disabled", "DISABLE_IPV6", value(values.Bool, func(o *options) *bool { return &o.hideIPv6 })},
	{"hostname", "", value(values.Hostname, func(o *options) *string { return &o.hostname })},
	{"use-private-ip", "USE_PRIVATE_IP", value(values.Bool, func(o *options) *bool { return &o.usePrivateIP })},
	{"private-ipv4", "", value(values.Addr, func(o *options) *netip.Addr { return &o.privateIPv4 })},
	{"private-subnet-ip-range", "PRIVATE_SUBNET_IP_RANGE", value(values.Prefix, func(o *options) *netip.Prefix { return &o.privateSubnet })},
	{"node-selector", "", value(values.Selector, func(o *options) *labels.Selector { return &o.selector })},
	{"protocol", "", value(protocols, func(o *options) *hcloud.LoadBalancerServiceProtocol { return &o.protocol })},
	{"uses-proxyprotocol", "USES_PROXYPROTOCOL", toggle(func(o *options) **bool { return &o.proxyProtocol })},
	{"health-check-protocol", "", value(protocols, func(o *options) *hcloud.LoadBalancerServiceProtocol { return &o.check.protocol })},
	{"health-check-port", "", value(values.Int(1, 65535), func(o *options) *int { return &o.check.port })},
	{"health-check-interval", "HEALTH_CHECK_INTERVAL", value(values.Seconds, func(o *options) *time.Duration { return &o.check.interval })},
	{"health-check-timeout", "HEALTH_CHECK_TIMEOUT", value(values.Seconds, func(o *options) *time.Duration { return &o.check.timeout })},
	{"health-check-retries", "HEALTH_CHECK_RETRIES", value(values.Int(1, 5), func(o *options) *int { return &o.check.retries })},
	{"health-check-http-domain", "", value(values.Text, func(o *options) *string { return &o.check.domain })},
	{"health-check-http-path", "", value(values.Text, func(o *options) *string { return &o.check.path })},
	{"health-check-http-validate-certificate", "", toggle(func(o *options) **bool { return &o.check.tls })},
	{"http-status-codes", "", value(values.List(parseStatusCode), func(o *options) *[]string { return &o.check.statusCodes })},

	{annotation: "ipv4-rdns"}, {annotation: "ipv6-rdns"},
	{annotation: "http-cookie-name"}, {annotation: "http-cookie-lifetime"}, {annotation: "http-timeout-idle"},
	{annotation: "http-sticky-sessions"}, {annotation: "http-redirect-http"},
	{annotation: "certificate-type"}, {annotation: "http-certificates"},
	{annotation: "http-managed-certificate-name"}, {annotation: "http-managed-certificate-domains"},
	{annotation: "http-managed-certificate-acme-staging"},
}

// knownAnnotations includes those that old versions of HCCM wrote, which were never inputs.
func knownAnnotations() []string {
	known := []string{"id", "ipv4", "ipv6"}
	for _, option := range optionTable {
		known = append(known, option.annotation)
	}
	return known
}

// readDefaults reads the cluster-wide defaults from the environment.
func readDefaults(env *values.Reader) options {
	defaults := options{protocol: hcloud.LoadBalancerServiceProtocolTCP, selector: labels.Everything()}
	for _, option := range optionTable {
		if option.env != "" {
			option.read(env, envPrefix+option.env, &defaults)
		}
	}
	if defaults.location != "" && defaults.networkZone != "" {
		env.Failf("set only one of %[1]sLOCATION and %[1]sNETWORK_ZONE", envPrefix)
	}
	return defaults
}

// readOptions lays a Service's annotations over the defaults, and names those that have no effect.
func readOptions(annotations map[string]string, defaults options) (opts options, unsupported []string, err error) {
	source := values.FromMap(annotations)
	for _, option := range optionTable {
		key := annotationPrefix + option.annotation
		if option.read != nil {
			option.read(source, key, &defaults)
		} else if source.Text(key, "") != "" {
			unsupported = append(unsupported, key)
		}
	}
	return defaults, unsupported, source.Err()
}

var statusCodeShape = regexp.MustCompile(`^[0-9?*]{1,3}$`)

func parseStatusCode(text string) (string, error) {
	if !statusCodeShape.MatchString(text) {
		return "", errors.New("use codes or patterns, such as 200,3??")
	}
	return text, nil
}
