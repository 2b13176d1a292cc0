package fanout

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestMachinesThatAreDownGoLast(t *testing.T) {
	const reboot, upgrade = v1alpha3.OperationNodeReboot, v1alpha3.OperationAgentUpgrade
	for name, tc := range map[string]struct {
		kind         v1alpha3.OperationKind
		limit        int
		hosts, turns string
		start        []int
	}{
		"while there is room for others":   {reboot, 2, "duu", "www", []int{1}},
		"while another is down for a turn": {reboot, 2, "ddu", "wrw", nil},
		"when no other waits":              {reboot, 2, "duu", "wcc", []int{0}},
		"unless they fill the budget":      {reboot, 2, "udd", "www", []int{1, 2}},
		"or fill it with failures":         {reboot, 2, "duu", "wfw", []int{0}},
		"and do not hold up an upgrade":    {upgrade, 1, "ddu", "www", []int{2}},
		"whose failures still count":       {upgrade, 2, "duu", "wfr", nil},
	} {
		r := rollout{op: &v1alpha3.MachineOperation{Spec: v1alpha3.MachineOperationSpec{OperationKind: tc.kind, MaxUnavailable: new(intstr.FromInt(tc.limit))}}}
		for i := range tc.hosts {
			r.members = append(r.members, member{name: fmt.Sprint(i), turn: tc.turns[i], host: map[byte]host{'u': up, 'd': down}[tc.hosts[i]]})
		}
		if got := plan(r, nil).start; !slices.Equal(got, tc.start) {
			t.Errorf("%s: %v start, want %v", name, got, tc.start)
		}
	}
}

func TestDeletedChildWindsDown(t *testing.T) {
	now := time.Now()
	just, long := new(metav1.NewTime(now)), new(metav1.NewTime(now.Add(-2*time.Minute)))
	for _, tc := range []struct {
		kind    v1alpha3.OperationKind
		phase   v1alpha3.OperationPhase
		deleted *metav1.Time
		kept    bool
	}{
		{"NodeReboot", "Pending", nil, true},
		{"NodeReboot", "InProgress", just, true},
		{"NodeReboot", "InProgress", long, false},
		{"NodeReboot", "Pending", just, false},
		{"NodeReboot", "Complete", nil, false},
		{"AgentUpgrade", "InProgress", just, false},
	} {
		var child v1alpha3.MachineOperation
		child.Spec.OperationKind, child.Status.Phase, child.DeletionTimestamp = tc.kind, tc.phase, tc.deleted
		if mayDisrupt(&child, now) != tc.kept {
			t.Errorf("wrong about %+v", tc)
		}
	}
}

func TestParentThatStoodStillDoesNotGoOn(t *testing.T) {
	now := time.Now()
	lately, long := metav1.NewTime(now.Add(-59*time.Minute)), metav1.NewTime(now.Add(-61*time.Minute))
	for name, tc := range map[string]struct {
		turn    turn
		ended   *metav1.Time
		blocked string
		since   metav1.Time
		stalled bool
	}{
		"a child ended long ago":     {turn: complete, ended: &long, stalled: true},
		"a child ended lately":       {turn: complete, ended: &lately},
		"a child runs":               {turn: running},
		"it waits for operations":    {turn: waiting, blocked: reasonOtherOperations, since: long},
		"it has waited for Machines": {turn: waiting, blocked: reasonUnavailable, since: lately},
		"it has waited for too long": {turn: waiting, blocked: reasonUnavailable, since: long, stalled: true},
	} {
		r := rollout{
			op:      &v1alpha3.MachineOperation{Status: v1alpha3.MachineOperationStatus{StartedAt: &long}},
			members: []member{{turn: tc.turn, child: &v1alpha3.MachineOperation{Status: v1alpha3.MachineOperationStatus{CompletedAt: tc.ended}}}},
		}
		if tc.blocked != "" {
			r.op.Status.Conditions = []metav1.Condition{{Type: v1alpha3.MachineOperationConditionBlocked, Reason: tc.blocked, LastTransitionTime: tc.since}}
		}
		if got := r.stalled(now); got != tc.stalled {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestReadyFromBeforeAPowerCutDoesNotCount(t *testing.T) {
	now := time.Now()
	for name, tc := range map[string]struct {
		kind             v1alpha3.OperationKind
		ended, heartbeat time.Duration
		outdated         bool
	}{
		"the last word before a reboot": {"HostHardReboot", -time.Minute, -2 * time.Minute, true},
		"or before a power-off":         {"HostPowerOff", -time.Minute, -time.Minute, true},
		"a clock that is ahead":         {"HostHardReboot", -time.Minute, time.Hour, true},
		"the new kubelet's word":        {"HostHardReboot", -time.Minute, -time.Second, false},
		"a clock that is behind":        {"HostHardReboot", -6 * time.Minute, -time.Hour, false},
		"a replace ends after Ready":    {"HostReplace", -time.Minute, -2 * time.Minute, false},
	} {
		var op v1alpha3.MachineOperation
		op.Spec.OperationKind, op.Status.Phase, op.Status.CompletedAt = tc.kind, v1alpha3.OperationPhaseComplete, new(metav1.NewTime(now.Add(tc.ended)))
		if outdates(&op, corev1.NodeCondition{LastHeartbeatTime: metav1.NewTime(now.Add(tc.heartbeat))}, now) != tc.outdated {
			t.Errorf("wrong about %s", name)
		}
	}
}

func TestReplaceThatIsCleaningUpStopsItsParent(t *testing.T) {
	child := &v1alpha3.MachineOperation{Status: v1alpha3.MachineOperationStatus{Targets: make([]v1alpha3.MachineOperationTargetStatus, 1)}}
	r := rollout{op: &v1alpha3.MachineOperation{}, members: []member{{turn: running, child: child}, {turn: waiting}}}
	if why := r.whyStopped(); why != "" {
		t.Fatal(why)
	}
	child.Status.Targets[0].Conditions = []metav1.Condition{{Type: v1alpha3.MachineOperationTargetConditionAborted, Status: metav1.ConditionTrue}}
	if r.whyStopped() == "" {
		t.Error("the next Machine would be erased")
	}
}
