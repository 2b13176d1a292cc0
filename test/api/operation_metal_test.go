package api_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

// These tests are about the main controller. Their sites have no metal controller, so they write what one would.

const unreachedBMC = `{"image": "registry.test/os", "redfish": {"url": "https://127.0.0.1:1", "username": "u", "passwordRef": {"namespace": "berth-metal", "name": "none"}}}`

// unservedSite has Machines that nothing powers.
type unservedSite struct {
	c     *lab.ControlPlane
	name  string
	metal client.Client
}

func newUnservedSite(t *testing.T) unservedSite {
	t.Helper()
	c := lab.API(t)
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	succeed(t, err)
	config.Impersonate.UserName = "system:serviceaccount:" + clusterconfig.MetalNamespace + ":" + clusterconfig.MetalAccount
	return unservedSite{c, freshName("unserved"), client.WithFieldOwner(clientFor(t, c, config), "berth-controller-metal")}
}

func (s unservedSite) blank(t *testing.T, prefix, spec string) string {
	t.Helper()
	name := freshName(prefix)
	s.c.Apply(t, fmt.Sprintf("{apiVersion: %s, kind: Machine, metadata: {name: %s, labels: {%s: %s}}, spec: %s}\n---\n",
		v1alpha3.GroupVersion, name, v1alpha3.MachineSiteLabelKey, s.name, spec))
	t.Cleanup(func() { succeed(t, client.IgnoreNotFound(s.c.Client.Delete(context.Background(), machineNamed(name)))) })
	return name
}

func (s unservedSite) worker(t *testing.T, prefix string) worker {
	t.Helper()
	w := newWorker(t, s.c, prefix, jointoken.Spec{Site: s.name})
	editMachine(t, s.c, w.name, `{"spec": {"pxe": `+unreachedBMC+`}}`)
	return w
}

func (s unservedSite) reports(t *testing.T, op *v1alpha3.MachineOperation, phase v1alpha3.OperationPhase, stage v1alpha3.OperationStage, message string) {
	t.Helper()
	p := operation.Progress{Phase: phase, Reason: string(phase), Message: message, Step: operation.Step(stage)}
	if phase != v1alpha3.OperationPhasePending {
		p.Started = time.Now()
	}
	if p.Over() {
		p.Ended = time.Now()
	}
	status, err := json.Marshal(p.Status(op))
	succeed(t, err)
	succeed(t, s.metal.Status().Patch(t.Context(), op.DeepCopy(), mergePatch(`{"status":`+string(status)+`}`)))
}

func TestOutOfBandOperationWaitsForItsSite(t *testing.T) {
	t.Parallel()
	s := newUnservedSite(t)
	c, rack := s.c, s.blank(t, "rack", "{host: {image: os, netboot: "+unreachedBMC+"}}")
	unwired := s.blank(t, "unwired", "{pxe: {image: os, dhcpLeases: [{mac: nonsense}]}}")
	cloud := s.blank(t, "cloud", "{host: {azure: {resourceID: vm}}}")
	awaitPhase(t, c, rack, v1alpha3.MachinePhasePending, "kubectl berth replace "+rack)
	awaitUnsupported(t, c, rack, metav1.ConditionFalse, "")
	awaitUnsupported(t, c, unwired, metav1.ConditionTrue, "spec.pxe.dhcpLeases[0].mac")
	awaitFailure(t, c, placeOrder(t, c, opSpec{MachineRef: unwired, OperationKind: "HostPowerOn"}), "NoBMC", "set redfish")
	awaitFailure(t, c, placeOrder(t, c, opSpec{MachineRef: cloud, OperationKind: "HostReplace"}), "NoExecutor", "spec.host.azure")

	replace := placeOrder(t, c, opSpec{MachineRef: rack, OperationKind: "HostReplace"})
	unserved := placeOrder(t, c, opSpec{MachineRef: unwired, OperationKind: "HostReplace", StartDeadlineSeconds: new(int32(1))})
	awaitOrder(t, c, replace, "Completed", "Pending", "berth-controller metal --site "+s.name)
	awaitFailure(t, c, unserved, "StartDeadlineExceeded", "the metal controller of site "+s.name)

	s.reports(t, replace, opInProgress, v1alpha3.OperationStageWaitingRepave, "booting")
	awaitPhase(t, c, rack, v1alpha3.MachinePhaseProvisioning, "HostReplace is in progress")
	s.reports(t, replace, opFailed, v1alpha3.OperationStageWaitingRepave, "it never booted")
	awaitPhase(t, c, rack, v1alpha3.MachinePhasePending, "it never booted")
}

