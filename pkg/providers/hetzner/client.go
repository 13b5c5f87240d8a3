package hetzner

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/causeway-ccm/causeway/internal/metrics"
	"github.com/causeway-ccm/causeway/internal/version"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// callTimeout and the core's pause between retries add up to less than the 15 s
// in which Causeway catches up after an API that hung answers again.
const callTimeout = 10 * time.Second

func newClient(cfg *config, tokens *tokenSource, budget *budget) *hcloud.Client {
	pool := http.DefaultTransport.(*http.Transport).Clone()
	pool.MaxIdleConnsPerHost = widestLane
	// The time-out is on an inner client, so that it does not run while a call waits for budget.
	inner := &http.Client{Transport: metrics.CountRequests(pool), Timeout: callTimeout}
	opts := []hcloud.ClientOption{
		hcloud.WithEndpoint(cfg.endpoint),
		hcloud.WithApplication("causeway", version.String()),
		hcloud.WithHTTPClient(&http.Client{Transport: &transport{client: inner, tokens: tokens, budget: budget}}),
		hcloud.WithInstrumentation(legacyregistry.Registerer()),
		// The SDK would repeat a POST that timed out, which may have taken effect.
		hcloud.WithRetryOpts(hcloud.RetryOpts{MaxRetries: 0}),
	}
	if cfg.debug {
		opts = append(opts, hcloud.WithDebugWriter(os.Stderr))
	}
	return hcloud.NewClient(opts...)
}

// transport signs each call with the current token, and keeps it within the budget.
type transport struct {
	client *http.Client
	tokens *tokenSource
	budget *budget
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	// A token on trial may be another project's, with a budget of its own.
	token, trial := ctx.Value(trialKey{}).(string)
	if !trial {
		token = t.tokens.token(ctx)
		if err := t.budget.spend(ctx); err != nil {
			return nil, err
		}
	}
	request = request.Clone(ctx)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := t.client.Do(request)
	if err == nil && !trial {
		t.budget.observe(response.Header)
	}
	return response, err
}

// classify marks the errors that say nothing about the request as cloudapi.ErrUnavailable.
func classify(err error) error {
	if err == nil || errors.Is(err, cloudapi.ErrYielded) || errors.Is(err, context.Canceled) {
		return err
	}
	apiErr, answered := errors.AsType[hcloud.Error](err)
	if !answered || apiErr.Response().StatusCode >= http.StatusInternalServerError ||
		hcloud.IsError(err, hcloud.ErrorCodeRateLimitExceeded, hcloud.ErrorCodeUnauthorized, hcloud.ErrorCodeMaintenance, hcloud.ErrorCodeTimeout) {
		return cloudapi.Unavailable(err)
	}
	return err
}

func formatID(id int64) string { return strconv.FormatInt(id, 10) }
