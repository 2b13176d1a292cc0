package metal

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

const (
	goOff   = v1alpha3.OperationStagePoweringOff
	restore = v1alpha3.OperationStageRestoringBoot
	goOn    = v1alpha3.OperationStagePoweringOn
)

// booting is a replace that has started a running host for the installer.
func booting() *record {
	r := newRecord(&v1alpha3.MachineOperation{})
	r.Input, r.Attempts = &v1alpha3.MachineOperationTargetInput{Redfish: &v1alpha3.RedfishSpec{}}, 3
	r.BootMedia = &v1alpha3.MachineOperationBootMediaStatus{WasOn: true, BootAttempts: 1}
	r.enterPhase(v1alpha3.BootMediaBooting, v1alpha3.OperationStageWaitingRepave)
	return r
}

func TestAbortChoosesTheFirstStageOfTheCleanup(t *testing.T) {
	hello := func(r *record) { r.BootMedia.LoaderStartedAt = now() }
	for name, c := range map[string]struct {
		change func(*record)
		reason string
		want   v1alpha3.OperationStage
	}{
		"a host in its firmware is restarted":    {func(*record) {}, reasonCancelled, goOff},
		"a refused installer reboots by itself":  {hello, reasonWrongHost, restore},
		"a hung installer does not":              {hello, reasonNeverBooted, goOff},
		"an earlier boot's hello does not count": {func(r *record) { r.BootMedia.LoaderStartedAt = &metav1.Time{} }, reasonCancelled, goOff},
		"a host that was off goes off":           {func(r *record) { hello(r); r.BootMedia.WasOn = false }, reasonWrongHost, goOff},
		"so does a half-written one":             {func(r *record) { hello(r); r.BootMedia.Claim = &v1alpha3.DiskClaim{} }, reasonCancelled, goOff},
		"a shutdown is seen through": {func(r *record) {
			r.Stage, r.PowerOrder = v1alpha3.OperationStageWaitingOff, orderShutdown
		}, reasonCancelled, v1alpha3.OperationStageWaitingOff},
		"a host whose BMC refused the shutdown runs on": {func(r *record) {
			r.Stage, r.BootMedia.Phase, r.BootMedia.BootAttempts = goOff, v1alpha3.BootMediaAttaching, 0
		}, reasonRefused, restore},
		"an untouched host shows no stage of power": {func(r *record) {
			r.Stage, r.Attempts, r.BootMedia.WasOn = v1alpha3.OperationStageRepaveRequested, 0, false
		}, reasonImageUnavailable, v1alpha3.OperationStageRepaveRequested},
	} {
		r := booting()
		c.change(r)
		r.abort(fail(c.reason, "why"))
		if r.Stage != c.want || r.BootMedia.Phase != v1alpha3.BootMediaDetaching || r.mayInstall() {
			t.Errorf("%s: it is at %s/%s, want Detaching/%s", name, r.BootMedia.Phase, r.Stage, c.want)
		}
	}
}

func TestOnlyALiveReplaceMayInstall(t *testing.T) {
	if !booting().mayInstall() {
		t.Error("a booting host may not install")
	}
	for name, change := range map[string]func(*record){
		"deleted":   func(r *record) { r.op.DeletionTimestamp = now() },
		"over":      func(r *record) { r.Phase = v1alpha3.OperationPhaseFailed },
		"written":   func(r *record) { r.BootMedia.ImageWritten = true },
		"attaching": func(r *record) { r.BootMedia.Phase = v1alpha3.BootMediaAttaching },
	} {
		r := booting()
		if change(r); r.mayInstall() {
			t.Errorf("a replace that is %s may install", name)
		}
	}
}

func TestLateCleanupCutsNoPower(t *testing.T) {
	p := &pass{site: &site{}, record: booting(), job: &job{}}
	p.Phase, p.BootMedia.Claim = v1alpha3.OperationPhaseFailed, &v1alpha3.DiskClaim{}
	p.abort(p.cancellation())
	if err := p.detach(t.Context()); err != nil || p.Stage != restore {
		t.Errorf("it is at %s (%v), want %s", p.Stage, err, restore)
	}
}

func TestEachChoreIsNamedOnce(t *testing.T) {
	r := booting()
	for _, r.Stage = range []v1alpha3.OperationStage{goOff, restore, goOn} {
		r.leaveByHand(fail(reasonUnreachable, "the BMC is dead"))
	}
	const want = "; left to do by hand: check the host's power, and eject any virtual media and clear the boot override, since the BMC is dead"
	if got := r.leftOver(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestARecordThatMakesNoSenseIsToldFromAWholeOne(t *testing.T) {
	for phase, want := range map[string]bool{v1alpha3.BootMediaBooting: true, v1alpha3.BootMediaInstalling: false, "Polishing": false} {
		r := booting()
		if r.BootMedia.Phase = phase; r.isWhole() != want {
			t.Errorf("in the phase %s without a claim, isWhole is %t", phase, !want)
		}
	}
}
