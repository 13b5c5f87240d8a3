package openstack

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/causeway-ccm/causeway/internal/values"
)

const (
	annotationPrefix   = "loadbalancer.openstack.org/"
	annotationID       = annotationPrefix + "load-balancer-id"
	annotationAddress  = annotationPrefix + "load-balancer-address"
	annotationKeepIP   = annotationPrefix + "keep-floatingip"
	annotationMonitor  = annotationPrefix + "enable-health-monitor"
	annotationInternal = "service.beta.kubernetes.io/openstack-internal-load-balancer"
)

// options is what a Service's annotations, its class and cloud.conf ask of a load balancer.
type options struct {
	placement
	portID, flavorID, zone string
	internal               bool
	address                netip.Addr
	ipv6                   bool
	selector               labels.Selector
	hostname               string

	method string
	// proxy is the pool protocol that sends the PROXY header, or "".
	proxy           string
	forwardedFor    bool
	tlsContainerRef string
	limits          limits

	// monitor is nil unless it was asked for or refused.
	monitor *bool
	timing  timing

	balancerTags, listenerTags, poolTags []string
	// known has the annotations that were looked for.
	known []string
}

type limits struct{ connections, clientData, memberData, memberConnect, tcpInspect int }

type timing struct{ delay, timeout, retries, retriesDown int }

var methods = values.OneOf("ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT")

func readOptions(service *v1.Service, cfg *config) (*options, error) {
	lb := cfg.LoadBalancer
	o := &options{known: []string{annotationID, annotationAddress}, ipv6: slices.Index(service.Spec.IPFamilies, v1.IPv6Protocol) == 0}
	source := values.From(func(key string) (string, bool) {
		if key == "spec.loadBalancerIP" {
			return service.Spec.LoadBalancerIP, true
		}
		o.known = append(o.known, key)
		value, ok := service.Annotations[key]
		return value, ok
	})
	text := func(name, fallback string) string { return source.Text(annotationPrefix+name, fallback) }
	number := func(name string, lowest, highest, fallback int) int {
		return values.Get(source, annotationPrefix+name, values.Int(lowest, highest), fallback)
	}
	duration := func(name string, fallback seconds) int {
		return int(values.Get(source, annotationPrefix+name, values.Seconds, time.Duration(fallback)).Seconds())
	}
	tags := func(name string) []string {
		return values.Get(source, annotationPrefix+name, values.List(parseTag), nil)
	}

	o.internal = values.Get(source, annotationInternal, values.Bool, false) || lb.Internal
	o.address = values.Get(source, "spec.loadBalancerIP", values.Addr, netip.Addr{})
	o.readPlacement(source, cfg)
	o.portID, o.flavorID, o.zone = text("port-id", ""), text("flavor-id", lb.FlavorID), text("availability-zone", lb.AvailabilityZone)
	o.hostname = values.Get(source, annotationPrefix+"hostname", values.Hostname, "")
	values.Get(source, annotationKeepIP, values.Bool, false)

	// An empty annotation cancels the cluster's selector.
	o.selector = values.Get(source, annotationPrefix+"node-selector", parseSelector, nil)
	if o.selector == nil {
		o.selector, _ = parseSelector(text("node-selector", lb.NodeSelector)) // Both were checked.
	}
	o.method = values.Get(source, annotationPrefix+"lb-method", methods, lb.Method)
	o.proxy = values.Get(source, annotationPrefix+"proxy-protocol", parseProxy, "")
	o.forwardedFor = values.Get(source, annotationPrefix+"x-forwarded-for", values.Bool, false)
	if o.proxy != "" && o.forwardedFor {
		source.Failf("set only one of %[1]sproxy-protocol and %[1]sx-forwarded-for", annotationPrefix)
	}
	o.tlsContainerRef = text("default-tls-container-ref", lb.TLSContainerRef)
	o.limits = limits{
		connections:   number("connection-limit", -1, math.MaxInt32, -1),
		clientData:    number("timeout-client-data", 0, math.MaxInt32, 50000),
		memberData:    number("timeout-member-data", 0, math.MaxInt32, 50000),
		memberConnect: number("timeout-member-connect", 0, math.MaxInt32, 5000),
		tcpInspect:    number("timeout-tcp-inspect", 0, math.MaxInt32, 0),
	}
	o.monitor = values.Optional(source, annotationMonitor, values.Bool, lb.CreateMonitor)
	o.timing = timing{
		delay:       duration("health-monitor-delay", lb.MonitorDelay),
		timeout:     duration("health-monitor-timeout", lb.MonitorTimeout),
		retries:     number("health-monitor-max-retries", 1, 10, lb.MonitorRetries),
		retriesDown: number("health-monitor-max-retries-down", 1, 10, lb.MonitorRetriesDown),
	}
	o.balancerTags, o.listenerTags, o.poolTags = tags("load-balancer-tags"), tags("listener-tags"), tags("pool-tags")
	return o, source.Err()
}

