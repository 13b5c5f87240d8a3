package hetzner

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

const (
	tcp   = hcloud.LoadBalancerServiceProtocolTCP
	plain = hcloud.LoadBalancerServiceProtocolHTTP
	https = hcloud.LoadBalancerServiceProtocolHTTPS
)

// listener is the part of a Hetzner "service" that Causeway manages, in a form that can be compared.
type listener struct {
	port, nodePort int
	protocol       hcloud.LoadBalancerServiceProtocol
	proxyProtocol  bool

	checkPort, retries int
	interval, timeout  time.Duration
	// http is nil for a TCP check.
	http *httpCheck
}

type httpCheck struct {
	domain, path string
	statusCodes  []string
	tls          bool
}

// The API's schema requires these values in a request, and documents no defaults.
var (
	defaultListener  = listener{protocol: tcp, interval: 15 * time.Second, timeout: 10 * time.Second, retries: 3}
	defaultHTTPCheck = httpCheck{path: "/", statusCodes: []string{"2??", "3??"}}
)

func observeListener(service hcloud.LoadBalancerService) listener {
	check := service.HealthCheck
	l := listener{
		port: service.ListenPort, nodePort: service.DestinationPort, protocol: service.Protocol, proxyProtocol: service.Proxyprotocol,
		checkPort: check.Port, retries: check.Retries, interval: check.Interval, timeout: check.Timeout,
	}
	if check.Protocol != tcp {
		http := ptr.Deref(check.HTTP, hcloud.LoadBalancerServiceHealthCheckHTTP{})
		l.http = &httpCheck{domain: http.Domain, path: http.Path, statusCodes: http.StatusCodes, tls: http.TLS || check.Protocol == https}
	}
	return l
}

// wantedListener lays the options over the defaults or, on an adopted load balancer, over what is there.
func (d *diff) wantedListener(port v1.ServicePort, current *listener) listener {
	l, check := defaultListener, d.opts.check
	if current != nil && d.lb.Labels[labelCreated] == "" {
		l = *current
	}
	l.port, l.nodePort, l.protocol = int(port.Port), int(port.NodePort), d.opts.protocol
	l.proxyProtocol = ptr.Deref(d.opts.proxyProtocol, l.proxyProtocol)
	l.checkPort = cmp.Or(check.port, l.nodePort)
	l.interval, l.timeout, l.retries = cmp.Or(check.interval, l.interval), cmp.Or(check.timeout, l.timeout), cmp.Or(check.retries, l.retries)

	// As in HCCM, tuning the check makes it follow the listener's protocol.
	protocol := cmp.Or(check.protocol, tcp)
	if check.port != 0 || check.interval != 0 || check.timeout != 0 || check.retries != 0 {
		protocol = cmp.Or(check.protocol, l.protocol)
	}
	if protocol == tcp {
		l.http = nil
		return l
	}
	http := ptr.Deref(l.http, defaultHTTPCheck)
	http.domain, http.path = cmp.Or(check.domain, http.domain), cmp.Or(check.path, http.path)
	// The API has no "https" check: it is an HTTP check with TLS.
	http.tls = check.protocol == https || ptr.Deref(check.tls, http.tls)
	if len(check.statusCodes) > 0 {
		http.statusCodes = check.statusCodes
	}
	l.http = &http
	return l
}

func (d *diff) unsupportedProtocol() *cloudapi.Warning {
	return cloudapi.Warnf("AnnotationNotSupported",
		"%sprotocol=%s is not supported: listeners that have it already are kept up to date, but none is made or switched. Use tcp, and end HTTP or TLS in the cluster.",
		annotationPrefix, d.opts.protocol)
}

// portsThatFit prefers the ports that have a listener already.
func (d *diff) portsThatFit(present map[int]listener, capacity int) []v1.ServicePort {
	check := d.opts.check
	if len(d.ports) > 0 && d.wantedListener(d.ports[0], nil).http == nil && (check.domain != "" || check.path != "" || check.tls != nil || len(check.statusCodes) > 0) {
		d.Warnf("HealthCheckSettingIgnored", "The health check is over TCP, so its HTTP settings have no effect. Set %shealth-check-protocol=http.", annotationPrefix)
	}
	if len(d.ports) <= capacity {
		return d.ports
	}
	d.Warnf("MaxListenersReached", "Type %s holds %d listeners, but the Service has %d ports. Set a larger %stype.", d.lbType.Name, capacity, len(d.ports), annotationPrefix)
	return presentFirst(d.ports, func(port v1.ServicePort) bool { _, ok := present[int(port.Port)]; return ok })[:capacity]
}

func presentFirst[T any](items []T, present func(T) bool) []T {
	absent := func(item T) bool { return !present(item) }
	return append(slices.DeleteFunc(slices.Clone(items), absent), slices.DeleteFunc(slices.Clone(items), present)...)
}

