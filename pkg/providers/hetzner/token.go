package hetzner

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

const (
	tokenCheckGap = time.Second
	// tokenRetryGap is the pause before a token that was turned down is tried again.
	tokenRetryGap = 10 * time.Second
)

var tokenShape = regexp.MustCompile(`^[[:graph:]]+$`)

func checkToken(token string) error {
	if !tokenShape.MatchString(token) {
		return errors.New("set it to an API token and nothing else")
	}
	return nil
}

// tokenSource follows HCLOUD_TOKEN_FILE. It takes a new token only once that has
// shown the same project: in another, every server and load balancer would look deleted.
type tokenSource struct {
	file        string
	readFile    func(string) ([]byte, error)
	sameProject func(ctx context.Context) (bool, error)
	warn        func(*cloudapi.Warning)

	mu         sync.Mutex
	current    string
	checkedAt  time.Time
	rejected   string
	rejectedAt time.Time
}

// trialKey marks the calls that try out a new token, which is its value.
type trialKey struct{}

func (s *tokenSource) token(ctx context.Context) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != "" && time.Since(s.checkedAt) >= tokenCheckGap {
		s.reload(ctx)
		s.checkedAt = time.Now()
	}
	return s.current
}

func (s *tokenSource) reload(ctx context.Context) {
	content, err := s.readFile(s.file)
	candidate := values.Trim(string(content))
	if err == nil && (candidate == s.current || candidate == s.rejected && time.Since(s.rejectedAt) < tokenRetryGap) {
		return
	}
	if err == nil {
		err = checkToken(candidate)
	}
	if err == nil {
		var same bool
		same, err = s.sameProject(context.WithValue(ctx, trialKey{}, candidate))
		if err != nil && !hcloud.IsError(err, hcloud.ErrorCodeUnauthorized, hcloud.ErrorCodeForbidden) {
			return // An outage is not the token's fault.
		}
		if err == nil && !same {
			err = errors.New("it sees neither this cluster's network nor its servers")
		}
	}
	if err != nil {
		s.rejected, s.rejectedAt = candidate, time.Now()
		s.warn(cloudapi.Warnf("CredentialsRejected", "%s=%q changed, but the previous token stays in use: %v. Put a token of the same project there.", envTokenFile, s.file, err))
		return
	}
	s.current = candidate
	klog.InfoS("Switched to the new token", "file", s.file)
}

// sameProject looks for something known to be in the cluster's project. It calls
// the SDK directly, since its caller may be in the middle of a shared read.
func sameProject(ctx context.Context, network *network, servers *servers, nodes []*v1.Node) (bool, error) {
	networkID, _ := network.resolved.Latest()
	if networkID != 0 {
		if found, _, err := network.client.Network.GetByID(ctx, networkID); err != nil || found != nil {
			return found != nil, err
		}
	}
	known := map[string]bool{}
	for _, node := range nodes {
		if id, err := servers.ServerID(node.Spec.ProviderID); err == nil {
			known[id] = true
		}
	}
	all, err := servers.client.Server.All(ctx)
	for _, server := range all {
		if known[formatID(server.ID)] {
			return true, nil
		}
	}
	return networkID == 0 && len(known) == 0, err
}
