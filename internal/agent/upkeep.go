package agent

import (
	"context"
	"log/slog"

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

// replaceLostCertificate brings back a node that was off for so long that the kubelet could not rotate in time, and
// moves one to the cluster's new CA, which the kubelet would do only when its certificate runs out.
func (d *daemon) replaceLostCertificate(ctx context.Context) error {
	name := d.machine.committed.Spec.Name
	if d.link.HasKubeletCertificate(kubeletPKI(d.state), name) {
		return nil
	}
	if err := d.ensureCertificate(ctx, name); err != nil {
		return err
	}
	slog.Info("replaced the kubelet's certificate, which was missing, had run out or was from an earlier CA")
	if !d.machine.alive() {
		return nil
	}
	return d.machine.running.RestartUnit(ctx, node.KubeletUnit)
}

func (d *daemon) ensureCertificate(ctx context.Context, nodeName string) error {
	pki := kubeletPKI(d.state)
	if d.link.HasKubeletCertificate(pki, nodeName) {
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
