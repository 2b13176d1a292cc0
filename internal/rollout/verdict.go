package rollout

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
)

// sumUp completes a plan's report. inTheWay names the Machines that fill the budget while others wait for it.
func (r *rollout) sumUp(p *Plan, inTheWay []string) {
	n := &p.Counts
	counts := map[State]*int32{Updated: &n.Updated, Updating: &n.Updating, Waiting: &n.Waiting, PassedOver: &n.PassedOver, Failed: &n.Failed}
	var halt *failure
	for _, s := range p.Machines {
		n.Total++
		*counts[s.State]++
		if s.halt != nil && s.halt.laterThan(halt) {
			halt = s.halt
		}
	}
	for _, f := range r.halts.versions {
		if f != nil {
			p.FailedAt = latest(p.FailedAt, f.at)
		}
	}
	if r.halts.all != nil {
		p.FailedAt = latest(p.FailedAt, r.halts.all.at)
	}

	progress, notTarget := fmt.Sprintf("%d of %d Machines are up to date", n.Updated, n.Total), r.whyNotTarget()
	resume := "`kubectl berth rollout resume " + r.config.Name + "`"
	stall := ""
	if i := slices.IndexFunc(p.Machines, func(s Standing) bool { return s.stalls }); i >= 0 {
		stall = fmt.Sprintf("; the rollout waits for %s: %s", p.Machines[i].Machine.Name, p.Machines[i].Why)
	}
	switch {
	case halt != nil:
		p.Reason = v1alpha3.RolloutHalted
		p.Message = fmt.Sprintf("%s. Correct the cause, undo, or run %s to go on regardless. %s", progress, resume, r.describe(halt))
	case n.Updated == n.Total && notTarget == "":
		p.Reason, p.Message = v1alpha3.RolloutComplete, progress
		if undo := assign.Undo(r.config); undo != nil {
			p.Message += fmt.Sprintf("; an undo holds them at version %d until the template is next changed", undo.To)
		}
	case assign.Paused(r.config):
		p.Reason, p.Message = v1alpha3.RolloutPaused, fmt.Sprintf("%s; nothing new is handed out or begun until %s", progress, resume)
	case n.Updating > 0 || len(p.Start) > 0:
		p.Reason, p.Message = v1alpha3.RolloutProgressing, progress+stall
	case notTarget != "":
		p.Reason, p.Message = v1alpha3.RolloutWaiting, notTarget
	case stall != "":
		p.Reason, p.Message, p.Stalled = v1alpha3.RolloutWaiting, progress+stall, true
	default:
		p.Reason, p.Message = v1alpha3.RolloutWaiting, progress+"; "+obstacle(p.Machines, inTheWay)
	}
}

func (r *rollout) describe(halt *failure) string {
	for version, f := range r.halts.versions {
		if f == halt {
			return version + " has failed, since " + f.message
		}
	}
	return "A change to a Machine's spec or the cluster's defaults has failed, since " + halt.message
}

// whyNotTarget says why Machines that run what they are given may still lack the template, or is "".
func (r *rollout) whyNotTarget() string {
	c := r.config
	accepted := meta.FindStatusCondition(c.Status.Conditions, v1alpha3.ConfigurationConditionAccepted)
	follows := slices.ContainsFunc(r.members, func(h *host) bool {
		_, pinned := assign.Pin(h.Machine)
		return !pinned
	})
	switch {
	case accepted == nil || accepted.ObservedGeneration < c.Generation:
		return "the latest edit has yet to be made into a version"
	case accepted.Status != metav1.ConditionTrue:
		return "the configuration is not accepted: " + accepted.Message
	case follows && (c.Status.TargetVersion != assign.Offered(c) || assign.Undo(c) == nil && c.Status.TargetVersion != c.Status.LatestVersion):
		return "the version to run has yet to be handed out"
	}
	return ""
}

// obstacle tells of one Machine: one that is in the way of others, or else the first that is left.
func obstacle(all []Standing, inTheWay []string) string {
	for _, s := range all {
		if len(inTheWay) == 0 && s.State == Updated || len(inTheWay) > 0 && s.Machine.Name != inTheWay[0] {
			continue
		}
		if len(inTheWay) > 0 {
			return "maxUnavailable is used up, first by " + s.Machine.Name + ": another operation on it is not over"
		}
		why, _, _ := strings.Cut(s.Why, "\n")
		if !s.Next.IsZero() {
			why += "; its next try is at " + s.Next.UTC().Format(time.RFC3339)
		}
		return "the first of the rest is " + s.Machine.Name + ": " + why
	}
	return "maxUnavailable is used up by Machines that have left this configuration in the middle of an update"
}
