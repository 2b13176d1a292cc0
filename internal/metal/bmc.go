package metal

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/redfish"
)

// bmcError tells a BMC's errors from the API server's.
type bmcError struct{ error }

func (e bmcError) Unwrap() error { return e.error }

// bmcCause returns nil for an error that is not a BMC's.
func bmcCause(err error) error {
	e, _ := errors.AsType[bmcError](err)
	return e.error
}

// refusedByBMC reports whether the BMC has understood a request, and will never carry it out.
func refusedByBMC(err error) bool {
	cause := bmcCause(err)
	_, changed := errors.AsType[*redfish.CertificateError](err)
	return cause != nil && !redfish.Passing(cause) && !errors.Is(cause, redfish.ErrLogin) && !changed
}

// bmc returns the host's system. It returns nil, and no error, while a BMC that is in trouble is given a rest.
func (p *pass) bmc(ctx context.Context) (*redfish.System, error) {
	j := p.job
	// Each save brings the reconciler back at once.
	if p.bmcTroubled() && time.Since(j.lookedAt) < poll {
		return nil, nil
	}
	j.lookedAt = time.Now()
	if j.login == nil {
		if err := p.pin(ctx); err != nil {
			return nil, err
		}
		j.login = p.bmcs.join(*p.Input.Redfish)
	}
	session, err := j.login.open(ctx, p.live)
	inherited := j.session == nil
	if session != j.session {
		j.session, j.system = session, nil
	}
	if err != nil {
		return nil, err
	}
	if path := session.Path(); path != p.BMCSession {
		if inherited && p.BMCSession != "" {
			if err := session.CloseOther(ctx, p.BMCSession); err != nil {
				p.log.Warn("cannot close a predecessor's login", "machine", p.MachineRef, "error", err)
			}
		}
		p.BMCSession = path
		if err := p.save(ctx, p.client); err != nil {
			return nil, err
		}
	}
	if j.system == nil {
		if j.system, err = session.System(ctx, p.Input.Redfish.DeviceID); err != nil {
			return nil, bmcError{err}
		}
		if m := p.machine; m != nil && m.Status.Redfish != nil && m.Status.Redfish.RefusedFingerprint != "" {
			if err := p.noteRefused(ctx, ""); err != nil {
				p.log.Warn("cannot forget a refused certificate", "machine", p.MachineRef, "error", err)
			}
		}
	}
	return j.system, nil
}

// tell saves the intent, and only then gives an order.
func (p *pass) tell(ctx context.Context, order func(context.Context) error) error {
	p.Attempts++
	p.LastAttemptAt = now()
	if err := p.save(ctx, p.client); err != nil {
		return err
	}
	// An order of several requests is cut short no sooner than a single slow one could end.
	ctx, cancel := context.WithTimeout(ctx, max(p.timeouts.BMC, time.Minute))
	defer cancel()
	if err := order(ctx); err != nil {
		return bmcError{err}
	}
	p.bmcAnswered()
	return nil
}

func (p *pass) bmcAnswered() {
	p.set(v1alpha3.MachineOperationTargetConditionBMCAvailable, true, v1alpha3.ReasonSucceeded, "the BMC answers")
	if p.BootMedia != nil {
		p.BootMedia.ReadinessStartedAt = nil
	}
}

func (r *record) bmcTroubled() bool {
	return r.condition(v1alpha3.MachineOperationTargetConditionBMCAvailable).Status == metav1.ConditionFalse
}

// forgiveBMC gives it its full time again.
func (r *record) forgiveBMC() {
	meta.RemoveStatusCondition(&r.Conditions, v1alpha3.MachineOperationTargetConditionBMCAvailable)
}

func (p *pass) hangUp() {
	p.logOut(p.job)
	p.BMCSession = ""
}

// weighBMC returns the failure that a BMC's error amounts to, or nil while it is worth waiting for.
func (p *pass) weighBMC(ctx context.Context, cause error) error {
	url := p.Input.Redfish.URL
	if changed, ok := errors.AsType[*redfish.CertificateError](cause); ok {
		if err := p.noteRefused(ctx, changed.Presented); err != nil {
			return err
		}
		return fail(reasonCertificateChanged, "the BMC at %s shows the certificate %s instead of %s, so it was sent no password; "+
			"if you know why it changed, run `kubectl berth bmc accept %s`", url, changed.Presented, changed.Pinned, p.MachineRef)
	}
	switch ref := p.Input.Redfish.PasswordRef; {
	case errors.Is(cause, redfish.ErrLogin) && p.job.login.wasRefused(ctx, p.live, p.job.session, cause):
		return nil
	case errors.Is(cause, redfish.ErrLogin):
		return fail(reasonLoginRefused, "%v; check the user %q, and the entry %s of Secret %s/%s", cause, p.Input.Redfish.Username, ref.KeyOrDefault(), ref.Namespace, ref.Name)
	case !redfish.Passing(cause):
		return fail(reasonRefused, "the BMC at %s: %v", url, cause)
	}
	p.set(v1alpha3.MachineOperationTargetConditionBMCAvailable, false, reasonUnreachable, cause.Error())
	troubled := p.condition(v1alpha3.MachineOperationTargetConditionBMCAvailable).LastTransitionTime
	if p.BootMedia != nil {
		p.BootMedia.ReadinessStartedAt = &troubled
	}
	if p.job.overdue(since(&troubled), p.timeouts.BMC) {
		if p.hasMedia() && errors.Is(cause, redfish.ErrBusy) { // It answers, so the next stage of the cleanup has a chance.
			p.forgiveBMC()
		}
		return fail(reasonUnreachable, "the BMC at %s has been of no use for %s: %v", url, p.timeouts.BMC, cause)
	}
	p.say("waiting for the BMC: %v", cause)
	return nil
}
