package openstack

import (
	"context"
	"errors"
	"net/http"
	"regexp"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// refusal is a 4xx reply, with the service's own sentence as its message.
type refusal struct {
	gophercloud.ErrUnexpectedResponseCode
}

// Each service wraps its message differently, under one of these keys.
var faultMessage = regexp.MustCompile(`"(?:message|faultstring)":\s*"((?:[^"\\]|\\.)*)"`)

func (r refusal) Error() string {
	if match := faultMessage.FindSubmatch(r.Body); match != nil {
		return http.StatusText(r.Actual) + ": " + string(match[1])
	}
	return r.ErrUnexpectedResponseCode.Error()
}

func (r refusal) Unwrap() error { return r.ErrUnexpectedResponseCode }

// classify marks the errors that say nothing about the request as cloudapi.ErrUnavailable.
func classify(err error) error {
	if _, ours := errors.AsType[*cloudapi.Warning](err); ours || err == nil ||
		errors.Is(err, cloudapi.ErrYielded) || errors.Is(err, cloudapi.ErrUnavailable) || errors.Is(err, context.Canceled) {
		return err
	}
	reply, answered := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	if !answered || reply.Actual >= http.StatusInternalServerError || status(err, http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusRequestTimeout) ||
		// A proxy or a wrong endpoint answers 404 too, but not in the service's words.
		reply.Actual == http.StatusNotFound && !faultMessage.Match(reply.Body) {
		return cloudapi.Unavailable(err)
	}
	return refusal{reply}
}

func status(err error, codes ...int) bool {
	for _, code := range codes {
		if gophercloud.ResponseCodeIs(err, code) {
			return true
		}
	}
	return false
}

// notFound reports whether the service itself said so, in an error that was classified.
func notFound(err error) bool {
	return status(err, http.StatusNotFound) && !errors.Is(err, cloudapi.ErrUnavailable)
}

// unlessGone classifies the error of a write that has nothing left to do if its object is gone.
func unlessGone(err error) error {
	if err = classify(err); notFound(err) {
		return nil
	}
	return err
}

func refusesLogin(err error) bool {
	return status(err, http.StatusUnauthorized, http.StatusBadRequest, http.StatusForbidden)
}

func listAll[T any](ctx context.Context, pager pagination.Pager, extract func(pagination.Page) ([]T, error)) (all []T, err error) {
	err = pager.EachPage(ctx, func(_ context.Context, page pagination.Page) (bool, error) {
		items, err := extract(page)
		all = append(all, items...)
		return true, err
	})
	return all, classify(err)
}
