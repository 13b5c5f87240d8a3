package openstack

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
)

const pairLimit = 10

func (c *Cloud) neutronEndpoints() map[string]handler {
	return map[string]handler{
		"GET /network/v2.0/extensions": func(request) (int, Object) {
			all := []Object{{"alias": "extraroute"}, {"alias": "standard-attr-tag"}}
			if !c.opts.NoAtomicRoutes {
				all = append(all, Object{"alias": "extraroute-atomic"})
			}
			return http.StatusOK, Object{"extensions": all}
		},
		"GET /network/v2.0/{kind}": func(r request) (int, Object) {
			for _, group := range c.store["security_groups"] {
				group["security_group_rules"] = c.where("security_group_rules", "security_group_id", group.ID())
			}
			return c.list(r, kindOf(r), c.store[kindOf(r)])
		},
		"POST /network/v2.0/{kind}": func(r request) (int, Object) { return c.create(r, kindOf(r)) },
		"GET /network/v2.0/{kind}/{id}": c.on(func(_ request, kind string, object Object) (int, Object) {
			return http.StatusOK, Object{singular(kind): object}
		}),
		"PUT /network/v2.0/{kind}/{id}": c.on(func(r request, kind string, object Object) (int, Object) {
			return c.update(r, kind, object, r.body.Child(singular(kind)))
		}),
		"PUT /network/v2.0/{kind}/{id}/{action}": c.on(c.act),
		"DELETE /network/v2.0/{kind}/{id}":       c.on(c.deleteResource),
	}
}

func (c *Cloud) create(r request, kind string) (int, Object) {
	if r.body["security_group_rules"] != nil {
		return c.createRules(r)
	}
	fields := r.body.Child(singular(kind)).with(Object{"project_id": r.project})
	if kind == "floatingips" {
		if fields["floating_ip_address"] != nil {
			return fault(http.StatusForbidden, "PolicyNotAuthorized", "Choosing the address is disallowed by policy.")
		}
		if status, reply := c.admit(kind, nil, fields); status != 0 {
			return status, reply
		}
		subnet := c.get("subnets", fields.Text("subnet_id"))
		if subnet == nil {
			subnet = c.where("subnets", "network_id", fields["floating_network_id"])[0]
		}
		if fields["floating_ip_address"] = c.allocate(subnet, ""); fields["floating_ip_address"] == "" {
			return fault(http.StatusConflict, "IpAddressGenerationFailure", "No more IP addresses available.")
		}
	}
	object := c.add(kind, fields)
	if kind == "security_groups" {
		for _, family := range []string{"IPv4", "IPv6"} {
			c.add("security_group_rules", Object{"security_group_id": object.ID(), "direction": "egress", "ethertype": family})
		}
	}
	return http.StatusCreated, Object{singular(kind): object}
}

func (c *Cloud) createRules(r request) (int, Object) {
	var made []Object
	for _, rule := range r.body.Children("security_group_rules") {
		if slices.ContainsFunc(c.store["security_group_rules"], func(other Object) bool { return reflect.DeepEqual(other.with(rule), other) }) {
			return fault(http.StatusConflict, "SecurityGroupRuleExists", "Security group rule already exists.")
		}
		made = append(made, c.add("security_group_rules", rule))
	}
	return http.StatusCreated, Object{"security_group_rules": made}
}

func (c *Cloud) update(r request, kind string, object, fields Object) (int, Object) {
	if match := r.Header.Get("If-Match"); match != "" && match != fmt.Sprint("revision_number=", object["revision_number"]) {
		return fault(http.StatusPreconditionFailed, "RevisionNumberConstraintFailed", "Constrained to another revision.")
	}
	if status, reply := c.admit(kind, object, fields); status != 0 {
		return status, reply
	}
	maps.Copy(object, fields)
	object["revision_number"] = object["revision_number"].(int) + 1
	return http.StatusOK, Object{singular(kind): object}
}

// admit returns zero, or the refusal of a new value.
func (c *Cloud) admit(kind string, object, fields Object) (int, Object) {
	pairs := fields.Items("allowed_address_pairs")
	switch {
	case len(pairs) > pairLimit:
		return fault(http.StatusBadRequest, "AllowedAddressPairExhausted", "The number of allowed address pair exceeds the maximum %d.", pairLimit)
	case len(pairs) > 0 && object["port_security_enabled"] == false:
		return fault(http.StatusConflict, "AddressPairAndPortSecurityRequired", "Port Security must be enabled.")
	case kind == "floatingips" && fields["port_id"] != nil && len(c.where(kind, "port_id", fields["port_id"])) > 0:
		return fault(http.StatusConflict, "FloatingIPPortAlreadyAssociated", "The port already has a floating IP.")
	case len(fields.Items("routes")) > c.opts.RouteLimit:
		return fault(http.StatusBadRequest, "RoutesExhausted", "Unable to complete operation. The number of routes exceeds the maximum %d.", c.opts.RouteLimit)
	}
	for _, route := range fields.Children("routes") {
		hop, _ := netip.ParseAddr(route.Text("nexthop"))
		if !slices.ContainsFunc(c.where("ports", "device_id", object.ID()), func(port Object) bool {
			return rangeOf(c.get("subnets", port.Children("fixed_ips")[0].Text("subnet_id"))).Contains(hop)
		}) {
			return fault(http.StatusBadRequest, "InvalidRoutes", "Invalid format for routes: the nexthop is not connected with router.")
		}
	}
	return 0, nil
}

func (c *Cloud) act(r request, kind string, object Object) (int, Object) {
	asked := r.body.Child("router").Items("routes")
	others := slices.DeleteFunc(append([]any{}, object.Items("routes")...), func(route any) bool {
		return slices.ContainsFunc(asked, func(other any) bool { return reflect.DeepEqual(route, other) })
	})
	switch action := r.PathValue("action"); {
	case action == "tags":
		c.update(r, kind, object, r.body)
		return http.StatusOK, r.body
	case action == "add_router_interface":
		c.addPort(Object{"device_id": object.ID(), "device_owner": "network:router_interface", "project_id": r.project}, c.where("subnets", "id", r.body["subnet_id"]), "")
		return http.StatusOK, r.body
	case action == "remove_router_interface":
		return http.StatusOK, r.body
	case action == "add_extraroutes" && !c.opts.NoAtomicRoutes:
		return c.update(r, kind, object, Object{"routes": append(others, asked...)})
	case action == "remove_extraroutes" && !c.opts.NoAtomicRoutes:
		return c.update(r, kind, object, Object{"routes": others})
	}
	return notFound()
}

func (c *Cloud) deleteResource(_ request, kind string, object Object) (int, Object) {
	if slices.ContainsFunc(c.store["ports"], func(port Object) bool { return slices.Contains(port.Items("security_groups"), object["id"]) }) {
		return fault(http.StatusConflict, "SecurityGroupInUse", "Security Group is in use.")
	}
	c.remove("security_group_rules", "security_group_id", object.ID())
	c.remove(kind, "id", object.ID())
	return http.StatusNoContent, nil
}
