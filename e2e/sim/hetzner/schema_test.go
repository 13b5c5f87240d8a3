package hetzner

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

type countingT struct {
	*testing.T
	errors int
}

func (c *countingT) Errorf(string, ...any) { c.errors++ }

func TestTheSchemaCheckSeesBadRequestsAndReplies(t *testing.T) {
	if os.Getenv(SchemaEnv) == "" {
		t.Skip(SchemaEnv + " names no schema")
	}
	const route, refusal = `{"destination": "10.1.0.0/24", "gateway": "10.0.0.2"}`, `{"error": {"code": "conflict", "message": ""}}`
	for _, c := range []struct {
		request, reply string
		errors         int
	}{{route, refusal, 0}, {`{"destination": "10.1.0.0/24"}`, refusal, 1}, {route, `{"error": "conflict"}`, 1}} {
		counter := &countingT{T: t}
		request := httptest.NewRequest(http.MethodPost, "/v1/networks/1/actions/add_route", strings.NewReader(c.request))
		request.Header.Set("Content-Type", "application/json")
		checkSchema(counter, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusConflict)
			_, _ = w.Write([]byte(c.reply))
		})).ServeHTTP(httptest.NewRecorder(), request)
		if counter.errors != c.errors {
			t.Errorf("%s and %s: %d errors, want %d", c.request, c.reply, counter.errors, c.errors)
		}
	}
}
