package openstack

import (
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/uuid"
)

// Object is a resource, as on the wire.
type Object map[string]any

// ID returns its ID.
func (o Object) ID() string { return o.Text("id") }

// Text returns a string field, or "".
func (o Object) Text(key string) string {
	text, _ := o[key].(string)
	return text
}

// Child returns a field that is an object, or nil.
func (o Object) Child(key string) Object { return asObject(o[key]) }

// Items returns a field that is a list, or nil.
func (o Object) Items(key string) []any {
	items, _ := o[key].([]any)
	return items
}

// Children returns a field that is a list of objects.
func (o Object) Children(key string) (children []Object) {
	for _, item := range o.Items(key) {
		children = append(children, asObject(item))
	}
	return children
}

func asObject(value any) Object {
	if plain, ok := value.(map[string]any); ok {
		return plain
	}
	object, _ := value.(Object)
	return object
}

// with returns a copy that has more fields.
func (o Object) with(fields Object) Object {
	merged := Object{}
	maps.Copy(merged, o)
	maps.Copy(merged, fields)
	return merged
}

// store has each kind's objects, oldest first.
type store map[string][]Object

func (s store) add(kind string, fields Object) Object {
	object := Object{"id": string(uuid.NewUUID()), "revision_number": 1, "tags": []any{}}.with(fields)
	s[kind] = append(s[kind], object)
	return object
}

func (s store) where(kind, field string, value any) []Object {
	return slices.DeleteFunc(slices.Clone(s[kind]), func(o Object) bool { return o[field] != value })
}

func (s store) get(kind, id string) Object {
	if found := s.where(kind, "id", id); len(found) > 0 {
		return found[0]
	}
	return nil
}

func (s store) remove(kind, field string, value any) {
	s[kind] = slices.DeleteFunc(s[kind], func(o Object) bool { return o[field] == value })
}

func rangeOf(subnet Object) netip.Prefix {
	prefix, _ := netip.ParsePrefix(subnet.Text("cidr"))
	return prefix
}

// allocate returns the wanted address or else the lowest free one, or "" if that is taken.
func (s store) allocate(subnet Object, wanted string) string {
	used := map[string]bool{}
	for _, port := range s.where("ports", "network_id", subnet["network_id"]) {
		for _, fixed := range port.Children("fixed_ips") {
			used[fixed.Text("ip_address")] = true
		}
	}
	for _, ip := range s["floatingips"] {
		used[ip.Text("floating_ip_address")] = true
	}
	if wanted != "" && used[wanted] {
		return ""
	}
	for addr := rangeOf(subnet).Addr().Next(); wanted == ""; addr = addr.Next() {
		if !rangeOf(subnet).Contains(addr) {
			return ""
		}
		if !used[addr.String()] {
			wanted = addr.String()
		}
	}
	return wanted
}

// addPort makes a port with one address in each subnet.
func (s store) addPort(fields Object, subnets []Object, wanted string) Object {
	var fixed []any
	for _, subnet := range subnets {
		fixed = append(fixed, Object{"subnet_id": subnet.ID(), "ip_address": s.allocate(subnet, wanted)})
	}
	return s.add("ports", Object{
		"network_id": subnets[0]["network_id"], "fixed_ips": fixed, "device_id": "", "status": "ACTIVE", "port_security_enabled": true,
		"allowed_address_pairs": []any{}, "security_groups": []any{},
	}.with(fields))
}

// removePorts leaves their floating IPs allocated, as Neutron does.
func (s store) removePorts(field string, value any) {
	for _, port := range s.where("ports", field, value) {
		for _, ip := range s.where("floatingips", "port_id", port.ID()) {
			ip["port_id"] = nil
		}
	}
	s.remove("ports", field, value)
}
