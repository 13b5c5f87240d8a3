package openstack

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

// floatingSource returns where a new floating IP comes from: a network, or "" if there is
// none, and its subnets to try in turn, where "" leaves the choice to Neutron.
func (d *diff) floatingSource(ctx context.Context) (networkID string, subnetIDs []string, err error) {
	if networkID = d.opts.FloatingNetworkID; networkID == "" {
		if networkID, err = d.neutron.externalNetwork(ctx); networkID == "" {
			return "", nil, err
		}
	}
	if d.opts.FloatingSubnetID != "" || d.opts.address.IsValid() || d.opts.FloatingSubnet+d.opts.FloatingSubnetTags == "" {
		return networkID, []string{d.opts.FloatingSubnetID}, nil
	}
	nameMatches, err := subnetNameMatcher(d.opts.FloatingSubnet)
	if err != nil {
		return "", nil, loadbalancers.InvalidSettings(fmt.Errorf("floating-subnet=%q: %w", d.opts.FloatingSubnet, err))
	}
	all, err := d.neutron.subnets.get(ctx, time.Now().Add(-unknownAge))
	for _, subnet := range all {
		if subnet.NetworkID == networkID && subnet.IPVersion == 4 && nameMatches(subnet.Name) && tagsMatch(d.opts.FloatingSubnetTags, subnet.Tags) {
			subnetIDs = append(subnetIDs, subnet.ID)
		}
	}
	if err == nil && len(subnetIDs) == 0 {
		err = loadbalancers.InvalidSettings(fmt.Errorf("floating-subnet=%q and floating-subnet-tags=%q match no subnet of network %s", d.opts.FloatingSubnet, d.opts.FloatingSubnetTags, networkID))
	}
	return networkID, subnetIDs, err
}

// externalNetwork returns the first that has IPv4. One whose subnets the project may not see is given the benefit of the doubt.
func (n *neutron) externalNetwork(ctx context.Context) (string, error) {
	all, err := n.subnets.get(ctx, time.Time{})
	if err != nil {
		return "", err
	}
	isIPv6 := func(id string) bool {
		return slices.ContainsFunc(all, func(subnet subnets.Subnet) bool { return subnet.ID == id && subnet.IPVersion == 6 })
	}
	found, err := n.networks.find(ctx, func(candidate *network) bool {
		return candidate.External && slices.ContainsFunc(candidate.Subnets, func(id string) bool { return !isIPv6(id) })
	})
	if found == nil {
		return "", err
	}
	return found.ID, nil
}

// subnetNameMatcher reads a glob, or a regular expression after "~". A "!" before either negates it.
func subnetNameMatcher(pattern string) (func(name string) bool, error) {
	pattern, negated := strings.CutPrefix(pattern, "!")
	expression, isRegexp := strings.CutPrefix(pattern, "~")
	if !isRegexp && pattern != "" {
		expression = "^" + strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern)) + "$"
	}
	compiled, err := regexp.Compile(expression)
	return func(name string) bool { return compiled.MatchString(name) != negated }, err
}

// tagsMatch reads OCCM's notation: "a,b" has any, "&a,b" has all, "!a,b" lacks some, "!&a,b" has none.
func tagsMatch(notation string, tags []string) bool {
	notation, negated := strings.CutPrefix(notation, "!")
	notation, all := strings.CutPrefix(notation, "&")
	wanted, _ := values.List(values.Text)(notation)
	switch has := sets.New(tags...); {
	case len(wanted) == 0:
		return true
	case all != negated:
		return has.HasAll(wanted...) != negated
	default:
		return has.HasAny(wanted...) != negated
	}
}
