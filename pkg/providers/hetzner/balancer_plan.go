package hetzner

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

const defaultType = "lb11"

// diff turns what was read into steps. Its methods make no call: the steps do, later.
type diff struct {
	*loadbalancers.Plan
	cloud *balancers
	in    *loadbalancers.Intent
	opts  options

	// lb is nil if there is none yet.
	lb *hcloud.LoadBalancer
	// all are the project's load balancers.
	all       []*hcloud.LoadBalancer
	lbType    *hcloud.LoadBalancerType
	networkID int64
	// ports can have a listener; skippedPort says why one of the others cannot.
	ports       []v1.ServicePort
	skippedPort *cloudapi.Warning
}

func (b *balancers) Plan(ctx context.Context, in *loadbalancers.Intent, since time.Time) (*loadbalancers.Plan, error) {
	opts, unsupported, err := readOptions(in.Service.Annotations, b.defaults)
	if err != nil {
		return nil, loadbalancers.InvalidSettings(err)
	}
	d := &diff{Plan: &loadbalancers.Plan{Warnings: in.UnknownAnnotations(annotationPrefix, knownAnnotations())}, cloud: b, in: in, opts: opts}
	for _, key := range unsupported {
		d.Warnf("AnnotationNotSupported", "The annotation %s=%q is not supported, so that setting stays as it is on the load balancer. Change it there, or remove the annotation.",
			key, in.Service.Annotations[key])
	}
	if err := d.observe(ctx, since); err != nil {
		return nil, err
	}
	if err := d.checkService(); err != nil {
		return nil, err
	}
	if d.lb == nil {
		return d.Plan, d.create()
	}
	d.identity()
	d.size()
	d.algorithm()
	d.attachment()
	d.publicInterface()
	d.listeners()
	d.targets()
	d.status()
	return d.Plan, nil
}

func (d *diff) observe(ctx context.Context, since time.Time) (err error) {
	if d.networkID, err = d.cloud.network.id(ctx); err != nil {
		return err
	}
	if d.all, err = d.cloud.list(ctx, since); err != nil {
		return err
	}
	if d.lb, err = d.cloud.find(ctx, d.in, d.all, d.Plan); err != nil {
		return err
	}
	if d.lb != nil {
		d.Balancer, d.lbType = summarize(d.lb), d.lb.LoadBalancerType
	}
	if d.lb == nil || d.opts.lbType != "" && d.opts.lbType != d.lbType.Name {
		d.lbType, err = d.cloud.typeNamed(ctx, cmp.Or(d.opts.lbType, defaultType))
	}
	return err
}

// checkService finds what the Service asks for and the cloud cannot give.
func (d *diff) checkService() error {
	spec := d.in.Service.Spec
	for _, port := range spec.Ports {
		switch {
		case port.Protocol != v1.ProtocolTCP:
			d.skippedPort = cloudapi.Warnf("UnsupportedProtocolConfigured", "Port %d/%s gets no listener: Hetzner's load balancers carry only TCP. Expose it through a NodePort Service.", port.Port, port.Protocol)
		case port.NodePort == 0:
			d.skippedPort = cloudapi.Warnf("NodePortMissing", "Port %d has no node port for the load balancer to send to. Set spec.allocateLoadBalancerNodePorts=true, or give it a nodePort.", port.Port)
		default:
			d.ports = append(d.ports, port)
			continue
		}
		d.Warnings = append(d.Warnings, d.skippedPort)
	}
	if spec.SessionAffinity == v1.ServiceAffinityClientIP {
		d.Warnf("SessionAffinityIgnored", "spec.sessionAffinity=ClientIP has no effect: Hetzner's load balancers have no affinity by address. Set it to None, and keep sessions in an ingress controller.")
	}
	if ip := spec.LoadBalancerIP; ip != "" && (d.lb == nil || !slices.Contains(addressesOf(d.lb), ip)) {
		d.Warnf("LoadBalancerIPIgnored", "spec.loadBalancerIP=%s has no effect. To use an address that you have, adopt its load balancer with the annotation %sname.", ip, annotationPrefix)
	}
	if d.networkID == 0 && d.opts.usePrivateIP {
		return loadbalancers.InvalidSettings(fmt.Errorf("%suse-private-ip=true needs a network: set %s for the controller", annotationPrefix, envNetwork))
	}
	if ptr.Deref(d.opts.disablePublic, false) && !d.opts.usePrivateIP {
		return loadbalancers.InvalidSettings(fmt.Errorf("%[1]sdisable-public-network=true needs %[1]suse-private-ip=true, or no target can be reached", annotationPrefix))
	}
	ranges, err := d.in.SourceRanges()
	if err != nil {
		return err
	}
	return d.in.CannotRestrict(d.Plan, ranges, "Hetzner's load balancers do not filter clients")
}

