// Package sim is what the cloud simulators have in common: a loopback server
// with a delay, a call log and injected faults.
package sim

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// Fault makes the calls that it matches fail.
type Fault struct {
	// Match is a regular expression on "METHOD /path?query". Empty matches every call.
	Match string
	// Times is how many calls fail. Zero means all, until the fault is lifted.
	Times int
	// Status and Body are the reply.
	Status int
	Body   string
	// AfterEffect lets the call take effect before its reply is replaced.
	AfterEffect bool
	// Hang holds the call until the client gives up.
	Hang bool
}

type fault struct {
	Fault
	pattern *regexp.Regexp
}

// Front stands before a simulated API.
type Front struct {
	api     http.Handler
	latency time.Duration

	mu     sync.Mutex
	calls  providertest.Calls
	faults []*fault
}

// NewFront delays each reply of api by latency.
func NewFront(api http.Handler, latency time.Duration) *Front {
	return &Front{api: api, latency: latency}
}

// Serve listens on loopback until the test ends, and returns the URL.
func (f *Front) Serve(t providertest.T) string {
	server := httptest.NewServer(f)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// Inject adds a fault, and returns the function that lifts it.
func (f *Front) Inject(spec Fault) (lift func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	injected := &fault{spec, regexp.MustCompile(spec.Match)}
	f.faults = append(f.faults, injected)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.faults = slices.DeleteFunc(f.faults, func(other *fault) bool { return other == injected })
	}
}

// Calls returns the call log.
func (f *Front) Calls() providertest.Calls {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.calls)
}

func (f *Front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call := providertest.Call{Method: r.Method, URL: r.URL.RequestURI()}
	fault := f.faultFor(call)
	reply := httptest.NewRecorder()
	// Half the delay on the way in and half on the way out, as on a network.
	time.Sleep(f.latency / 2)
	if fault == nil || fault.AfterEffect {
		f.api.ServeHTTP(reply, r)
	}
	if fault != nil {
		reply = httptest.NewRecorder()
		reply.Code = fault.Status
		reply.Header().Set("Content-Type", "application/json")
		reply.Body.WriteString(fault.Body)
	}
	call.Status = reply.Code
	f.mu.Lock()
	f.calls = append(f.calls, call)
	f.mu.Unlock()
	if fault != nil && fault.Hang {
		<-r.Context().Done()
		return
	}
	time.Sleep(f.latency / 2)
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = reply.Body.WriteTo(w) // A client that has gone needs no reply.
}

func (f *Front) faultFor(call providertest.Call) *Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, fault := range f.faults {
		if !fault.pattern.MatchString(call.String()) {
			continue
		}
		if fault.Times--; fault.Times == 0 {
			f.faults = slices.Delete(f.faults, i, i+1)
		}
		return new(fault.Fault)
	}
	return nil
}
