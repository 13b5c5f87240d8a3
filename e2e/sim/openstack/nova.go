package openstack

import (
	"net/http"
	"regexp"
)

func (c *Cloud) novaEndpoints() map[string]handler {
	onServer := func(do func(Object) (int, Object)) handler {
		return func(r request) (int, Object) {
			if server := c.target(r, "servers"); server != nil {
				return do(server)
			}
			return notFound()
		}
	}
	return map[string]handler{
		"GET /image/v2/images":             func(r request) (int, Object) { return c.list(r, "images", c.store["images"]) },
		"GET /compute/v2.1/flavors/detail": func(r request) (int, Object) { return c.list(r, "flavors", c.store["flavors"]) },
		"GET /compute/v2.1/servers":        c.listServers,
		"GET /compute/v2.1/servers/detail": c.listServers,
		"POST /compute/v2.1/servers":       c.createServer,
		"GET /compute/v2.1/servers/{id}":   onServer(func(s Object) (int, Object) { return http.StatusOK, Object{"server": c.renderServer(s)} }),
		"POST /compute/v2.1/servers/{id}/action": onServer(func(s Object) (int, Object) {
			s["status"] = "SHUTOFF"
			return http.StatusAccepted, nil
		}),
		"DELETE /compute/v2.1/servers/{id}": onServer(func(s Object) (int, Object) {
			c.removePorts("device_id", s.ID())
			c.remove("servers", "id", s.ID())
			return http.StatusNoContent, nil
		}),
	}
}

func (c *Cloud) createServer(r request) (int, Object) {
	asked := r.body.Child("server")
	server := c.add("servers", Object{
		"name": asked["name"], "status": "ACTIVE", "project_id": r.project, "OS-EXT-AZ:availability_zone": "nova", "flavor": Object{"original_name": "small"},
	})
	for _, network := range asked.Children("networks") {
		port := Object{"device_id": server.ID(), "device_owner": "compute:nova", "project_id": r.project, "security_groups": []any{c.store["security_groups"][0].ID()}}
		c.addPort(port, c.where("subnets", "network_id", network["uuid"]), "")
	}
	return http.StatusAccepted, Object{"server": Object{"id": server.ID()}}
}

// listServers leaves out those with the field "unlisted", like servers in a cell that is down.
func (c *Cloud) listServers(r request) (int, Object) {
	name, err := regexp.Compile("(?i)" + r.URL.Query().Get("name"))
	if err != nil {
		return fault(http.StatusBadRequest, "BadRequest", "Invalid name.")
	}
	var all []Object
	for _, server := range c.store["servers"] {
		if name.MatchString(server.Text("name")) && server["unlisted"] == nil {
			all = append(all, c.renderServer(server))
		}
	}
	query := r.URL.Query()
	query.Del("name")
	r.URL.RawQuery = query.Encode()
	return c.list(r, "servers", all)
}

// renderServer lists IPv6 first, as the real Nova may.
func (c *Cloud) renderServer(server Object) Object {
	addresses := map[string][]Object{}
	for _, port := range c.where("ports", "device_id", server.ID()) {
		network := c.get("networks", port.Text("network_id")).Text("name")
		for _, fixed := range port.Children("fixed_ips") {
			addresses[network] = append([]Object{{"addr": fixed["ip_address"], "OS-EXT-IPS:type": "fixed"}}, addresses[network]...)
		}
		for _, ip := range c.where("floatingips", "port_id", port.ID()) {
			addresses[network] = append(addresses[network], Object{"addr": ip["floating_ip_address"], "OS-EXT-IPS:type": "floating"})
		}
	}
	return server.with(Object{"addresses": addresses})
}
