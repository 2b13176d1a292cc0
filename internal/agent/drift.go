package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/node"
)

// drift is how the committed spec differs from the one that the node should have.
type drift struct {
	// report is nil until that has been worked out.
	report *controllerlink.Drift
	// valid says that there is a difference, and that the new settings could be applied.
	valid bool
	// seen and credential are what it was worked out from.
	seen       revision
	credential *controllerlink.Credential
	retryAt    time.Time
}

// checkDrift applies what needs no operation, and reports the rest.
func (d *daemon) checkDrift(ctx context.Context) {
	seen, m, credential := d.revision(), d.link.Machine(), d.link.Credential()
	if m == nil || !d.machine.bootstrapped() || d.machine.updating() || time.Now().Before(d.drift.retryAt) ||
		(d.drift.seen == seen && d.drift.credential == credential) {
		return
	}
	desired, spec, err := d.follow(ctx, m)
	if err != nil && classify(err, "").Reason != reasonInvalidSpec {
		if d.drift.retryAt = time.Now().Add(idlePause); ctx.Err() == nil && !errors.Is(err, controllerlink.ErrAPIServerUnreachable) {
			d.drift.valid, d.drift.seen, d.drift.report = false, revision{}, &controllerlink.Drift{Condition: metav1.Condition{
				Type: v1alpha3.MachineConditionRepavePending, Status: metav1.ConditionUnknown, ObservedGeneration: m.Generation,
				Reason: classify(err, reasonAPIError).Reason, Message: clip("the machine keeps its settings: " + err.Error()),
			}}
		}
		return
	}
	now := d.machine.committed
	changes := now.diff(spec)
	c := metav1.Condition{Type: v1alpha3.MachineConditionRepavePending, Status: metav1.ConditionTrue, ObservedGeneration: m.Generation}
	pending := &v1alpha3.PendingUpdate{
		VersionName: desired.Ref.VersionName, Revision: fingerprint(desired, spec), Disruption: disruption(changes), Fields: changes.Fields(),
	}
	differ := fmt.Sprintf("%s (%s)", strings.Join(pending.Fields, ", "), pending.Disruption)
	switch {
	case err != nil:
		c.Reason, c.Message = reasonInvalidSpec, clip("the machine keeps its settings, because the new ones are not valid: "+err.Error())
		pending.Disruption, pending.Fields = v1alpha3.DisruptionLive, nil
	case len(changes) == 0:
		c.Status, c.Reason, c.Message, pending = metav1.ConditionFalse, "UpToDate", "the machine runs the wanted settings", nil
	case desired.Ref == now.Configuration.Ref:
		c.Reason, c.Message = "SettingsChanged", "these settings now differ from the machine's: "+differ
	case desired.Ref.UID == "":
		c.Reason = "NoConfiguration"
		c.Message = fmt.Sprintf("the machine keeps %s, which it is no longer given; without it, these differ: %s", now.Configuration, differ)
	default:
		c.Reason, c.Message = "NewVersion", fmt.Sprintf("%s differs from what the machine runs in: %s", desired, differ)
	}
	d.drift = drift{
		report: &controllerlink.Drift{Condition: c, Pending: pending}, valid: err == nil && pending != nil, seen: seen, credential: credential,
	}
}

// follow returns what the node should run. On the way it applies the live settings that come from anywhere but a new
// version, and takes on a new version that changes nothing here.
func (d *daemon) follow(ctx context.Context, m *v1alpha3.Machine) (configuration, node.Spec, error) {
	// Settings that are not valid under the committed version are reported below, unless the desired one mends them.
	var refused error
	if held, err := d.resolve(ctx, d.machine.committed.Configuration, m.Spec); err == nil {
		if refused = d.machine.checkDNS(ctx, held); refused != nil {
			held.LocalDNS = d.machine.committed.Spec.LocalDNS
		}
		if err := d.machine.setLive(held); err != nil {
			return configuration{}, node.Spec{}, err
		}
	}
	desired, spec, err := d.wanted(ctx, m)
	if desired.Ref == d.machine.committed.Configuration.Ref {
		err = cmp.Or(err, refused)
	}
	if now := *d.machine.committed; err == nil && desired.Ref != now.Configuration.Ref && len(now.diff(spec)) == 0 {
		slog.Info("taking on settings that change nothing on this host", "version", desired)
		now.Configuration = desired
		err = d.machine.save(now)
	}
	return desired, spec, err
}

func disruption(changes node.Changes) v1alpha3.Disruption {
	return v1alpha3.Disruption(changes.Disruption())
}

// fingerprint leaves out the live fields that the controller grants, which hold secrets and change by themselves.
func fingerprint(c configuration, spec node.Spec) string {
	spec.Live = node.Live{}
	raw, _ := json.Marshal(spec) // A spec is stored as JSON.
	return fmt.Sprintf("%.6x", sha256.Sum256(append(raw, c.Ref.UID...)))
}
