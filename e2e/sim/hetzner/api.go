// Package hetzner simulates the part of the Hetzner Cloud API that a controller uses, for one project.
package hetzner

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/causeway-ccm/causeway/e2e/sim"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// Token is the one that the project starts with.
var Token = strings.Repeat("t", 64)

// Options shape the API. The zero value answers at once, and has the real limits.
type Options struct {
	Latency, ActionTime time.Duration
	// Locks refuses a write to a resource while an action runs on it.
	Locks bool
	// RateLimit is the size of the bucket, which refills in RefillTime.
	RateLimit  int
	RefillTime time.Duration
	RouteLimit int
	// BareCreate makes POST /load_balancers drop the listeners and targets that it is given.
	BareCreate bool
}

// Cloud is the simulator.
type Cloud struct {
	*sim.Front
	URL string

	t    providertest.T
	opts Options

	mu sync.Mutex
	*project
	// tokens maps each valid token to what it sees.
	tokens     map[string]*project
	lastID     int64
	budget     float64
	budgetAt   time.Time
	actions    map[int64]*action
	failing    map[string]int
	afterWrite func()
	mostAtOnce int
}

type project struct {
	servers   map[int64]*Server
	network   *network
	balancers map[int64]*Balancer
}

// Start runs a simulator with the network "k8s" until the test ends. If HCLOUD_OPENAPI
// names the API's schema, any request or reply that departs from it fails the test.
func Start(t providertest.T, opts Options) *Cloud {
	opts.RateLimit, opts.RefillTime = cmp.Or(opts.RateLimit, 3600), cmp.Or(opts.RefillTime, time.Hour)
	opts.RouteLimit = cmp.Or(opts.RouteLimit, 100)
	c := &Cloud{t: t, opts: opts, budget: float64(opts.RateLimit), budgetAt: time.Now(), actions: map[int64]*action{}, failing: map[string]int{}}
	c.project = c.newProject()
	c.tokens = map[string]*project{Token: c.project}

	mux := http.NewServeMux()
	for pattern, handle := range map[string]handler{
		"GET /v1/actions":                                c.listActions,
		"GET /v1/locations":                              listLocations,
		"GET /v1/servers":                                listServers,
		"GET /v1/servers/{id}":                           getServer,
		"GET /v1/floating_ips":                           listFloatingIPs,
		"GET /v1/networks":                               listNetworks,
		"GET /v1/networks/{id}":                          getNetwork,
		"POST /v1/networks/{id}/actions/{command}":       c.actOnNetwork,
		"GET /v1/load_balancer_types":                    listBalancerTypes,
		"GET /v1/load_balancers":                         listBalancers,
		"POST /v1/load_balancers":                        c.createBalancer,
		"GET /v1/load_balancers/{id}":                    getBalancer,
		"PUT /v1/load_balancers/{id}":                    updateBalancer,
		"DELETE /v1/load_balancers/{id}":                 c.deleteBalancer,
		"POST /v1/load_balancers/{id}/actions/{command}": c.actOnBalancer,
		"/": func(*project, *http.Request) (object, *apiError) { return nil, errNotFound },
	} {
		mux.Handle(pattern, c.serve(handle))
	}
	c.Front = sim.NewFront(checkSchema(t, mux), opts.Latency)
	c.URL = c.Serve(t) + "/v1"
	return c
}

func (c *Cloud) newProject() *project {
	return &project{servers: map[int64]*Server{}, balancers: map[int64]*Balancer{}, network: &network{id: c.newID()}}
}

func (c *Cloud) newID() int64 {
	c.lastID++
	return 1000 + c.lastID
}

type (
	object  = map[string]any
	handler func(*project, *http.Request) (object, *apiError)
)

type apiError struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

var errNotFound = &apiError{http.StatusNotFound, "not_found", "resource not found"}

func refuse(code, format string, args ...any) *apiError {
	return &apiError{http.StatusUnprocessableEntity, code, fmt.Sprintf(format, args...)}
}

func (c *Cloud) serve(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		var reply object
		var failure *apiError
		if project := c.tokens[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]; project == nil {
			failure = &apiError{http.StatusUnauthorized, "unauthorized", "unable to authenticate"}
		} else if failure = c.charge(w.Header()); failure == nil {
			reply, failure = handle(project, r)
		}
		status := http.StatusOK
		if failure != nil {
			status, reply = failure.status, object{"error": failure}
		} else if r.Method == http.MethodPost {
			status = http.StatusCreated
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		if err := json.NewEncoder(w).Encode(reply); err != nil {
			c.t.Errorf("encoding the reply to %s: %v", r.URL, err)
		}
	}
}

func (c *Cloud) charge(header http.Header) (failure *apiError) {
	limit, now := float64(c.opts.RateLimit), time.Now()
	perSecond := limit / c.opts.RefillTime.Seconds()
	c.budget, c.budgetAt = min(limit, c.budget+now.Sub(c.budgetAt).Seconds()*perSecond), now
	if c.budget < 1 {
		failure = &apiError{http.StatusTooManyRequests, "rate_limit_exceeded", "limit of requests per hour reached"}
	} else {
		c.budget--
	}
	header.Set("RateLimit-Limit", strconv.Itoa(c.opts.RateLimit))
	header.Set("RateLimit-Remaining", strconv.Itoa(int(c.budget)))
	header.Set("RateLimit-Reset", strconv.FormatInt(now.Unix()+int64(math.Ceil((limit-c.budget)/perSecond)), 10))
	return failure
}

func decode[T any](r *http.Request) (body T, failure *apiError) {
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return body, &apiError{http.StatusBadRequest, "json_error", err.Error()}
	}
	return body, nil
}

func pathID(r *http.Request) int64 {
	id, _ := strconv.ParseInt(r.PathValue("id"), 10, 64) // Zero is no resource's ID.
	return id
}