func TestOutOfBandSelectorTakesMachinesThatAreDown(t *testing.T) {
	t.Parallel()
	s := newUnservedSite(t)
	p := pool{c: s.c, label: map[string]string{v1alpha3.MachineSiteLabelKey: s.name}}
	a, b := s.worker(t, "a"), s.worker(t, "b")
	blank := s.blank(t, "c", "{pxe: "+unreachedBMC+"}")
	s.blank(t, "d-not-metal", "{}")
	done := func(parent *v1alpha3.MachineOperation, machine, turns string) {
		t.Helper()
		p.await(t, parent, turns)
		s.reports(t, p.children(t, parent)[machine], opComplete, "", "done")
	}

	// The Machines that it has powered off do not use up its budget.
	off := p.order(t, opSpec{OperationKind: "HostPowerOff"}, "1")
	done(off, blank, "wwrw")
	p.await(t, off, "rwcw")
	s.reports(t, p.children(t, off)[a.name], opInProgress, v1alpha3.OperationStageWaitingOff, "waiting")
	a.nodeIs(t, corev1.ConditionUnknown)
	awaitPhase(t, s.c, a.name, v1alpha3.MachinePhaseRebooting, "HostPowerOff is in progress")
	done(off, a.name, "rwcw")
	done(off, b.name, "crcw")
	p.await(t, off, "cccs")
	awaitPhase(t, s.c, a.name, v1alpha3.MachinePhaseFailed, "kubectl berth power-on "+a.name)

	// The Machine remembers that, or repair would switch it on again.
	child := p.children(t, off)[a.name]
	succeed(t, s.c.Client.Delete(t.Context(), child))
	awaitGone(t, s.c, child)
	editMachine(t, s.c, a.name, `{"spec": {"maintenance": {"drain": false}}}`)
	awaitField(t, s.c, "machine/"+a.name, `{.status.conditions[?(@.type=="Ready")]['observedGeneration','reason']}`,
		fmt.Sprint(readMachine(t, s.c, a.name).Generation, " PoweredOff"))

	b.says(t, "False", v1alpha3.ReasonReset)
	awaitPhase(t, s.c, b.name, v1alpha3.MachinePhasePending, "was reset")
	replace := p.order(t, opSpec{OperationKind: "HostReplace"}, "2")
	done(replace, blank, "wrrw")
	p.await(t, replace, "rrcw")
}

func TestHardRebootHoldsTheBudgetUntilTheKubeletIsBack(t *testing.T) {
	t.Parallel()
	s := newUnservedSite(t)
	p := pool{c: s.c, label: map[string]string{v1alpha3.MachineSiteLabelKey: s.name}}
	a, _ := s.worker(t, "a"), s.worker(t, "b")
	parent := p.order(t, opSpec{OperationKind: "HostHardReboot"}, "1")
	p.await(t, parent, "rw")
	s.reports(t, p.children(t, parent)[a.name], opComplete, "", "the host is on")
	awaitOrder(t, s.c, parent, "Blocked", "MachinesUnavailable", a.name)

	// Times are in whole seconds, and the heartbeat must be of a later one.
	ended := time.Now().Unix()
	lab.Await(t, "the next second", func() error {
		if time.Now().Unix() == ended {
			return errors.New("it has not begun")
		}
		return nil
	})
	a.nodeIs(t, corev1.ConditionTrue)
	p.await(t, parent, "cr")
}

func TestTTLWaitsForMountedMedia(t *testing.T) {
	t.Parallel()
	s := newUnservedSite(t)
	p := pool{c: s.c, label: map[string]string{v1alpha3.MachineSiteLabelKey: s.name}}
	rack := s.blank(t, "rack", "{pxe: "+unreachedBMC+"}")
	parent := p.order(t, opSpec{OperationKind: "HostReplace", TTLSecondsAfterFinished: new(int32(0))}, "1")
	p.await(t, parent, "r")
	child := p.children(t, parent)[rack]
	single := placeOrder(t, s.c, opSpec{MachineRef: rack, OperationKind: "HostReplace", TTLSecondsAfterFinished: new(int32(0))})
	failBoth := func(released bool) {
		for _, op := range []*v1alpha3.MachineOperation{child, single} {
			succeed(t, s.metal.Status().Patch(t.Context(), op.DeepCopy(), mergePatch(fmt.Sprintf(`{"status": {"phase": "Failed", "targets": [{"machineRef": %q,
				"bootMedia": {"id": "1", "phase": "Booting", "machineUID": "1", "netboot": {"image": "os"}, "released": %t}}]}}`, rack, released))))
		}
	}
	awaitGone := func(op *v1alpha3.MachineOperation) {
		lab.Await(t, op.Name+" to expire", func() error {
			if err := s.c.Client.Get(t.Context(), client.ObjectKeyFromObject(op), op.DeepCopy()); !apierrors.IsNotFound(err) {
				return errors.Join(errors.New("it is there"), err)
			}
			return nil
		})
	}
	failBoth(false)
	p.await(t, parent, "f")
	// One that ends later and is gone shows that the two have been looked at.
	awaitGone(placeOrder(t, s.c, opSpec{MachineRef: rack, OperationKind: "NodeReboot", TTLSecondsAfterFinished: new(int32(0))}))
	p.await(t, parent, "f")
	failBoth(true)
	awaitGone(single)
	awaitGone(parent)
}

