package operation

import (
	"fmt"

	"github.com/berth-project/berth/api/v1alpha3"
)

// The reasons why an operation cannot be carried out on a Machine.
const (
	ReasonNoExecutor = "NoExecutor"
	ReasonNoBMC      = "NoBMC"
)

// BareMetal reports whether a Machine's host is the metal controller's.
func BareMetal(m *v1alpha3.Machine) bool { return m.Spec.Netboot() != nil && otherOwner(m) == "" }

// otherOwner names the field that gives a Machine's host to a provider, if one does.
func otherOwner(m *v1alpha3.Machine) string {
	switch host := m.Spec.Host; {
	case host != nil && host.Azure != nil:
		return "spec.host.azure"
	case host != nil && host.External != nil:
		return "spec.host.external"
	case m.Spec.Provider != "":
		return "spec.provider"
	}
	return ""
}

// CheckMetal says why no metal controller could carry out an out-of-band kind on a Machine.
func CheckMetal(kind v1alpha3.OperationKind, m *v1alpha3.Machine) (reason string, err error) {
	switch netboot, owner := m.Spec.Netboot(), otherOwner(m); {
	case owner != "":
		return ReasonNoExecutor, fmt.Errorf("%s needs control of the host, and Machine %s has %s; Berth has no driver for a provider", kind, m.Name, owner)
	case netboot == nil:
		return ReasonNoExecutor, fmt.Errorf("%s needs control of the host, and Machine %s has no spec.host.netboot; "+
			"`kubectl berth bmc probe -o yaml` prints that from the host's BMC", kind, m.Name)
	case netboot.Redfish == nil && kind != v1alpha3.OperationHostReplace:
		return ReasonNoBMC, fmt.Errorf("%s needs a BMC, and Machine %s names none; set redfish in its netboot settings", kind, m.Name)
	}
	return "", nil
}
