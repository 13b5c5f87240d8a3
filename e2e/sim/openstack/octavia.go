package openstack

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"
)

// StampLayout is how Octavia writes times: in UTC, to the second.
const StampLayout = "2006-01-02T15:04:05"

func (c *Cloud) octaviaEndpoints() map[string]handler {
	const base = " /octavia/v2.0/lbaas/"
	list := func(r request) (int, Object) {
		var all []Object
		for _, object := range c.store[kindOf(r)] {
			if pool := r.PathValue("pool"); pool == "" || object["pool_id"] == pool {
				all = append(all, c.render(kindOf(r), object))
			}
		}
		return c.list(r, kindOf(r), all)
	}
	create := func(r request) (int, Object) { return c.createChild(r, kindOf(r)) }
	return map[string]handler{
		"GET /octavia/{$}": func(request) (int, Object) {
			return http.StatusOK, Object{"versions": []Object{{"id": "v2.0"}, {"id": fmt.Sprint("v2.", c.opts.OctaviaMinor)}}}
		},
		"POST" + base + "loadbalancers": c.createBalancer,
		"GET" + base + "{kind}/{id}": c.on(func(_ request, kind string, object Object) (int, Object) {
			return http.StatusOK, Object{singular(kind): c.render(kind, object)}
		}),
		"GET" + base + "{kind}": list, "GET" + base + "pools/{pool}/members": list,
		"POST" + base + "{kind}": create, "POST" + base + "pools/{pool}/members": create,
		"PUT" + base + "{kind}/{id}": c.on(c.updateChild), "PUT" + base + "pools/{pool}/members/{id}": c.on(c.updateChild),
		"DELETE" + base + "{kind}/{id}": c.on(c.deleteChild), "DELETE" + base + "pools/{pool}/members/{id}": c.on(c.deleteChild),
		"PUT" + base + "pools/{pool}/members": c.replaceMembers,
	}
}

func (c *Cloud) render(kind string, object Object) Object {
	refs := func(kind, field string) []Object {
		all := []Object{}
		for _, other := range c.where(kind, field, object.ID()) {
			all = append(all, Object{"id": other.ID()})
		}
		return all
	}
	links := Object{"loadbalancers": []Object{{"id": object["loadbalancer_id"]}}}
	switch kind {
	case "loadbalancers":
		links = Object{"listeners": refs("listeners", "loadbalancer_id"), "pools": refs("pools", "loadbalancer_id")}
	case "pools":
		links["listeners"] = refs("listeners", "default_pool_id")
		for _, monitor := range refs("healthmonitors", "pool_id") {
			links["healthmonitor_id"] = monitor.ID()
		}
	}
	return object.with(links)
}

// change locks the load balancer for a while, unless the write is refused.
func (c *Cloud) change(lb Object, status string, write func() (int, Object), done func()) (int, Object) {
	if lb == nil {
		return notFound()
	}
	if now := lb["provisioning_status"]; now != "ACTIVE" && (now != "ERROR" || status != "PENDING_DELETE") {
		return fault(http.StatusConflict, "Conflict", "Load Balancer %s is immutable and cannot be updated.", lb.ID())
	}
	code, reply := write()
	if code >= http.StatusBadRequest {
		return code, reply
	}
	lb["provisioning_status"], lb["updated_at"] = status, time.Now().UTC().Format(StampLayout)
	time.AfterFunc(c.opts.PendingTime, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		lb["provisioning_status"], lb["updated_at"] = "ACTIVE", time.Now().UTC().Format(StampLayout)
		if done != nil {
			done()
		}
	})
	return code, reply
}

func (c *Cloud) createBalancer(r request) (int, Object) {
	asked := r.body.Child("loadbalancer")
	subnets := slices.Concat(c.where("subnets", "id", asked["vip_subnet_id"]), c.where("subnets", "network_id", asked["vip_network_id"]))
	if len(subnets) == 0 {
		return fault(http.StatusBadRequest, "Invalid", "VIP must contain one of: vip_port_id, vip_network_id, vip_subnet_id.")
	}
	if c.allocate(subnets[0], asked.Text("vip_address")) == "" {
		return fault(http.StatusConflict, "Conflict", "IP address already allocated.")
	}
	port := c.addPort(Object{"device_owner": "Octavia", "project_id": r.project}, subnets[:1], asked.Text("vip_address"))
	lb := c.add("loadbalancers", asked.with(Object{
		"project_id": r.project, "provisioning_status": "ACTIVE", "vip_port_id": port.ID(), "vip_network_id": port["network_id"],
		"vip_subnet_id": subnets[0].ID(), "vip_address": port.Children("fixed_ips")[0]["ip_address"], "listeners": nil,
	}))
	for _, listener := range asked.Children("listeners") {
		if status, reply := c.addTree(lb, listener); status != 0 {
			c.removeBalancer(lb)
			return status, reply
		}
	}
	return c.change(lb, "PENDING_CREATE", func() (int, Object) { return http.StatusCreated, Object{"loadbalancer": c.render("loadbalancers", lb)} }, func() {
		if c.failingCreates > 0 {
			c.failingCreates--
			lb["provisioning_status"] = "ERROR"
		}
	})
}

// addTree adds a listener of a populated create. It returns zero, or the refusal.
func (c *Cloud) addTree(lb, listener Object) (int, Object) {
	asked := listener.Child("default_pool")
	if status, reply := c.admitChild(lb, "pools", asked); status != 0 {
		return status, reply
	}
	pool := c.addChild(lb, "pools", asked.with(Object{"members": nil, "healthmonitor": nil}))
	for _, member := range asked.Children("members") {
		c.addChild(lb, "members", member.with(Object{"pool_id": pool.ID()}))
	}
	for kind, child := range map[string]Object{"healthmonitors": asked.Child("healthmonitor"), "listeners": listener} {
		if status, reply := c.admitChild(lb, kind, child); status != 0 {
			return status, reply
		}
		if child != nil {
			c.addChild(lb, kind, child.with(Object{"pool_id": pool.ID(), "default_pool_id": pool.ID(), "default_pool": nil}))
		}
	}
	return 0, nil
}

