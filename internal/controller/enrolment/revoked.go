package enrolment

import (
	"context"
	"fmt"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
)

// checkNotRevoked comes before every way in, and again once the token is made. A revocation that the second look
// misses finds the pin and the account already there.
func (s *server) checkNotRevoked(ctx context.Context, host proven) error {
	revoked, err := fleet.Revoked(ctx, s.live, string(host.key()))
	if err != nil {
		return fmt.Errorf("look for a revocation: %w", err)
	}
	if revoked {
		return refuse(enroll.ReasonKeyRevoked, "this host's key, %s, is revoked, and no token or approval admits it; ask the cluster's operator", host.key())
	}
	return nil
}

// checkNotBarred refuses a node name for which a revoked host may still hold a certificate.
func (s *server) checkNotBarred(ctx context.Context, nodeName string) error {
	barring, err := fleet.Barring(ctx, s.client, nodeName)
	if err != nil || len(barring) == 0 {
		return err
	}
	return refuse(enroll.ReasonNameTaken, "the node name %s is barred by RevokedKey %s, since a revoked host may still hold a certificate for it; "+
		"join under another name, or set spec.kubernetes.nodeRef.name of the Machine", nodeName, barring[0].Name)
}
