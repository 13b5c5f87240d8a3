package hetzner

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
)

// Server is a simulated machine. An address that is not valid is one that it lacks.
type Server struct {
	ID             int64
	Name, Location string
	Off            bool
	// Unlisted keeps it out of listings, as a page that shifts would.
	Unlisted      bool
	IPv4, Private netip.Addr
	IPv6          netip.Prefix
	Aliases       []netip.Addr
	Floating      netip.Addr

	network int64
}

func (s *Server) render() object {
	public := object{"ipv4": nil, "ipv6": nil, "floating_ips": []int64{}}
	if s.IPv4.IsValid() {
		public["ipv4"] = object{"id": s.ID, "ip": s.IPv4, "blocked": false, "dns_ptr": ""}
	}
	if s.IPv6.IsValid() {
		public["ipv6"] = object{"id": s.ID, "ip": s.IPv6, "blocked": false, "dns_ptr": nil}
	}
	if s.Floating.IsValid() {
		public["floating_ips"] = []int64{s.ID}
	}
	private := []object{}
	if s.Private.IsValid() {
		private = append(private, object{"network": s.network, "ip": s.Private, "alias_ips": append([]netip.Addr{}, s.Aliases...), "mac_address": "86:00:00:00:00:01"})
	}
	return object{
		"id": s.ID, "name": s.Name, "status": map[bool]string{false: "running", true: "off"}[s.Off], "created": created,
		"public_net": public, "private_net": private, "location": location(s.Location).render(), "labels": map[string]string{},
		"server_type": object{
			"id": 1, "name": "cx23", "description": "CX23", "cores": 2, "memory": 4, "disk": 40, "architecture": "x86", "cpu_type": "shared",
			"storage_type": "local", "deprecated": false, "prices": []object{}, "locations": []object{},
		},
		"backup_window": nil, "image": nil, "iso": nil, "included_traffic": 0, "ingoing_traffic": 0, "outgoing_traffic": 0,
		"locked": false, "rescue_enabled": false, "primary_disk_size": 40, "protection": object{"delete": false, "rebuild": false},
	}
}

func listServers(p *project, r *http.Request) (object, *apiError) {
	return list(r, "servers", renderAll(slices.DeleteFunc(sortedByID(p.servers), func(s *Server) bool { return s.Unlisted })))
}

func getServer(p *project, r *http.Request) (object, *apiError) {
	if server := p.servers[pathID(r)]; server != nil {
		return object{"server": server.render()}, nil
	}
	return nil, errNotFound
}

func listFloatingIPs(p *project, r *http.Request) (object, *apiError) {
	var all []object
	for _, s := range sortedByID(p.servers) {
		if s.Floating.IsValid() {
			all = append(all, object{
				"id": s.ID, "name": s.Name, "ip": s.Floating, "type": "ipv4", "server": s.ID, "blocked": false, "created": created, "description": nil,
				"dns_ptr": []object{}, "home_location": location(s.Location).render(), "labels": map[string]string{}, "protection": object{"delete": false},
			})
		}
	}
	return list(r, "floating_ips", all)
}

// publicAddresses come from the ranges for benchmarks and documentation.
func publicAddresses(id int64) (netip.Addr, netip.Prefix) {
	return netip.MustParseAddr(fmt.Sprintf("198.18.%d.%d", id/250%256, id%250+1)), netip.MustParsePrefix(fmt.Sprintf("2001:db8:%x::/64", id%0x10000))
}