func (c *Cloud) addChild(lb Object, kind string, fields Object) Object {
	return c.add(kind, fields.with(Object{"loadbalancer_id": lb.ID(), "project_id": lb["project_id"], "provisioning_status": "ACTIVE"}))
}

func (c *Cloud) admitChild(lb Object, kind string, fields Object) (int, Object) {
	stream := func(listener Object) bool { return listener["protocol"] != "UDP" && listener["protocol"] != "SCTP" }
	if kind == "listeners" && slices.ContainsFunc(c.where(kind, "loadbalancer_id", lb.ID()), func(other Object) bool {
		return other["protocol_port"] == fields["protocol_port"] && (other["protocol"] == fields["protocol"] || stream(other) && stream(fields))
	}) {
		return fault(http.StatusConflict, "Conflict", "Another Listener on this Load Balancer is already using that port.")
	}
	if fields.Text("default_tls_container_ref") == "missing" {
		return fault(http.StatusBadRequest, "Invalid", "Could not retrieve certificate.")
	}
	unsupported := fields["allowed_cidrs"] != nil && c.opts.OctaviaMinor < 12
	if lb["provider"] == "ovn" {
		unsupported = fields["allowed_cidrs"] != nil || fields["lb_algorithm"] == "ROUND_ROBIN" || fields["protocol"] == "PROXY" || fields["protocol"] == "HTTP" ||
			kind == "healthmonitors" && (fields["type"] == "HTTP" || fields["type"] == "SCTP")
	}
	if unsupported {
		return fault(http.StatusNotImplemented, "NotImplemented", "The provider does not support a requested option.")
	}
	return 0, nil
}

func (c *Cloud) createChild(r request, kind string) (int, Object) {
	fields := r.body.Child(singular(kind))
	if pool := c.get("pools", cmp.Or(r.PathValue("pool"), fields.Text("pool_id"))); pool != nil {
		fields["pool_id"], fields["loadbalancer_id"] = pool.ID(), pool["loadbalancer_id"]
	}
	lb := c.get("loadbalancers", fields.Text("loadbalancer_id"))
	return c.change(lb, "PENDING_UPDATE", func() (int, Object) {
		if status, reply := c.admitChild(lb, kind, fields); status != 0 {
			return status, reply
		}
		return http.StatusCreated, Object{singular(kind): c.addChild(lb, kind, fields)}
	}, nil)
}

func (c *Cloud) balancerOf(object Object) Object {
	return c.get("loadbalancers", cmp.Or(object.Text("loadbalancer_id"), object.ID()))
}

func (c *Cloud) updateChild(r request, kind string, object Object) (int, Object) {
	lb, fields := c.balancerOf(object), r.body.Child(singular(kind))
	return c.change(lb, "PENDING_UPDATE", func() (int, Object) {
		if status, reply := c.admitChild(lb, kind, fields); status != 0 {
			return status, reply
		}
		maps.Copy(object, fields)
		return http.StatusOK, Object{singular(kind): object}
	}, nil)
}

// deleteChild leaves a listener's pool, as Octavia does.
func (c *Cloud) deleteChild(r request, kind string, object Object) (int, Object) {
	if kind == "loadbalancers" {
		return c.change(object, "PENDING_DELETE", func() (int, Object) {
			if r.URL.Query().Get("cascade") != "true" && len(c.where("listeners", "loadbalancer_id", object.ID()))+len(c.where("pools", "loadbalancer_id", object.ID())) > 0 {
				return fault(http.StatusBadRequest, "Invalid", "Cannot delete Load Balancer with children.")
			}
			return http.StatusNoContent, nil
		}, func() { c.removeBalancer(object) })
	}
	return c.change(c.balancerOf(object), "PENDING_UPDATE", func() (int, Object) {
		for _, listener := range c.where("listeners", "default_pool_id", object.ID()) {
			listener["default_pool_id"] = nil
		}
		c.remove("members", "pool_id", object.ID())
		c.remove("healthmonitors", "pool_id", object.ID())
		c.remove(kind, "id", object.ID())
		return http.StatusNoContent, nil
	}, nil)
}

func (c *Cloud) removeBalancer(lb Object) {
	for _, kind := range []string{"listeners", "pools", "members", "healthmonitors"} {
		c.remove(kind, "loadbalancer_id", lb.ID())
	}
	c.removePorts("id", lb["vip_port_id"])
	c.remove("loadbalancers", "id", lb.ID())
}

func (c *Cloud) replaceMembers(r request) (int, Object) {
	pool := c.get("pools", r.PathValue("pool"))
	lb := c.balancerOf(pool)
	return c.change(lb, "PENDING_UPDATE", func() (int, Object) {
		old := c.where("members", "pool_id", pool.ID())
		c.remove("members", "pool_id", pool.ID())
		for _, member := range r.body.Children("members") {
			if i := slices.IndexFunc(old, func(o Object) bool {
				return o["address"] == member["address"] && o["protocol_port"] == member["protocol_port"]
			}); i >= 0 {
				member = old[i].with(member)
			}
			c.addChild(lb, "members", member.with(Object{"pool_id": pool.ID()}))
		}
		return http.StatusAccepted, nil
	}, nil)
}