// create plans one populated POST. Whatever that drops shows in the next plan.
func (d *diff) create() error {
	mark := d.in.Mark()
	request := hcloud.LoadBalancerCreateOpts{
		Name:             d.cloud.Name(d.in.Service),
		LoadBalancerType: &hcloud.LoadBalancerType{Name: d.lbType.Name},
		Labels:           map[string]string{labelService: mark.ServiceUID, labelCluster: mark.Cluster, labelCreated: "true"},
		PublicInterface:  new(!ptr.Deref(d.opts.disablePublic, false)),
	}
	switch {
	case d.opts.protocol != hcloud.LoadBalancerServiceProtocolTCP:
		return d.unsupportedProtocol()
	case len(d.ports) == 0:
		return d.skippedPort
	case d.opts.location != "":
		request.Location = &hcloud.Location{Name: d.opts.location}
	case d.opts.networkZone != "":
		request.NetworkZone = hcloud.NetworkZone(d.opts.networkZone)
	default:
		return loadbalancers.InvalidSettings(fmt.Errorf("set the annotation %[1]slocation or %[1]snetwork-zone, or %[2]sLOCATION for the controller", annotationPrefix, envPrefix))
	}
	if d.opts.algorithm != "" {
		request.Algorithm = &hcloud.LoadBalancerAlgorithm{Type: d.opts.algorithm}
	}
	// This call cannot choose the private address; attaching later can.
	if d.networkID != 0 && !d.opts.privateIPv4.IsValid() && !d.opts.privateSubnet.IsValid() {
		request.Network = &hcloud.Network{ID: d.networkID}
	}
	for _, port := range d.portsThatFit(nil, d.lbType.MaxServices) {
		request.Services = append(request.Services, d.wantedListener(port, nil).forCreate())
	}
	if wanted := d.wantedTargets(nil, d.lbType.MaxTargets); request.Network != nil || !d.opts.usePrivateIP {
		for _, id := range wanted {
			request.Targets = append(request.Targets, hcloud.LoadBalancerCreateOptsTarget{
				Type:         hcloud.LoadBalancerTargetTypeServer,
				Server:       hcloud.LoadBalancerCreateOptsTargetServer{Server: serverWithID(id)},
				UsePrivateIP: &d.opts.usePrivateIP,
			})
		}
	}
	d.Do(loadbalancers.Prepare, fmt.Sprintf("create load balancer %q with %d listeners and %d targets", request.Name, len(request.Services), len(request.Targets)),
		func(ctx context.Context) error {
			d.cloud.expected.Store(d.in.Service.UID, true)
			return d.cloud.writes.do(ctx, resource{kind: "new_load_balancer"}, func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
				result, response, err := d.cloud.client.LoadBalancer.Create(ctx, request)
				return result.Action, response, err
			})
		})
	return nil
}

// act plans one action on the load balancer.
func (d *diff) act(phase loadbalancers.Phase, description string, send submit, harmless ...hcloud.ErrorCode) {
	d.Do(phase, description, func(ctx context.Context) error { return ignoring(d.cloud.write(ctx, d.lb, send), harmless...) })
}

func (d *diff) api() *hcloud.LoadBalancerClient { return &d.cloud.client.LoadBalancer }

// identity marks the load balancer before anything else is changed, and renames it.
func (d *diff) identity() {
	if mark := d.in.Mark(); markOf(d.lb) != mark {
		labels := map[string]string{}
		maps.Copy(labels, d.lb.Labels)
		labels[labelService], labels[labelCluster] = mark.ServiceUID, mark.Cluster
		d.Do(loadbalancers.Prepare, "mark it as this Service's", d.cloud.update(d.lb, hcloud.LoadBalancerUpdateOpts{Labels: labels}))
	}
	switch name := d.opts.name; {
	case name == "" || name == d.lb.Name:
	case named(d.all, name) != nil:
		d.Warnf("LoadBalancerNameTaken", "%sname=%q is another load balancer's, so this one stays %q. Choose another name.", annotationPrefix, name, d.lb.Name)
	default:
		d.Do(loadbalancers.Finish, fmt.Sprintf("rename it to %q", name), d.cloud.update(d.lb, hcloud.LoadBalancerUpdateOpts{Name: name}))
	}
}

