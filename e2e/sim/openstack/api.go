// Package openstack simulates the parts of Keystone, Nova, Neutron and Octavia that a
// controller and its tests use. It also has what the real lab lacks: ovn, paging and the route limit.
package openstack

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// The one user that the simulator starts with.
const (
	User     = "demo"
	Password = "secret"
	Project  = "demo-project"
	Region   = "RegionOne"
)

// Options shape the cloud. The zero value has Neutron's default limits.
type Options struct {
	// PendingTime is how long a load balancer is locked by each change.
	PendingTime time.Duration
	PageSize    int
	RouteLimit  int
	// NoAtomicRoutes leaves out the extension extraroute-atomic.
	NoAtomicRoutes bool
	// OctaviaMinor is the minor version of Octavia's API.
	OctaviaMinor int
}

// Cloud is the simulator.
type Cloud struct {
	http.Handler
	// URL reaches it without being logged or made to fail.
	URL string

	t    providertest.T
	opts Options

	mu sync.Mutex
	store
	// secrets and tokens map to the project that they are for.
	secrets, tokens map[string]string
	failingCreates  int
	afterWrite      func()
}

// Start runs a simulator that has one external network, until the test ends.
func Start(t providertest.T, opts Options) *Cloud {
	opts.PageSize, opts.RouteLimit, opts.OctaviaMinor = cmp.Or(opts.PageSize, 1000), cmp.Or(opts.RouteLimit, 30), cmp.Or(opts.OctaviaMinor, 26)
	c := &Cloud{t: t, opts: opts, store: store{}, secrets: map[string]string{Password: Project}, tokens: map[string]string{}}
	public := c.add("networks", Object{"name": "public", "router:external": true})
	public["subnets"] = []any{c.add("subnets", Object{"name": "public-a", "network_id": public.ID(), "cidr": "198.18.0.0/24", "ip_version": 4}).ID()}
	open := c.add("security_groups", Object{"name": "default"})
	for _, direction := range []string{"ingress", "egress"} {
		c.add("security_group_rules", Object{"security_group_id": open.ID(), "direction": direction, "ethertype": "IPv4"})
	}
	c.add("flavors", Object{"name": "small"})
	c.add("images", Object{"name": "image"})

	mux := http.NewServeMux()
	mux.HandleFunc("POST /identity/v3/auth/tokens", c.logIn)
	for _, endpoints := range []map[string]handler{c.novaEndpoints(), c.neutronEndpoints(), c.octaviaEndpoints()} {
		for pattern, handle := range endpoints {
			mux.Handle(pattern, c.serve(handle))
		}
	}
	c.Handler = mux
	direct := httptest.NewServer(mux)
	t.Cleanup(direct.Close)
	c.URL = direct.URL
	return c
}

type request struct {
	*http.Request
	project string
	body    Object
}

type handler func(request) (status int, reply Object)

// fault builds an error that has the fields of all three services' errors.
func fault(status int, kind, format string, args ...any) (int, Object) {
	return status, Object{"error": Object{"type": kind}, "message": fmt.Sprintf(format, args...)}
}

func notFound() (int, Object) {
	return fault(http.StatusNotFound, "NotFound", "The resource could not be found.")
}

func (c *Cloud) serve(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		in := request{Request: r}
		_ = json.NewDecoder(r.Body).Decode(&in.body) // Most requests have none.
		c.mu.Lock()
		defer c.mu.Unlock()
		status, reply := fault(http.StatusUnauthorized, "Unauthorized", "The request you have made requires authentication.")
		if in.project = c.tokens[r.Header.Get("X-Auth-Token")]; in.project != "" {
			status, reply = handle(in)
		}
		if c.afterWrite != nil && r.Method != http.MethodGet {
			c.afterWrite()
		}
		c.reply(w, status, reply)
	}
}

func (c *Cloud) reply(w http.ResponseWriter, status int, reply Object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if reply != nil {
		_ = json.NewEncoder(w).Encode(reply) // A client that has gone needs no reply.
	}
}

