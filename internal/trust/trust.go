// Package trust weighs what a host has proved against TrustPolicies. Enrolment and the Machine's condition both go by it.
package trust

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth-project/berth/api/v1alpha3"
)

// Selects reports whether a policy applies to a Machine. One whose selector is not valid applies to none.
func Selects(p *v1alpha3.TrustPolicy, m *v1alpha3.Machine) bool {
	selector, err := metav1.LabelSelectorAsSelector(&p.Spec.MachineSelector)
	return err == nil && selector.Matches(labels.Set(m.Labels))
}

// Failure is one requirement that a host does not meet.
type Failure struct{ Reason, Message string }

// Check returns the first requirement that the evidence does not meet, or nil. A host with a key file has no evidence.
func Check(p v1alpha3.TrustPolicySpec, evidence *v1alpha3.TPMStatus) *Failure {
	if evidence == nil || evidence.Certificate == nil || evidence.Boot == nil {
		return &Failure{"NoTPM", "the host has proved no TPM"}
	}
	boot := evidence.Boot
	switch {
	case p.RequireVerifiedTPM && evidence.Certificate.State != v1alpha3.CertificateVerified:
		return &Failure{"TPMNotVerified", "the TPM is not verified: " + evidence.Certificate.Message}
	case !p.RequireSecureBoot && len(p.AllowedPCRs) == 0:
		return nil
	case boot.Bank == "":
		return &Failure{"BankNotAllowed", boot.Message}
	case boot.Bank == "sha1" && !p.AllowSHA1:
		return &Failure{"BankNotAllowed", "the TPM has only its SHA-1 bank active; turn SHA-256 on in the firmware, or set allowSHA1"}
	case boot.EventLog != v1alpha3.EventLogVerified && !p.AllowUnverifiedLog:
		return &Failure{"EventLogNotVerified", boot.Message}
	case p.RequireSecureBoot && boot.SecureBoot == v1alpha3.SecureBootDisabled:
		return &Failure{"SecureBootOff", "Secure Boot is off"}
	case p.RequireSecureBoot && boot.SecureBoot != v1alpha3.SecureBootEnabled:
		return &Failure{"SecureBootOff", "the event log does not show that Secure Boot is on"}
	case len(p.AllowedPCRs) > 0:
		return checkPCRs(p.AllowedPCRs, boot)
	}
	return nil
}

// checkPCRs explains a miss by the set that comes closest.
func checkPCRs(sets []v1alpha3.PCRSet, boot *v1alpha3.BootStatus) *Failure {
	var closest string
	var fewest []string
	for _, set := range sets {
		if set.Bank != boot.Bank {
			continue
		}
		differing := differences(set, boot)
		if len(differing) == 0 {
			return nil
		}
		if fewest == nil || len(differing) < len(fewest) {
			closest, fewest = set.Name, differing
		}
	}
	if fewest == nil {
		return &Failure{"PCRMismatch", "no set of allowedPCRs is for the host's bank, " + boot.Bank}
	}
	return &Failure{"PCRMismatch", fmt.Sprintf("the boot differs from the closest set, %s: %s", closest, strings.Join(fewest, "; "))}
}

func differences(set v1alpha3.PCRSet, boot *v1alpha3.BootStatus) (differing []string) {
	for _, want := range set.PCRs {
		var got string
		if i := slices.IndexFunc(boot.PCRs, func(p v1alpha3.PCRValue) bool { return p.Index == want.Index }); i >= 0 {
			got = boot.PCRs[i].Value
		}
		if !strings.EqualFold(got, want.Value) {
			differing = append(differing, fmt.Sprintf("PCR %d (%s) is %.12s…, not %.12s…", want.Index, Meaning(want.Index), got, strings.ToLower(want.Value)))
		}
	}
	return differing
}

var meanings = map[int32]string{
	0: "firmware code", 1: "firmware settings and boot order", 2: "option ROMs", 3: "option ROM settings", 4: "boot loader and kernel",
	5: "partition table", 6: "the maker's own use", 7: "Secure Boot state and keys", 8: "GRUB's commands", 9: "initrd and files that the loader read",
	11: "unified kernel image and boot phase", 12: "kernel command line", 13: "system extensions", 14: "shim's keys", 15: "machine ID and volume keys",
}

// Meaning says what a PCR usually measures on Linux.
func Meaning(index int32) string { return cmp.Or(meanings[index], "no usual meaning") }
