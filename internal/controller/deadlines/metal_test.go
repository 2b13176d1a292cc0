package deadlines

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
)

var begun = metav1.Unix(1e9, 0)

func startedReplace() *v1alpha3.MachineOperation {
	return &v1alpha3.MachineOperation{
		ObjectMeta: metav1.ObjectMeta{CreationTimestamp: begun},
		Spec:       v1alpha3.MachineOperationSpec{MachineRef: "m", OperationKind: v1alpha3.OperationHostReplace},
		Status: v1alpha3.MachineOperationStatus{Phase: v1alpha3.OperationPhaseInProgress, StartedAt: &begun, Targets: []v1alpha3.MachineOperationTargetStatus{{
			Input:      &v1alpha3.MachineOperationTargetInput{HostImage: "os"},
			BootMedia:  &v1alpha3.MachineOperationBootMediaStatus{Phase: v1alpha3.BootMediaBooting},
			Conditions: []metav1.Condition{{Type: v1alpha3.MachineOperationTargetConditionAborted}},
		}}},
	}
}

func TestStartedReplaceOutlivesItsMachineAndKeepsItsRecord(t *testing.T) {
	op := startedReplace()
	waiting := judge(op, nil, clusterconfig.Config{}, begun.Add(time.Hour))
	if waiting.phase != "" {
		t.Fatalf("got %+v", waiting)
	}
	v := judge(op, nil, clusterconfig.Config{}, waiting.again)
	status, want := v.status(op, waiting.again), op.Status.Targets[0]
	want.Phase, want.Message, want.CompletedAt = v1alpha3.OperationPhaseFailed, v.message, &metav1.Time{Time: waiting.again}
	if diff := cmp.Diff(want, status.Targets[0]); diff != "" || !status.IsTerminal() || status.Conditions[0].Reason != reasonRunLimit {
		t.Errorf("got %+v, with the target (-want +got):\n%s", status, diff)
	}
}

func TestFinalizerIsLiftedLateAndWithAWarning(t *testing.T) {
	op := startedReplace()
	op.DeletionTimestamp = &begun
	if wait, warning := letGoAt(op).Sub(begun.Time), leftBehind(op); wait != 31*time.Minute || !strings.Contains(warning, "media still mounted") {
		t.Errorf("after %s it says %q", wait, warning)
	}
	if op.Status.Targets[0].BootMedia.Released = true; leftBehind(op) != "" {
		t.Errorf("it warns of released media: %s", leftBehind(op))
	}
}

func TestPendingSaysHowToGetTheSitesController(t *testing.T) {
	settings := clusterconfig.Config{
		Controller: clusterconfig.Controller{Image: "i"}, Metal: clusterconfig.Metal{Enabled: true, Sites: []string{"a"}, SitesOnly: true},
	}
	for site, says := range map[string]string{"a": "instance=berth-metal-a`", "b": "--metal-site b,a`", "": "--metal-sites-only=false`"} {
		if got := remedy(site, settings); !strings.Contains(got, says) {
			t.Errorf("site %q: %s", site, got)
		}
	}
}

func TestQueuedOperationKeepsTheMetalControllersWord(t *testing.T) {
	op := startedReplace()
	op.Status = v1alpha3.MachineOperationStatus{Phase: v1alpha3.OperationPhasePending, Message: "behind another"}
	m, settings := &v1alpha3.Machine{Spec: v1alpha3.MachineSpec{PXE: &v1alpha3.PXESpec{}}}, clusterconfig.Config{Metal: clusterconfig.Metal{Enabled: true}}
	waiting := judge(op, m, settings, begun.Add(time.Minute))
	if waiting.phase != "" {
		t.Fatalf("got %+v", waiting)
	}
	if v := judge(op, m, settings, waiting.again); v.reason != "StartDeadlineExceeded" || !strings.Contains(v.message, "behind another") {
		t.Errorf("got %+v", v)
	}
}
