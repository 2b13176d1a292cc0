package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/checkpoint"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/operation"
)

// update is the latest change of a machine's settings by an operation. It is a part of the commit, so that one write
// switches both the machine and what is known of the switch.
type update struct {
	Operation types.UID   `json:"operation"`
	Phase     updatePhase `json:"phase"`
	// Name is that of the new settings.
	Name       string              `json:"name"`
	Disruption v1alpha3.Disruption `json:"disruption"`
	// Previous is the way back, until it has been taken or is no longer needed.
	Previous *commit `json:"previous,omitempty"`
	// Began is by the host's clock.
	Began         time.Time     `json:"began"`
	Settle        time.Duration `json:"settle"`
	HealthTimeout time.Duration `json:"healthTimeout"`
	WasWell       bool          `json:"wasWell,omitempty"`
	HadDNS        bool          `json:"hadDNS,omitempty"`
	// HostBoots are those in which the new settings have run.
	HostBoots []string `json:"hostBoots,omitempty"`
	// CutOff says that the node went back only because the cluster was out of reach.
	CutOff bool `json:"cutOff,omitempty"`
	// Restored says that the checkpoint has been put back.
	Restored bool `json:"restored,omitempty"`
	// Outcome is set from the verdict on.
	Outcome *outcome `json:"outcome,omitempty"`
}

// updatePhase is entered in the commit before its work begins.
type updatePhase string

const (
	onProbation updatePhase = "Probation"
	// condemned settings are still the committed ones. From returning on, the previous ones are.
	condemned updatePhase = "Condemned"
	returning updatePhase = "Returning"
	// restoring puts the checkpoint back, for previous settings that do not run on what the new ones have left.
	restoring updatePhase = "Restoring"
	over      updatePhase = "Over"
)

const (
	// maxHostBoots allows for power cuts, and ends a version that brings the kernel down.
	maxHostBoots = 3
	// returnSettle is for a kubelet that answers first, and only then finds that it cannot read its records.
	returnSettle = 5 * time.Second
	// linkReturnLimit is how soon after going back a link must return for its loss to be blamed on the new settings.
	linkReturnLimit = time.Minute
)

func (m *machine) updating() bool {
	return m.committed != nil && m.committed.Update != nil && m.committed.Update.Phase != over
}

// leavingSlot reports whether the machine is about to be stopped for the way back, and so is not worth starting.
func (m *machine) leavingSlot() bool {
	return m.updating() && (m.committed.Update.Phase == condemned || m.committed.Update.Phase == restoring)
}

func (m *machine) changeUpdate(change func(*update)) error {
	c, u := *m.committed, *m.committed.Update
	change(&u)
	c.Update = &u
	return m.save(c)
}

// pursueUpdate takes an update as far as it can go now. What fails is tried again in the next pass.
func (d *daemon) pursueUpdate(ctx context.Context) {
	for d.machine.updating() && ctx.Err() == nil {
		phase := d.machine.committed.Update.Phase
		var err error
		switch phase {
		case onProbation:
			err = d.judgeProbation(ctx)
		case condemned:
			err = d.goBack(ctx)
		case returning:
			err = d.judgeReturn(ctx)
		case restoring:
			err = d.restoreCheckpoint(ctx)
		}
		u := d.machine.committed.Update
		if d.updateErr = err; err != nil || u.Phase == phase {
			return
		}
		slog.Info("the update has moved on", "to", u.Name, "phase", u.Phase, "message", u.Outcome.Message)
		if d.gate = (gate{}); u.Phase == over {
			d.dropLeftovers()
		}
		d.drift.seen, d.drift.retryAt = revision{}, time.Time{}
	}
}

// countBoot comes before anything that may wait, since the settings on probation may not leave the host much time.
func (m *machine) countBoot() {
	if !m.updating() || m.committed.Update.Phase != onProbation {
		return
	}
	if boot, err := m.host.BootID(); err == nil && !slices.Contains(m.committed.Update.HostBoots, boot) {
		if err := m.changeUpdate(func(u *update) { u.HostBoots = append(slices.Clone(u.HostBoots), boot) }); err != nil {
			slog.Warn("the host's boot was not recorded", "error", err)
		}
	}
}

