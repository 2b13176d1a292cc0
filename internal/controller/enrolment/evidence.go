package enrolment

import (
	"context"
	"encoding/pem"
	"fmt"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/bootlog"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/trust"
)

// noteEvery spares the API server a write for each try of a host that keeps being refused, or keeps waiting.
const noteEvery = 10 * time.Minute

// examine returns what a host's TPM has shown, or nil for a key file.
func examine(host proven, e enroll.Evidence, trusted makers) *v1alpha3.TPMStatus {
	if host.keyType != v1alpha3.KeyTypeTPM {
		return nil
	}
	boot := bootlog.Examine(host.pcrs, e.EventLog)
	if boot.EventLog == v1alpha3.EventLogMissing && boot.Bank != "" && e.EventLogError != "" {
		boot.Message = "the host could not read its event log: " + e.EventLogError
	}
	boot.Message = shown(boot.Message, 400)
	return &v1alpha3.TPMStatus{
		EKPublicKey: string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: host.publicKey})),
		Certificate: trusted.judge(host.publicKey, e), Boot: &boot,
	}
}

// shown makes a host's text fit for a status and a terminal.
func shown(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, brief.Clip(text, limit))
}

// record puts the evidence on the Machine to which its key is pinned.
func (s *server) record(ctx context.Context, m *v1alpha3.Machine, evidence *v1alpha3.TPMStatus) error {
	if evidence == nil {
		return nil
	}
	next := *evidence
	if before := m.Status.TPM; before != nil && before.AttestedAt != nil && time.Since(before.AttestedAt.Time).Abs() < noteEvery {
		if next.AttestedAt = before.AttestedAt; equality.Semantic.DeepEqual(before, &next) {
			return nil
		}
	}
	next.AttestedAt = new(metav1.Now())
	return fleet.ApplyStatus(ctx, s.client, m, "evidence", v1alpha3.MachineStatus{TPM: &next})
}

// enforce refuses a host that fails an enforced TrustPolicy.
func (s *server) enforce(ctx context.Context, m *v1alpha3.Machine, evidence *v1alpha3.TPMStatus) error {
	var policies v1alpha3.TrustPolicyList
	if err := s.live.List(ctx, &policies); err != nil {
		return fmt.Errorf("read the trust policies: %w", err)
	}
	for _, p := range policies.Items {
		if p.Spec.Mode != v1alpha3.TrustModeEnforce || !trust.Selects(&p, m) {
			continue
		}
		if failure := trust.Check(p.Spec, evidence); failure != nil {
			return refuse(enroll.ReasonPolicyFailed, "this host fails TrustPolicy %s, and gets no token until either changes: %s", p.Name, failure.Message)
		}
	}
	return nil
}
