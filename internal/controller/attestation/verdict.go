package attestation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/trust"
)

// shelfLife is that of a token. A host that has changed its boot could otherwise keep its verdict by not renewing.
const shelfLife = 24 * time.Hour

// lacking says why a Machine has no evidence to go by, or returns "".
func lacking(m *v1alpha3.Machine, now time.Time) string {
	switch proved := m.Status.TPM; {
	case fleet.KeyHash(m) == "":
		return "no host has joined"
	case m.IsRevoked():
		return "the host's key is revoked"
	case m.Status.Identity.KeyType != v1alpha3.KeyTypeTPM:
		return ""
	case proved == nil || proved.AttestedAt == nil:
		return "the host has not proved its boot yet"
	case now.Sub(proved.AttestedAt.Time) >= shelfLife:
		return "the host has proved nothing since " + proved.AttestedAt.UTC().Format(time.RFC3339)
	}
	return ""
}

func check(p *v1alpha3.TrustPolicy, m *v1alpha3.Machine) *trust.Failure {
	if m.Status.Identity.KeyType != v1alpha3.KeyTypeTPM {
		return trust.Check(p.Spec, nil)
	}
	return trust.Check(p.Spec, m.Status.TPM)
}

// verdict is what all policies together make of a Machine.
type verdict struct {
	// condition is nil if no policy selects the Machine.
	condition *metav1.Condition
	passed    []string
	// enforced is set if an enforced policy selects the Machine, and untrusted if its last evidence does not pass one.
	enforced, untrusted bool
}

func judge(policies []v1alpha3.TrustPolicy, m *v1alpha3.Machine, now time.Time) (v verdict) {
	policies = slices.DeleteFunc(slices.Clone(policies), func(p v1alpha3.TrustPolicy) bool { return !trust.Selects(&p, m) })
	if len(policies) == 0 {
		return v
	}
	slices.SortFunc(policies, func(a, b v1alpha3.TrustPolicy) int { return strings.Compare(a.Name, b.Name) })
	unknown := lacking(m, now)
	var reason string
	var failures []string
	for _, p := range policies {
		enforced := p.Spec.Mode == v1alpha3.TrustModeEnforce
		v.enforced = v.enforced || enforced
		if unknown == "" {
			failure := check(&p, m)
			if failure == nil {
				v.passed = append(v.passed, p.Name)
				continue
			}
			reason, failures = cmp.Or(reason, failure.Reason), append(failures, fmt.Sprintf("%s (%s): %s", p.Name, p.Spec.Mode, failure.Message))
		}
		v.untrusted = v.untrusted || enforced
	}
	// A reset is the host's own word, so it lifts no taint. It brings none either, which would keep the Node from going.
	if m.WasReset() {
		unknown, v.passed = "the host was reset", nil
	}
	c := &metav1.Condition{Type: v1alpha3.MachineConditionAttested, ObservedGeneration: m.Generation}
	switch {
	case unknown != "":
		c.Status, c.Reason, c.Message = metav1.ConditionUnknown, "NoEvidence", unknown
	case len(failures) > 0:
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, reason, brief.Clip("fails "+strings.Join(failures, ". Fails "), 2000)
	default:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, "Passed", "passes "+brief.Some(v.passed)
	}
	v.condition = c
	return v
}