// readPlacement follows OCCM's precedence, in which a class beats annotations except for internal addresses and members.
func (o *options) readPlacement(source *values.Reader, cfg *config) {
	text := func(name, fallback string) string { return source.Text(annotationPrefix+name, fallback) }
	cluster, class := cfg.LoadBalancer.placement, &placement{}
	if name := text("class", ""); name != "" && cfg.LoadBalancerClass[name] == nil {
		source.Failf("%sclass=%q: use one of %v, or add it to cloud.conf", annotationPrefix, name, slices.Sorted(maps.Keys(cfg.LoadBalancerClass)))
	} else if name != "" {
		class = cfg.LoadBalancerClass[name]
	}
	vip := func(name, ofClass, ofCluster string) string {
		if o.internal {
			return cmp.Or(text(name, ""), ofClass, ofCluster)
		}
		return cmp.Or(ofClass, text(name, ""), ofCluster)
	}
	floating := func(p placement) placement {
		return placement{FloatingSubnetID: p.FloatingSubnetID, FloatingSubnet: p.FloatingSubnet, FloatingSubnetTags: p.FloatingSubnetTags}
	}
	annotated := placement{FloatingSubnetID: text("floating-subnet-id", ""), FloatingSubnet: text("floating-subnet", ""), FloatingSubnetTags: text("floating-subnet-tags", "")}
	o.placement = cmp.Or(floating(*class), annotated, floating(cluster))
	o.FloatingNetworkID = cmp.Or(class.FloatingNetworkID, text("floating-network-id", cluster.FloatingNetworkID))
	o.SubnetID, o.NetworkID = vip("subnet-id", class.SubnetID, cluster.SubnetID), vip("network-id", class.NetworkID, cluster.NetworkID)
	o.MemberSubnetID = cmp.Or(text("member-subnet-id", ""), class.MemberSubnetID, cluster.MemberSubnetID, cluster.SubnetID)
}

// parseSelector takes a label selector, and OCCM's "key=", which asks only that the label exist.
func parseSelector(text string) (labels.Selector, error) {
	terms, _ := values.List(values.Text)(text)
	for i, term := range terms {
		if strings.Count(term, "=") == 1 && !strings.HasSuffix(term, "!=") {
			terms[i] = strings.TrimSuffix(term, "=")
		}
	}
	return values.Selector(strings.Join(terms, ","))
}

func parseProxy(text string) (string, error) {
	version, err := values.OneOf("false", "true", "v1", "v2")(text)
	return map[string]string{"true": "PROXY", "v1": "PROXY", "v2": "PROXYV2"}[version], err
}

// parseTag keeps users' tags from passing for marks of ownership.
func parseTag(tag string) (string, error) {
	if strings.HasPrefix(tag, namePrefix) || strings.HasPrefix(tag, tagCluster) || strings.HasPrefix(tag, "causeway_") {
		return "", errReservedTag
	}
	return tag, nil
}

var errReservedTag = errors.New("use a tag that does not begin with " + namePrefix + ", " + tagCluster + " or causeway_")
