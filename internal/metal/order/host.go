package order

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/imaging"
)

// Keys returns the keys that a Machine is bound to: the one that it lists, and the one pinned to it.
func Keys(m *v1alpha3.Machine) (keys []string) {
	if _, listed := m.ListedKey(); listed != "" {
		keys = append(keys, listed)
	}
	if pin := m.Status.Identity; pin != nil && pin.KeyHash != "" {
		keys = append(keys, pin.KeyHash)
	}
	return slices.Compact(keys)
}

// CheckHost says why the host on which an installer runs is not this Machine's, or could never join as it. keyOwners
// are the Machines that are bound to that host's TPM. The installer's word proves nothing, and need not: this guards
// a disk against a mistyped address, and enrolment guards the cluster.
func CheckHost(h imaging.Hello, m *v1alpha3.Machine, netboot *v1alpha3.PXESpec, keyOwners []string) error {
	links, err := Links(netboot.DHCPLeases)
	if err != nil {
		return err
	}
	if len(links) > 0 && !slices.ContainsFunc(links, func(l imaging.Link) bool { return slices.Contains(h.MACs, l.MAC) }) {
		return fmt.Errorf("the host that booted has none of the cards in dhcpLeases, but %s; check the leases and the BMC's address", strings.Join(h.MACs, ", "))
	}
	if h.Architecture != netboot.TargetArchitecture() {
		return fmt.Errorf("the host is %s, and the Machine's architecture %s", h.Architecture, netboot.TargetArchitecture())
	}
	keys := Keys(m)
	if h.EKHash == "" {
		if id := m.Spec.Identity; len(keys) > 0 || id == nil || !id.AllowKeyFile {
			return fmt.Errorf("the host could not join without a usable TPM (%s); enable it in the firmware or, for a Machine "+
				"that is bound to none, set spec.identity.allowKeyFile", h.TPMError)
		}
		return nil
	}
	for _, owner := range keyOwners {
		if owner != m.Name {
			return fmt.Errorf("the host that booted has the TPM of Machine %s; check the leases and the BMC's address", owner)
		}
	}
	for _, key := range keys {
		if key != string(h.EKHash) {
			return fmt.Errorf("the host that booted has the TPM %s, and the Machine is bound to %s; check the leases and the BMC's "+
				"address or, if the mainboard was replaced, run `kubectl berth forget-key %s`", h.EKHash, key, m.Name)
		}
	}
	return nil
}