func (c *Cloud) logIn(w http.ResponseWriter, r *http.Request) {
	var body Object
	_ = json.NewDecoder(r.Body).Decode(&body) // Without one, no secret is found.
	who := body.Child("auth").Child("identity")
	c.mu.Lock()
	defer c.mu.Unlock()
	project := cmp.Or(c.secrets[who.Child("password").Child("user").Text("password")],
		c.secrets[who.Child("application_credential").Text("secret")], c.tokens[who.Child("token").Text("id")])
	if project == "" {
		status, reply := fault(http.StatusUnauthorized, "Unauthorized", "The request you have made requires authentication.")
		c.reply(w, status, reply)
		return
	}
	token, base := string(uuid.NewUUID()), "http://"+r.Host
	if r.TLS != nil {
		base = "https://" + r.Host
	}
	c.tokens[token] = project
	var catalog []Object
	for kind, path := range map[string]string{"compute": "/compute/v2.1", "network": "/network", "load-balancer": "/octavia", "image": "/image"} {
		catalog = append(catalog, Object{"type": kind, "endpoints": []Object{
			{"interface": "public", "region": "Elsewhere", "url": base + "/elsewhere"},
			{"interface": "public", "region": Region, "url": base + path},
		}})
	}
	w.Header().Set("X-Subject-Token", token)
	c.reply(w, http.StatusCreated, Object{"token": Object{"project": Object{"id": project}, "catalog": catalog}})
}

// list filters by any field that the query names, and pages by marker.
func (c *Cloud) list(r request, key string, all []Object) (int, Object) {
	query, page := r.URL.Query(), []Object{}
	skipping := query.Has("marker")
	for _, item := range all {
		matches := !skipping && (item["project_id"] == nil || item["project_id"] == r.project)
		for field := range query {
			_, known := item[field]
			matches = matches && (!known || fmt.Sprint(item[field]) == query.Get(field))
		}
		if skipping = skipping && item.ID() != query.Get("marker"); matches {
			page = append(page, item)
		}
	}
	if len(page) <= c.opts.PageSize {
		return http.StatusOK, Object{key: page}
	}
	query.Set("marker", page[c.opts.PageSize-1].ID())
	next := "http://" + r.Host + r.URL.Path + "?" + query.Encode()
	return http.StatusOK, Object{key: page[:c.opts.PageSize], key + "_links": []Object{{"rel": "next", "href": next}}}
}

// target returns the object that the path names, or nil if it is not the caller's.
func (c *Cloud) target(r request, kind string) Object {
	if found := c.get(kind, r.PathValue("id")); found != nil && (found["project_id"] == nil || found["project_id"] == r.project) {
		return found
	}
	return nil
}

// kindOf returns the kind that the path names. Members have paths of their own, under their pool.
func kindOf(r request) string {
	return strings.ReplaceAll(cmp.Or(r.PathValue("kind"), "members"), "-", "_")
}

// on passes the object that the path names to do.
func (c *Cloud) on(do func(r request, kind string, object Object) (int, Object)) handler {
	return func(r request) (int, Object) {
		if object := c.target(r, kindOf(r)); object != nil {
			return do(r, kindOf(r), object)
		}
		return notFound()
	}
}

func singular(kind string) string { return strings.TrimSuffix(kind, "s") }

// Edit runs change on each object of a kind, such as "ports", behind the controller's back.
func (c *Cloud) Edit(kind string, change func(Object)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, object := range c.store[kind] {
		change(object)
	}
}

// Add stores an object as it is, and returns its ID.
func (c *Cloud) Add(kind string, object Object) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.add(kind, object).ID()
}

// SetSecret makes a password or an application credential's secret valid for a project, or for none if that is "".
func (c *Cloud) SetSecret(secret, project string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.secrets[secret] = project
}

// ExpireTokens makes every client log in again.
func (c *Cloud) ExpireTokens() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.tokens)
}

// FailCreates makes the next new load balancers end in ERROR.
func (c *Cloud) FailCreates(count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failingCreates = count
}

// ForbidEmptyPools fails the test if, from now on, a write leaves a listener that is switched on without a pool or members.
func (c *Cloud) ForbidEmptyPools() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.afterWrite = func() {
		for _, listener := range c.store["listeners"] {
			if listener["admin_state_up"] != false && len(c.where("members", "pool_id", listener.Text("default_pool_id"))) == 0 {
				c.t.Errorf("listener %s was left without members", listener["name"])
			}
		}
	}
}
