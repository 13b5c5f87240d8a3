package hetzner

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/gorillamux"

	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// SchemaEnv names the file with the API's OpenAPI schema, which is not part of this project.
const SchemaEnv = "HCLOUD_OPENAPI"

var loadSchema = sync.OnceValues(func() (routers.Router, error) {
	doc, err := openapi3.NewLoader().LoadFromFile(os.Getenv(SchemaEnv))
	if err != nil {
		return nil, err
	}
	doc.Servers = openapi3.Servers{{URL: "/v1"}}
	for _, path := range doc.Paths.Map() {
		path.Servers = nil
	}
	// Two changes of the API since the schema of February 2026, as hcloud-go records them:
	// servers lost their datacenter, and deleting a load balancer returns an action.
	server := doc.Components.Schemas["server"].Value
	server.Required = slices.DeleteFunc(server.Required, func(field string) bool { return field == "datacenter" })
	withAction := doc.Paths.Find("/load_balancers/actions/{id}").Get.Responses.Status(http.StatusOK)
	doc.Paths.Find("/load_balancers/{id}").Delete.Responses.Set("200", withAction)
	// The schema writes status ranges in lower case, which OpenAPI does not allow.
	for _, path := range doc.Paths.Map() {
		for _, operation := range path.Operations() {
			for status, response := range operation.Responses.Map() {
				operation.Responses.Set(strings.ToUpper(status), response)
			}
		}
	}
	return gorillamux.NewRouter(doc)
})

func checkSchema(t providertest.T, api http.Handler) http.Handler {
	if os.Getenv(SchemaEnv) == "" {
		return api
	}
	router, err := loadSchema()
	if err != nil {
		t.Fatalf("loading %s: %v", SchemaEnv, err)
	}
	options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true, SkipSettingDefaults: true}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := context.WithoutCancel(r.Context())
		route, params, err := router.FindRoute(r)
		request := &openapi3filter.RequestValidationInput{Request: r, PathParams: params, Route: route, Options: options}
		if err == nil {
			err = openapi3filter.ValidateRequest(ctx, request)
		}
		reply := httptest.NewRecorder()
		api.ServeHTTP(reply, r)
		if err == nil {
			err = openapi3filter.ValidateResponse(ctx, &openapi3filter.ResponseValidationInput{
				RequestValidationInput: request, Status: reply.Code, Header: reply.Header(), Options: options,
				Body: io.NopCloser(strings.NewReader(reply.Body.String())),
			})
		}
		// A client that was killed half way through its request has broken no schema.
		if err != nil && r.Context().Err() == nil {
			t.Errorf("%s %s departs from the API's schema: %v", r.Method, r.URL, err)
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w) // It is a recorder.
	})
}
