package routes

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/causeway-ccm/causeway/internal/values"
)

// ClusterCIDRs is the value of --cluster-cidr: the only space in which routes are deleted.
type ClusterCIDRs []netip.Prefix

// ParseClusterCIDRs reads one range, or one of each IP family.
func ParseClusterCIDRs(flag string) (ClusterCIDRs, error) {
	ranges, err := values.List(parseClusterCIDR)(flag)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--cluster-cidr=%q: %w", flag, err)
	case len(ranges) == 0:
		return nil, errors.New("--cluster-cidr is required while routes are on: " +
			"set it to the cluster's pod range, such as 10.244.0.0/16, or pass --configure-cloud-routes=false")
	case len(ranges) > 2 || len(ranges) == 2 && ranges[0].Addr().Is4() == ranges[1].Addr().Is4():
		return nil, fmt.Errorf("--cluster-cidr=%q: give one range, or one IPv4 and one IPv6 range", flag)
	}
	return ranges, nil
}

func parseClusterCIDR(text string) (netip.Prefix, error) {
	prefix, err := values.Prefix(text)
	if err == nil && prefix.Bits() == 0 {
		return prefix, errors.New("that would make every route the cluster's to delete; use the pod range")
	}
	return prefix, err
}

// Contains reports whether the whole of destination lies inside a range of its family.
// Overlap is not enough: 10.244.0.0/14 starts inside 10.244.0.0/16.
func (c ClusterCIDRs) Contains(destination netip.Prefix) bool {
	return slices.ContainsFunc(c, func(cidr netip.Prefix) bool {
		return cidr.Bits() <= destination.Bits() && cidr.Contains(destination.Addr())
	})
}

// String returns the ranges as the flag takes them.
func (c ClusterCIDRs) String() string {
	texts := make([]string, len(c))
	for i, cidr := range c {
		texts[i] = cidr.String()
	}
	return strings.Join(texts, ",")
}