func (d *diff) listeners() {
	present := map[int]listener{}
	for _, service := range d.lb.Services {
		present[service.ListenPort] = observeListener(service)
	}
	var missing []listener
	refused := false
	for _, port := range d.portsThatFit(present, d.lbType.MaxServices) {
		current, exists := present[int(port.Port)]
		switch {
		case d.opts.protocol != tcp && current.protocol != d.opts.protocol:
			refused = true
			d.Warnings = append(d.Warnings, d.unsupportedProtocol())
		case exists:
			d.updateListener(current, d.wantedListener(port, &current))
		default:
			missing = append(missing, d.wantedListener(port, nil))
		}
	}
	var surplus []int
	for _, service := range d.lb.Services {
		// A listener whose successor cannot be made stays; so does one whose port only lacks a node port.
		if !refused && !slices.ContainsFunc(d.in.Service.Spec.Ports, func(port v1.ServicePort) bool {
			return int(port.Port) == service.ListenPort && port.Protocol == v1.ProtocolTCP
		}) {
			surplus = append(surplus, service.ListenPort)
		}
	}
	swap(exchange[listener, int]{
		present: len(present), capacity: d.lbType.MaxServices, missing: missing, surplus: surplus,
		add: d.addListener, remove: d.removeListener,
	})
}

func (d *diff) addListener(l listener) {
	d.act(loadbalancers.Add, fmt.Sprintf("add listener %d", l.port), func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
		return d.api().AddService(ctx, d.lb, l.forAdd())
	}, hcloud.ErrorCodeSourcePortAlreadyUsed)
}

func (d *diff) updateListener(current, wanted listener) {
	if current.proxyProtocol && d.opts.proxyProtocol == nil && wanted.proxyProtocol {
		d.Warnf("ProxyProtocolKept", "The load balancer sends the PROXY protocol although no annotation asks for it. Set %suses-proxyprotocol to true or false.", annotationPrefix)
	}
	if !reflect.DeepEqual(current, wanted) {
		d.act(loadbalancers.Add, fmt.Sprintf("update listener %d", wanted.port), func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
			return d.api().UpdateService(ctx, d.lb, wanted.port, wanted.forUpdate())
		})
	}
}

func (d *diff) removeListener(phase loadbalancers.Phase, port int) {
	d.act(phase, fmt.Sprintf("remove listener %d", port), func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
		return d.api().DeleteService(ctx, d.lb, port)
	}, hcloud.ErrorCodeNotFound)
}

// The SDK has a separate set of types for each of the three calls that take a listener.

func (l listener) forAdd() hcloud.LoadBalancerAddServiceOpts {
	check := &hcloud.LoadBalancerAddServiceOptsHealthCheck{Protocol: tcp, Port: &l.checkPort, Interval: &l.interval, Timeout: &l.timeout, Retries: &l.retries}
	if l.http != nil {
		check.Protocol = plain
		check.HTTP = &hcloud.LoadBalancerAddServiceOptsHealthCheckHTTP{Domain: &l.http.domain, Path: &l.http.path, StatusCodes: l.http.statusCodes, TLS: &l.http.tls}
	}
	return hcloud.LoadBalancerAddServiceOpts{Protocol: l.protocol, ListenPort: &l.port, DestinationPort: &l.nodePort, Proxyprotocol: &l.proxyProtocol, HealthCheck: check}
}

func (l listener) forCreate() hcloud.LoadBalancerCreateOptsService {
	add := l.forAdd()
	check := add.HealthCheck
	return hcloud.LoadBalancerCreateOptsService{
		Protocol: add.Protocol, ListenPort: add.ListenPort, DestinationPort: add.DestinationPort, Proxyprotocol: add.Proxyprotocol,
		HealthCheck: &hcloud.LoadBalancerCreateOptsServiceHealthCheck{
			Protocol: check.Protocol, Port: check.Port, Interval: check.Interval, Timeout: check.Timeout, Retries: check.Retries,
			HTTP: (*hcloud.LoadBalancerCreateOptsServiceHealthCheckHTTP)(check.HTTP),
		},
	}
}

func (l listener) forUpdate() hcloud.LoadBalancerUpdateServiceOpts {
	add := l.forAdd()
	check := add.HealthCheck
	return hcloud.LoadBalancerUpdateServiceOpts{
		Protocol: add.Protocol, DestinationPort: add.DestinationPort, Proxyprotocol: add.Proxyprotocol,
		HealthCheck: &hcloud.LoadBalancerUpdateServiceOptsHealthCheck{
			Protocol: check.Protocol, Port: check.Port, Interval: check.Interval, Timeout: check.Timeout, Retries: check.Retries,
			HTTP: (*hcloud.LoadBalancerUpdateServiceOptsHealthCheckHTTP)(check.HTTP),
		},
	}
}
