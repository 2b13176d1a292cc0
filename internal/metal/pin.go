package metal

import (
	"cmp"
	"context"

	"k8s.io/client-go/util/retry"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/redfish"
)

// pin settles which certificate the BMC must show, and has that stored before any password is sent.
func (p *pass) pin(ctx context.Context) error {
	spec := p.Input.Redfish
	if spec.CertFingerprint == "" {
		var pinned, seen string
		if err := p.changePins(ctx, func(s *v1alpha3.RedfishStatus) (err error) {
			if s.CertFingerprint == "" && seen == "" {
				if seen, err = redfish.Fingerprint(ctx, spec.URL, spec.LegacyTLS); err != nil {
					return bmcError{err}
				}
			}
			s.CertFingerprint = cmp.Or(s.CertFingerprint, seen)
			pinned = s.CertFingerprint
			return nil
		}); err != nil {
			return err
		}
		spec.CertFingerprint = pinned
	}
	if p.BootMedia != nil {
		p.BootMedia.CertFingerprint = spec.CertFingerprint
	}
	return p.save(ctx, p.client)
}

// noteRefused keeps the certificate that `bmc accept` would pin. An empty one says that the BMC shows its own again,
// so that nobody accepts an impostor's after it has gone.
func (p *pass) noteRefused(ctx context.Context, fingerprint string) error {
	err := p.changePins(ctx, func(s *v1alpha3.RedfishStatus) error {
		s.RefusedFingerprint = fingerprint
		return nil
	})
	if _, gone := failed(err); gone {
		return nil
	}
	return err
}

// changePins edits the Machine's status.redfish. That is of the BMC which the Machine names now, so nothing is stored
// if the operation began with another.
func (p *pass) changePins(ctx context.Context, change func(*v1alpha3.RedfishStatus) error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		m, err := fleet.MachineNamed(ctx, p.live, p.MachineRef)
		if err != nil {
			return err
		} else if m == nil {
			return fail(reasonMachineDeleted, "Machine %s was deleted", p.MachineRef)
		}
		before := *cmp.Or(m.Status.Redfish, &v1alpha3.RedfishStatus{})
		after := before
		if err := change(&after); err != nil || after == before || bmcURL(m.Spec.Netboot()) != p.Input.Redfish.URL {
			return err
		}
		var status v1alpha3.MachineStatus
		if after != (v1alpha3.RedfishStatus{}) { // The API server refuses an object that has lost its last field.
			status.Redfish = &after
		}
		return fleet.ApplyStatus(ctx, p.client, m, writer, status)
	})
}

// bmcURL returns a BMC's address in its one spelling, or "" if there is none that can be used.
func bmcURL(n *v1alpha3.PXESpec) string {
	if n == nil || n.Redfish == nil {
		return ""
	}
	address, _ := redfish.ParseURL(n.Redfish.URL)
	return address
}
