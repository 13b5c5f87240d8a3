// Package all links every provider into a program.
package all

import (
	_ "github.com/causeway-ccm/causeway/pkg/providers/hetzner"   // --cloud-provider=hcloud
	_ "github.com/causeway-ccm/causeway/pkg/providers/openstack" // --cloud-provider=openstack
)
