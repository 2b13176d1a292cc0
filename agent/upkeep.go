package agent

import (
	"context"
	"log/slog"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/controllerlink"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/resolve"
)

// upkeepSteps keep a joined host in the cluster. They touch the network only when something is amiss.
func (d *daemon) upkeepSteps(asked bool) []step {
	return []step{
		{name: "enrol", reason: reasonEnrolmentFailed, run: func(ctx context.Context) error {
			// Routine renewal is the link's own work.
			if asked || d.link.Credential() == nil || d.link.HasJoinToken() {
				return d.link.Connect(ctx)
			}
			return nil
		}},
		{name: "follow", reason: reasonStagingFailed, run: func(context.Context) error {
			wanted := d.machine.committed.Spec
			wanted.Live = resolve.Live(d.link.Credential().Grant, d.cfg.Node)
			return d.machine.setLive(wanted)
		}},
		{name: "certify", reason: reasonCertificateNotIssued, run: d.replaceLostCertificate},
		{name: "bundle", reason: reasonImagePullFailed, run: d.loadBundle},
	}
}

// replaceLostCertificate brings back a node that was off for so long that the kubelet could not rotate in time.
func (d *daemon) replaceLostCertificate(ctx context.Context) error {
	name := d.machine.committed.Spec.Name
	if controllerlink.HasKubeletCertificate(kubeletPKI(d.state), name) {
		return nil
	}
	if err := d.ensureCertificate(ctx, name); err != nil {
		return err
	}
	slog.Info("replaced the kubelet's certificate, which was missing or had run out")
	if !d.machine.running.Alive() {
		return nil
	}
	return d.machine.running.RestartUnit(ctx, node.KubeletUnit)
}

func (d *daemon) ensureCertificate(ctx context.Context, nodeName string) error {
	pki := kubeletPKI(d.state)
	if controllerlink.HasKubeletCertificate(pki, nodeName) {
		return nil
	}
	if granted := d.link.Credential().Grant.NodeName; granted != nodeName {
		return newProblem(reasonInvalidSpec, needsPerson,
			"the machine runs as node %s, but its Machine now names node %s; set spec.kubernetes.nodeRef back", nodeName, granted)
	}
	if err := durable.MkdirAll(d.state.Data(), 0o700); err != nil {
		return err
	}
	return d.link.IssueKubeletCertificate(ctx, pki)
}

// resolve returns the spec that the node should have now.
func (d *daemon) resolve(ctx context.Context, machine v1alpha3.MachineSpec) (node.Spec, error) {
	cluster, err := d.link.ClusterConfig(ctx)
	if err != nil {
		return node.Spec{}, err
	}
	return resolve.Spec(resolve.Inputs{Grant: d.link.Credential().Grant, Cluster: cluster, Machine: machine, Host: d.cfg.Node})
}

// drift is how the committed spec differs from the one that the node would get now.
type drift struct {
	condition *metav1.Condition
	needsSlot bool
	// seen and credential are what it was worked out from.
	seen       revision
	credential *controllerlink.Credential
	retryAt    time.Time
}

func (d *daemon) checkDrift(ctx context.Context) {
	seen, m, credential := d.revision(), d.link.Machine(), d.link.Credential()
	if m == nil || !d.machine.bootstrapped() || time.Now().Before(d.drift.retryAt) || (d.drift.seen == seen && d.drift.credential == credential) {
		return
	}
	c := &metav1.Condition{Type: v1alpha3.MachineConditionRepavePending, Status: metav1.ConditionTrue, ObservedGeneration: m.Generation}
	wanted, err := d.resolve(ctx, m.Spec)
	if err == nil {
		err = d.machine.setLive(wanted)
	}
	fields := d.machine.committed.Spec.RepaveFields(wanted)
	switch {
	case err != nil && classify(err, "").Reason != reasonInvalidSpec:
		d.drift.retryAt = time.Now().Add(time.Minute)
		return
	case err != nil:
		c.Reason, c.Message = reasonInvalidSpec, clip("the machine keeps its settings, because the new ones are not valid: "+err.Error())
	case len(fields) > 0:
		c.Reason = "SettingsChanged"
		c.Message = "the machine keeps the settings that it joined with; these now differ: " + strings.Join(fields, ", ")
	default:
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, "UpToDate", "the machine runs the wanted settings"
	}
	d.drift = drift{condition: c, needsSlot: err == nil && len(fields) > 0, seen: seen, credential: credential}
}
