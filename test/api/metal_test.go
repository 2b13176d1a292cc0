package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/bmcsim"
)

// TestBareMetal runs the built metal controller, under its own account, against simulated BMCs and scripted hosts.
func TestBareMetal(t *testing.T) {
	t.Parallel()
	r := newRack(t)
	sideBySide(t, map[string]func(*testing.T){
		"power":           r.powerFollowsOrders,
		"stubborn power":  r.stubbornPowerIsCutOrReported,
		"lost replies":    r.lostRepliesRepeatNoReset,
		"certificate":     r.certificateIsPinned,
		"shared BMC":      r.oneLoginServesABMC,
		"full pool":       r.fullPoolIsWaitedFor,
		"wrong password":  r.wrongPasswordIsNotRepeated,
		"foreign Secret":  r.foreignSecretsStayUnread,
		"no BMC":          r.powerNeedsABMC,
		"sites":           r.sitesAreKeptApart,
		"queue":           r.operationsQueue,
		"replace":         r.blankServerBecomesANode,
		"reinstall":       r.reinstallNeedsThePinnedTPM,
		"spec.pxe":        r.olderFieldServesAQuirkyBMC,
		"edited midway":   r.inputIsFrozen,
		"bad images":      r.badImagesTouchNothing,
		"hopeless":        r.hopelessReplaceStopsNoHost,
		"stranded":        r.strandedHostIsRestarted,
		"impostor gone":   r.refusedCertificateIsForgotten,
		"small disk":      r.smallDiskIsRefused,
		"several disks":   r.severalDisksNeedATarget,
		"never boots":     r.hostThatNeverBootsFails,
		"stalls":          r.stalledInstallerFails,
		"never joins":     r.hostThatNeverJoinsFails,
		"cancelled":       r.cancellingCleansUp,
		"Machine deleted": r.deletingTheMachineCleansUp,
		"dead BMC":        r.deadBMCBlocksNoDeletion,
		"restarted":       r.restartedControllerResumes,
		"killed":          r.killedControllerResumes,
	})
	r.hasNoTokensLeft(t)
	r.keptItsSecrets(t)
}

func wantAttempts(t *testing.T, op *v1alpha3.MachineOperation, want int32) {
	t.Helper()
	if target := targetOf(op); target.Attempts != want || (target.LastAttemptAt != nil) != (want > 0) {
		t.Errorf("the %s took %d attempts, the last at %v; want %d", op.Spec.OperationKind, target.Attempts, target.LastAttemptAt, want)
	}
}

func (r *rack) powerFollowsOrders(t *testing.T) {
	s := r.newServer(t, serverSpec{bmc: bmcsim.Options{PowerDelay: 300 * time.Millisecond}})
	for _, c := range []struct {
		kind     v1alpha3.OperationKind
		power    bmcsim.PowerState
		attempts int32
		stages   []string
	}{
		{powerOn, bmcsim.On, 1, []string{"PoweringOn", "WaitingOn"}},
		{powerOn, bmcsim.On, 0, []string{"PoweringOn"}},
		{hardReboot, bmcsim.On, 2, []string{"PoweringOff", "WaitingOff", "PoweringOn", "WaitingOn"}},
		{powerOff, bmcsim.Off, 1, []string{"PoweringOff", "WaitingOff"}},
	} {
		op := s.order(c.kind)
		s.completes(op)
		s.wantPower(c.power)
		s.wantTidy()
		wantAttempts(t, op, c.attempts)
		r.wentThrough(t, op, c.stages...)
	}
	s.wantOrders("Reset On", "Reset ForceOff", "Reset On", "Reset GracefulShutdown")
	if logins := len(s.bmc.Requests(bmcsim.Login)); logins > 4 {
		t.Errorf("four operations took %d logins", logins)
	}
}

func (r *rack) stubbornPowerIsCutOrReported(t *testing.T) {
	s := r.newServer(t, serverSpec{bmc: bmcsim.Options{On: true, Faults: bmcsim.Faults{IgnoreShutdown: true}}})
	s.completes(s.order(powerOff, "shutdownTimeout=2s"))
	s.wantOrders("Reset GracefulShutdown", "Reset ForceOff")

	s.bmc.SetFaults(func(f *bmcsim.Faults) { f.IgnorePower = true })
	s.fails(s.order(powerOn, "bmcTimeout=2s"), "PowerTimeout", "Off")
	s.wantTidy()
}

func (r *rack) lostRepliesRepeatNoReset(t *testing.T) {
	s := r.newServer(t, serverSpec{bmc: bmcsim.Options{On: true, Faults: bmcsim.Faults{Busy: 1, BusyAs: bmcsim.BusyConflict, LostReplies: 2}}})
	s.completes(s.order(hardReboot))
	s.wantOrders("Reset ForceOff", "Reset On")
	s.wantTidy()
}

func (r *rack) certificateIsPinned(t *testing.T) {
	s := r.newServer(t, serverSpec{})
	s.bmc.Intercept(func(req bmcsim.Request, serve func()) {
		var m v1alpha3.Machine
		err := r.Client.Get(t.Context(), client.ObjectKey{Name: s.name}, &m)
		if err != nil || m.Status.Redfish == nil || m.Status.Redfish.CertFingerprint != s.bmc.Fingerprint() {
			t.Errorf("the BMC got a %s while the Machine's pin was %+v (%v)", req, m.Status.Redfish, err)
		}
		serve()
	})
	s.completes(s.order(powerOn))

	pinned := s.bmc.Fingerprint()
	s.bmc.ChangeCertificate()
	s.fails(s.order(powerOff), "BMCCertificateChanged", pinned, s.bmc.Fingerprint(), "kubectl berth bmc accept "+s.name)
	s.wantPower(bmcsim.On)

	succeed(t, r.Plugin(t, "bmc", "accept", s.name, "--yes").Err())
	s.completes(s.order(powerOff))
	s.wantPower(bmcsim.Off)
	s.wantTidy()
}

