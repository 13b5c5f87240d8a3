package stack

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// API is one service. Its methods fail the test on an error.
type API struct {
	*gophercloud.ServiceClient
	t providertest.T
}

// call returns nil for a resource that is not found.
func (a API) call(method, path string, body any) (reply Object) {
	a.t.Helper()
	url := path
	if !strings.Contains(path, "://") {
		url = a.ServiceURL(path)
	}
	opts := &gophercloud.RequestOpts{JSONBody: body, KeepResponseBody: true, OkCodes: []int{200, 201, 202, 204}}
	response, err := a.Request(context.Background(), method, url, opts)
	if gophercloud.ResponseCodeIs(err, http.StatusNotFound) && body == nil {
		return nil
	}
	must(a.t, err)
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&reply); !errors.Is(err, io.EOF) {
		must(a.t, err)
	}
	return reply
}

func collection(path string) string {
	path, _, _ = strings.Cut(path, "?")
	return strings.ReplaceAll(filepath.Base(path), "-", "_")
}

// Get returns the whole reply, or nil if the resource is not found.
func (a API) Get(path string) Object { return a.call(http.MethodGet, path, nil) }

// List returns a collection, from all its pages.
func (a API) List(path string) (all []Object) {
	for key, next := collection(path), path; next != ""; {
		page := a.Get(next)
		all, next = append(all, page.Children(key)...), ""
		for _, link := range page.Children(key + "_links") {
			if link["rel"] == "next" {
				next = link.Text("href")
			}
		}
	}
	return all
}

// Create adds a resource to a collection, and returns it.
func (a API) Create(path string, fields Object) Object {
	key := strings.TrimSuffix(collection(path), "s")
	return a.call(http.MethodPost, path, Object{key: fields}).Child(key)
}

// Put sends body as it is.
func (a API) Put(path string, body Object) { a.call(http.MethodPut, path, body) }

// Delete deletes a resource, unless it is gone already.
func (a API) Delete(path string) { a.call(http.MethodDelete, path, nil) }