func TestMetalControllerHoldsNoMoreThanItNeeds(t *testing.T) {
	t.Parallel()
	s, ctx := newUnservedSite(t), t.Context()
	w := s.worker(t, "confined")
	own := placeOrder(t, s.c, opSpec{MachineRef: w.name, OperationKind: "HostReplace"})
	inHost := placeOrder(t, s.c, opSpec{MachineRef: w.name, OperationKind: "NodeReboot"})
	parent := placeOrder(t, s.c, opSpec{MachineSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"no": s.name}}, OperationKind: "HostReplace"})
	status := func(as client.Client, o client.Object, fields string) error {
		return as.Status().Patch(ctx, o, mergePatch(`{"status":`+fields+`}`))
	}
	metadata := func(as client.Client, fields string) error {
		return as.Patch(ctx, own.DeepCopy(), mergePatch(`{"metadata":`+fields+`}`))
	}
	newToken := func(labels map[string]string) *corev1.Secret {
		_, secret, err := jointoken.New(jointoken.Spec{Machine: w.name, Uses: 1, ExpiresAt: time.Now().Add(time.Minute)})
		succeed(t, err)
		secret.Labels = labels
		return secret
	}
	labelled := map[string]string{"app.kubernetes.io/managed-by": clusterconfig.MetalAccount}
	const pin, hold = `{"redfish": {"certFingerprint": "sha256:1"}}`, `{"finalizers": ["` + v1alpha3.FinalizerBootMedia + `"]}`

	const largeDisk = `{"targets": [{"machineRef": "m", "bootMedia": {"id": "1", "phase": "Installing", "machineUID": "1", "netboot": {"image": "os"},
		"claim": {"disk": "/dev/sda", "installerBootID": "1", "heardAt": "2026-01-01T00:00:00Z", "written": 99000000000}}}]}`
	token := newToken(labelled)
	for _, err := range []error{
		status(s.metal, machineNamed(w.name), pin), status(s.metal, own.DeepCopy(), `{"message": "x"}`), status(s.metal, own.DeepCopy(), largeDisk),
		metadata(s.metal, hold), metadata(s.metal, `{"finalizers": null}`), s.metal.Create(ctx, token), s.metal.Delete(ctx, token),
	} {
		succeed(t, err)
	}
	ca := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: clusterconfig.Namespace, Name: clusterconfig.CAName}}
	lasting := &corev1.Secret{Type: corev1.SecretTypeServiceAccountToken, ObjectMeta: metav1.ObjectMeta{
		Namespace: clusterconfig.MetalNamespace, Name: "berth-metal-x", Labels: labelled, Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"},
	}}
	for what, tc := range map[string]struct {
		err  error
		says string
	}{
		"pin a key":               {status(s.metal, machineNamed(w.name), `{"identity": null}`), "only redfish"},
		"an in-host operation":    {status(s.metal, inHost, `{"phase": "Complete"}`), "out-of-band operations on one Machine"},
		"a parent":                {status(s.metal, parent, `{"phase": "Complete"}`), "out-of-band operations on one Machine"},
		"a label":                 {metadata(s.metal, `{"labels": {"a": "b"}}`), "its own finalizer"},
		"another finalizer":       {metadata(s.metal, `{"finalizers": ["example.com/hold"]}`), "its own finalizer"},
		"another field manager":   {s.metal.Status().Patch(ctx, own.DeepCopy(), mergePatch(`{"status": {"message": "y"}}`), client.FieldOwner("x")), "field manager"},
		"a time that is none":     {status(s.metal, own.DeepCopy(), `{"startedAt": "2026-01-01t00:00:00z"}`), "times in the form"},
		"an unlabelled token":     {s.metal.Create(ctx, newToken(nil)), "its own keys and join tokens"},
		"an account's token":      {s.metal.Create(ctx, lasting), "its own keys and join tokens"},
		"delete the CA":           {s.metal.Delete(ctx, ca, client.DryRunAll), "its own keys and join tokens"},
		"read the CA's key":       {s.metal.Get(ctx, fleet.SystemObject(clusterconfig.CAName), &corev1.Secret{}), "cannot"},
		"list the passwords":      {s.metal.List(ctx, &corev1.SecretList{}, client.InNamespace(clusterconfig.MetalNamespace)), "cannot"},
		"edit a spec":             {s.metal.Patch(ctx, machineNamed(w.name), mergePatch(`{}`)), "cannot"},
		"an agent moving the pin": {status(w.agent, machineNamed(w.name), `{"redfish": null}`), "may change only"},
		"an agent's boot media":   {status(w.agent, own.DeepCopy(), `{"targets": null, "message": "z"}`), "in-host operations"},
		"an agent's finalizer":    {metadata(w.agent, hold), "cannot"},
		"an agent's password":     {w.agent.Get(ctx, client.ObjectKey{Namespace: clusterconfig.MetalNamespace, Name: "none"}, &corev1.Secret{}), "cannot"},
	} {
		wantForbidden(t, what, tc.err, tc.says)
	}
	if diff := cmp.Diff(&v1alpha3.RedfishStatus{CertFingerprint: "sha256:1"}, readMachine(t, s.c, w.name).Status.Redfish); diff != "" {
		t.Errorf("the pin (-want +got):\n%s", diff)
	}
}