func (r *rack) oneLoginServesABMC(t *testing.T) {
	first := r.newServer(t, serverSpec{})
	redfish := readMachine(t, r.ControlPlane, first.name).Spec.Netboot().Redfish
	second := r.newServer(t, serverSpec{edit: func(m *v1alpha3.Machine) { m.Spec.Host.Netboot.Redfish = redfish }})
	h := first.holdRequest(before, "Reset On")
	slow := first.order(powerOn)
	first.reaches(slow, h, "PoweringOn")
	second.completes(second.order(powerOff))
	h.release()
	first.completes(slow)
	if logins := len(first.bmc.Requests(bmcsim.Login)); logins != 1 {
		t.Errorf("two Machines on one BMC took %d logins", logins)
	}
	first.wantTidy()
}

func (r *rack) fullPoolIsWaitedFor(t *testing.T) {
	s := r.newServer(t, serverSpec{bmc: bmcsim.Options{On: true}})
	s.bmc.FillSessions()
	op := s.order(powerOff, "shutdownTimeout=1s")
	s.await(op, "to blame the sessions, for longer than a shutdown may take", func() bool {
		return strings.Contains(op.Status.Message, "session") && time.Since(op.Status.StartedAt.Time) > 3*time.Second
	})
	s.bmc.ForgetSessions()
	s.completes(op)
	s.wantOrders("Reset GracefulShutdown")
	s.wantTidy()
}

func (r *rack) wrongPasswordIsNotRepeated(t *testing.T) {
	const wrong = "not-the-password-of-this-bmc"
	r.learn(wrong)
	s := r.newServer(t, serverSpec{})
	succeed(t, r.Client.Patch(t.Context(), s.secret(), mergePatch(fmt.Sprintf(`{"stringData":{"password":%q}}`, wrong))))
	for i, kind := range []v1alpha3.OperationKind{powerOn, replace} {
		s.fails(s.order(kind), "BMCLoginRefused", "Secret berth-metal/"+s.name)
		if logins := len(s.bmc.Requests(bmcsim.Login)); logins != i+1 {
			t.Errorf("%d operations tried %d logins, and a few lock an account", i+1, logins)
		}
	}
	s.wantOrders()
}

func (r *rack) foreignSecretsStayUnread(t *testing.T) {
	for _, ref := range []v1alpha3.RedfishPasswordSelector{
		{Namespace: "kube-system", Name: "any"}, {Namespace: clusterconfig.Namespace, Name: clusterconfig.CAName},
	} {
		s := r.newServer(t, serverSpec{edit: func(m *v1alpha3.Machine) { m.Spec.Host.Netboot.Redfish.PasswordRef = ref }})
		s.fails(s.order(powerOn), "InvalidSpec", "redfish.passwordRef", "may not read")
		if logins := s.bmc.Requests(bmcsim.Login); len(logins) > 0 {
			t.Errorf("the BMC got %d logins", len(logins))
		}
	}
}

func (r *rack) powerNeedsABMC(t *testing.T) {
	s := r.newServer(t, serverSpec{edit: func(m *v1alpha3.Machine) {
		m.Spec.Host.Netboot.Redfish, m.Spec.Host.Netboot.BootProtocol = nil, v1alpha3.PXEBootProtocolPXE
	}})
	s.fails(s.order(powerOn), "NoBMC", "redfish")
	op := s.order(replace)
	s.await(op, "to ask for a person", func() bool { return strings.Contains(op.Status.Message, "power the host on") })
}

func (r *rack) sitesAreKeptApart(t *testing.T) {
	east, plain := r.newServer(t, serverSpec{site: "east"}), r.newServer(t, serverSpec{})
	waiting := east.order(powerOn)
	plain.completes(plain.order(powerOn))
	if requests := east.bmc.Requests(); len(requests) > 0 {
		t.Errorf("with no controller for its site, a BMC got %q", requests)
	}

	controller := r.startSite(t, "east")
	east.completes(waiting)
	plain.completes(plain.order(powerOff))
	if !strings.Contains(controller.Log(), east.name) || strings.Contains(controller.Log(), plain.name) || strings.Contains(r.metal.Log(), east.name) {
		t.Errorf("each controller should log only its own of %s and %s", east.name, plain.name)
	}
}

func (r *rack) operationsQueue(t *testing.T) {
	s := r.newServer(t, serverSpec{})
	h := s.holdAt(inFirmware)
	first := s.order(replace)
	s.reaches(first, h, "Booting/WaitingRepave")
	second := s.order(powerOff)
	s.await(second, "to name what it waits for", func() bool { return strings.Contains(second.Status.Message, first.Name) })
	// Times of creation are in seconds.
	lab.Await(t, "the next second", func() error {
		if time.Since(second.CreationTimestamp.Time) < time.Second {
			return fmt.Errorf("it is %s", time.Now())
		}
		return nil
	})
	third := s.order(powerOn)
	s.await(third, "to name what it waits for", func() bool { return strings.Contains(third.Status.Message, first.Name) })
	s.wantPower(bmcsim.On)

	h.release()
	s.completes(first)
	s.completes(second)
	s.completes(third)
	if got, want := s.resets(), []string{"On", "GracefulShutdown", "On"}; !slices.Equal(got, want) {
		t.Errorf("the resets were %q, want %q", got, want)
	}
}