// size grows the load balancer first and shrinks it last. It sheds nothing that is wanted to make it fit.
func (d *diff) size() {
	wanted, current := d.lbType, d.lb.LoadBalancerType
	if wanted.Name == current.Name {
		return
	}
	phase := loadbalancers.Prepare
	if wanted.MaxTargets < current.MaxTargets {
		phase, d.lbType = loadbalancers.Finish, current
		if targets := len(d.in.Select(d.opts.selector)) + otherTargets(d.lb); targets > wanted.MaxTargets || len(d.ports) > wanted.MaxServices {
			d.Warnf("LoadBalancerTypeTooSmall", "%stype=%s holds %d listeners and %d targets, but %d and %d are needed, so the type stays %s. Narrow the node-selector, or keep the larger type.",
				annotationPrefix, wanted.Name, wanted.MaxServices, wanted.MaxTargets, len(d.ports), targets, current.Name)
			return
		}
	}
	d.act(phase, "change its type to "+wanted.Name, func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
		return d.api().ChangeType(ctx, d.lb, hcloud.LoadBalancerChangeTypeOpts{LoadBalancerType: &hcloud.LoadBalancerType{Name: wanted.Name}})
	})
}

func (d *diff) algorithm() {
	if wanted := d.opts.algorithm; wanted != "" && wanted != d.lb.Algorithm.Type {
		d.act(loadbalancers.Add, "change its algorithm to "+string(wanted), func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
			return d.api().ChangeAlgorithm(ctx, d.lb, hcloud.LoadBalancerChangeAlgorithmOpts{Type: wanted})
		})
	}
}

// attachment attaches the load balancer, and never detaches it: that would drop its private targets and address.
func (d *diff) attachment() {
	if d.networkID == 0 {
		return
	}
	if len(d.lb.PrivateNet) > 0 {
		attached := d.lb.PrivateNet[0]
		if attached.Network.ID != d.networkID {
			d.Warnf("LoadBalancerOnOtherNetwork", "Load balancer %q is attached to network %d, not to %s=%q. Detach it by hand to have it moved.",
				d.lb.Name, attached.Network.ID, envNetwork, d.cloud.network.nameOrID)
		} else if wanted := d.opts.privateIPv4; wanted.IsValid() && wanted != toAddr(attached.IP) {
			d.Warnf("PrivateIPNotChanged", "%sprivate-ipv4=%s is not applied, because changing it from %s interrupts the Service. Detach the load balancer by hand to have it attached anew.",
				annotationPrefix, wanted, attached.IP)
		}
		return
	}
	request := hcloud.LoadBalancerAttachToNetworkOpts{Network: &hcloud.Network{ID: d.networkID}, IP: d.opts.privateIPv4.AsSlice()}
	if d.opts.privateSubnet.IsValid() {
		request.IPRange = toIPNet(d.opts.privateSubnet)
	}
	d.act(loadbalancers.Prepare, "attach it to the network", func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
		return d.api().AttachToNetwork(ctx, d.lb, request)
	})
}

func (d *diff) publicInterface() {
	switch disable := d.opts.disablePublic; {
	case disable == nil || *disable != d.lb.PublicNet.Enabled:
	case *disable:
		d.act(loadbalancers.Finish, "disable its public interface", func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
			return d.api().DisablePublicInterface(ctx, d.lb)
		})
	default:
		d.act(loadbalancers.Prepare, "enable its public interface", func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
			return d.api().EnablePublicInterface(ctx, d.lb)
		})
	}
}

func (d *diff) status() {
	if d.opts.hostname != "" {
		d.Status = loadbalancers.Hostname(d.opts.hostname)
	} else {
		d.Status = loadbalancers.Ingress(shownAddresses(d.lb, d.opts), ptr.Deref(d.opts.proxyProtocol, false))
	}
}

// exchange is a change of listeners or targets, of which only so many fit.
type exchange[New, Old any] struct {
	present, capacity int
	missing           []New
	surplus           []Old
	add               func(New)
	remove            func(loadbalancers.Phase, Old)
}

// swap adds before it removes. Where the load balancer is too full for that, it
// first removes some of the surplus, at most half of what is there, and leaves
// what still does not fit to the next plan.
func swap[New, Old any](e exchange[New, Old]) {
	early := max(0, min(e.present+len(e.missing)-e.capacity, len(e.surplus), e.present/2))
	fitting := max(0, min(len(e.missing), e.capacity-e.present+early))
	for _, part := range e.surplus[:early] {
		e.remove(loadbalancers.Prepare, part)
	}
	for _, part := range e.missing[:fitting] {
		e.add(part)
	}
	if fitting > 0 || len(e.missing) == 0 {
		for _, part := range e.surplus[early:] {
			e.remove(loadbalancers.Remove, part)
		}
	}
}