func (d *daemon) judgeProbation(ctx context.Context) error {
	m := &d.machine
	u := m.committed.Update
	var f *fault
	if len(u.HostBoots) > maxHostBoots {
		f = &fault{text: fmt.Sprintf("the host went down %d times before it had settled", maxHostBoots), final: true}
	} else {
		f = d.gate.judge(ctx, m, u.Settle)
	}
	switch {
	case ctx.Err() != nil || (f != nil && !f.final):
		return nil
	case f == nil:
		message := fmt.Sprintf("the node runs %s, and stayed healthy for %s (%s)", u.Name, u.Settle, u.Disruption)
		if !u.HadDNS {
			message += "; the cluster's DNS was not required, since it did not answer before"
		}
		return m.changeUpdate(func(u *update) { u.Phase, u.Previous, u.Outcome = over, nil, succeeded("%s", message) })
	}
	if diskProblem(d.state) != nil {
		f.text = "the disk is full, and " + f.text
	}
	verdict := failed(operation.ReasonRolledBack, "%s failed: %s", u.Name, f.text)
	if f.cutOff {
		verdict = failed(operation.ReasonUnconfirmed, "%s could not be confirmed: %s", u.Name, f.text)
	} else if !u.WasWell {
		verdict = failed(operation.ReasonUnconfirmed, "%s did not mend a node that was already unwell: %s", u.Name, f.text)
	}
	verdict.Message += m.lastLines(ctx, f.unit, u.Began)
	return m.changeUpdate(func(u *update) { u.Phase, u.CutOff, u.Outcome = condemned, f.cutOff, verdict })
}

func (d *daemon) goBack(ctx context.Context) error {
	m := &d.machine
	u, previous := *m.committed.Update, *m.committed.Update.Previous
	if u.Disruption == v1alpha3.DisruptionRepave {
		if err := m.stop(ctx); err != nil {
			return err
		}
		if err := checkpoint.RestoreKubelet(d.state.Root(), d.state.Checkpoint()); err != nil {
			slog.Warn("going back without the kubelet's earlier records", "error", err)
		}
	}
	u.Phase, u.Previous, previous.Update = returning, nil, &u
	return m.replace(ctx, previous)
}

// judgeReturn first lets the previous settings try the node's records as they are, which keeps all that was pulled
// meanwhile.
func (d *daemon) judgeReturn(ctx context.Context) error {
	m := &d.machine
	u := m.committed.Update
	f := d.gate.judge(ctx, m, returnSettle)
	early := u.CutOff && time.Since(d.gate.since) < linkReturnLimit
	// Without the cluster, what can be seen on the host has to do.
	unsure := f != nil && (!f.cutOff || early || time.Since(d.gate.soundSince) < returnSettle)
	if ctx.Err() != nil || (unsure && !f.final) {
		return nil
	}
	end, back := *u.Outcome, "The node is back on "+m.committed.Configuration.String()
	if m.committed.Configuration.String() == u.Name || m.committed.Configuration.Ref.UID == "" {
		back = "The node is back on its earlier settings"
	}
	if u.Restored {
		back += ", with the records that it had before"
	}
	switch {
	case f != nil && f.local && !u.Restored && u.Disruption != v1alpha3.DisruptionLive:
		return m.changeUpdate(func(u *update) { u.Phase = restoring })
	case f != nil && !f.cutOff:
		back += ", and is not well there either: " + f.text
	case f == nil && early:
		end.Reason, back = operation.ReasonRolledBack, back+", and reached the cluster at once"
	}
	end.Message = clip(back) + ". " + end.Message
	return m.changeUpdate(func(u *update) { u.Phase, u.Outcome = over, &end })
}

func (d *daemon) restoreCheckpoint(ctx context.Context) (err error) {
	m, root, saved := &d.machine, d.state.Root(), d.state.Checkpoint()
	repaved := m.committed.Update.Disruption == v1alpha3.DisruptionRepave
	if repaved {
		err = m.stop(ctx)
	} else if m.find(ctx) {
		err = m.running.HoldUnit(ctx, node.KubeletUnit)
	}
	if err != nil {
		return err
	}
	if err = checkpoint.RestoreKubelet(root, saved); repaved {
		err = errors.Join(err, checkpoint.RestoreRuntime(root, saved))
	}
	if err != nil {
		// Each further try would stop the node again.
		slog.Warn("the node's earlier records were not all restored", "error", err)
	}
	c, u := *m.committed, *m.committed.Update
	u.Phase, u.Restored, c.Update = returning, true, &u
	return m.replace(ctx, c)
}
