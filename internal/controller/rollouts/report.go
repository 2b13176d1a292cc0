package rollouts

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/rollout"
)

// countsEvery is the least time between two writes that change only counts or words.
const countsEvery = 2 * time.Second

// reporter writes each configuration's counts, its condition RolledOut and its Events.
type reporter struct {
	client client.Client
	events events.EventRecorder
	told   map[types.UID]told
}

type told struct {
	at time.Time
	// begun is the target whose rollout has been announced and has not ended, or 0.
	begun int32
}

func newReporter(mgr ctrl.Manager) *reporter {
	return &reporter{client: mgr.GetClient(), events: mgr.GetEventRecorder(clusterconfig.ControllerAccount)}
}

func (r *reporter) keepOnly(all []v1alpha3.MachineConfiguration) {
	kept := make(map[types.UID]told, len(all))
	for i := range all {
		kept[all[i].UID] = r.told[all[i].UID]
	}
	r.told = kept
}

// report returns when a write that it has put off is due.
func (r *reporter) report(ctx context.Context, p rollout.Plan) (due time.Time, err error) {
	c := p.Configuration
	now := metav1.Condition{
		Type: v1alpha3.ConfigurationConditionRolledOut, Status: metav1.ConditionFalse,
		Reason: p.Reason, Message: brief.Clip(p.Message, maxMessage), ObservedGeneration: c.Generation,
	}
	if p.Reason == v1alpha3.RolloutComplete {
		now.Status = metav1.ConditionTrue
	}
	if changed := fleet.Stamp(&now, c.Status.Conditions); !changed && c.Status.Machines != nil && *c.Status.Machines == p.Counts {
		return time.Time{}, nil
	}
	was, last := meta.FindStatusCondition(c.Status.Conditions, now.Type), r.told[c.UID]
	turned := was == nil || was.Reason != now.Reason
	if due = last.at.Add(countsEvery); !turned && was.ObservedGeneration == c.Generation && time.Now().Before(due) {
		return due, nil
	}
	status := v1alpha3.MachineConfigurationStatus{Machines: &p.Counts, Conditions: []metav1.Condition{now}}
	if err := fleet.ApplyConfigurationStatus(ctx, r.client, c.DeepCopy(), writer, status); err != nil {
		return time.Time{}, fleet.IgnoreStale(err)
	}
	r.told[c.UID] = told{time.Now(), r.announce(ctx, p, turned, last.begun)}
	return time.Time{}, nil
}

// announce returns the new value of begun. A Machine that merely joins is no rollout.
func (r *reporter) announce(ctx context.Context, p rollout.Plan, turned bool, begun int32) int32 {
	c := p.Configuration
	tell := func(kind, reason, note string) {
		note = brief.Clip(note, 1000)
		r.events.Eventf(c, nil, kind, reason, "Rollout", "%s", note)
		ctrl.LoggerFrom(ctx).Info(note, "configuration", c.Name, "event", reason)
	}
	switch target := c.Status.TargetVersion; {
	case p.Reason == v1alpha3.RolloutProgressing && begun != target:
		tell(corev1.EventTypeNormal, "RolloutStarted", fmt.Sprintf("updating Machines, with version %d as the target: %s", target, p.Message))
		return target
	case p.Reason == v1alpha3.RolloutHalted && turned:
		tell(corev1.EventTypeWarning, "RolloutHalted", p.Message)
		return 0
	case p.Stalled && turned:
		tell(corev1.EventTypeWarning, "RolloutStalled", p.Message)
	case p.Reason == v1alpha3.RolloutComplete && begun != 0:
		tell(corev1.EventTypeNormal, "RolloutCompleted", p.Message)
		return 0
	}
	return begun
}
