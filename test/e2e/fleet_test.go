package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

type (
	spec     = v1alpha3.MachineConfigurationSpec
	labelled = client.MatchingLabels
)

// fleet is a MachineConfiguration and the hosts that follow it. Their Machines and Nodes have the label fleet=name.
type fleet struct {
	*lab.Cluster
	t     *testing.T
	name  string
	hosts []*lab.TestHost
	// seen holds the operations that newOperation has returned.
	seen []string
}

// newFleet boots hosts that have yet to join, and makes the test a parallel one.
func newFleet(t *testing.T, name string, size int) *fleet {
	t.Helper()
	t.Parallel()
	f := &fleet{Cluster: lab.Shared(t), t: t, name: name}
	for range size {
		f.hosts = append(f.hosts, lab.Host(t, lab.Pulled()))
	}
	return f
}

func (f *fleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) label() labelled { return labelled{"fleet": f.name} }

// join makes the configuration, and brings all hosts up on its first version, whose name it returns.
func (f *fleet) join(changes ...func(*spec)) string {
	t := f.t
	t.Helper()
	mc := &v1alpha3.MachineConfiguration{ObjectMeta: metav1.ObjectMeta{Name: f.name}, Spec: spec{
		MachineSelector: &metav1.LabelSelector{MatchLabels: f.label()},
		UpdateStrategy:  v1alpha3.MachineConfigurationUpdateStrategy{Type: v1alpha3.RollingUpdateStrategy, SettleSeconds: new(int32(2))},
		Template: v1alpha3.MachineConfigurationTemplate{
			Kubernetes: &v1alpha3.MachineConfigurationKubernetes{NodeLabels: f.label()},
			Agent:      &v1alpha3.MachineConfigurationAgent{Image: f.NodeImage},
		},
	}}
	for _, change := range changes {
		change(&mc.Spec)
	}
	f.must(f.Client.Create(t.Context(), mc))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(f.Plugin(t, "rollout", "status", f.name, "--no-wait"), f.TryKubectl("", "get", "mc", f.name, "-o", "jsonpath={.status}"))
			for _, op := range f.operations() {
				t.Logf("%s %v is %s: %s", op.Name, op.Spec.Parameters, op.Status.Phase, op.Status.Message)
			}
		}
		f.must(f.Client.Delete(context.Background(), mc))
	})

	token := f.Token(t, "--uses", fmt.Sprint(len(f.hosts)), "--label", "fleet="+f.name)
	var joins []*lab.Process
	for _, h := range f.hosts {
		joins = append(joins, h.StartBerth(h.JoinArgs(token)...))
	}
	for i, join := range joins {
		wantSuccess(t, join.Wait())
		awaitNetwork(t, f.hosts[i])
	}
	first := v1alpha3.MachineConfigurationVersionName(f.name, 1)
	f.awaitRolledOut(first)
	return first
}

// awaitNetwork waits until a node's own pods run and Services work, so that an update finds it healthy and with DNS.
func awaitNetwork(t *testing.T, h *lab.TestHost) {
	t.Helper()
	awaitKubeProxy(t, h)
	awaitWell(t, h)
}

func (f *fleet) configuration() *v1alpha3.MachineConfiguration {
	f.t.Helper()
	var mc v1alpha3.MachineConfiguration
	f.must(f.Client.Get(f.t.Context(), client.ObjectKey{Name: f.name}, &mc))
	return &mc
}

// edit changes the configuration in one write, and returns the name of the version that Machines are then given.
func (f *fleet) edit(changes ...func(*spec)) (name string) {
	f.t.Helper()
	mc := f.configuration()
	patch := client.MergeFrom(mc.DeepCopy())
	for _, change := range changes {
		change(&mc.Spec)
	}
	f.must(f.Client.Patch(f.t.Context(), mc, patch))
	lab.Await(f.t, "the edit to become the target", func() error {
		var version v1alpha3.MachineConfigurationVersion
		status := f.configuration().Status
		name = v1alpha3.MachineConfigurationVersionName(f.name, status.TargetVersion)
		f.must(f.Client.Get(f.t.Context(), client.ObjectKey{Name: name}, &version))
		if !equality.Semantic.DeepEqual(version.Spec.Template, mc.Spec.Template) {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	f.t.Log("the target is", name)
	return name
}

func withoutDrain(s *spec) { s.UpdateStrategy.Maintenance = &v1alpha3.Maintenance{Drain: new(false)} }

func onDelete(s *spec) { s.UpdateStrategy.Type = v1alpha3.OnDeleteUpdateStrategy }

func settleFor(seconds int32) func(*spec) {
	return func(s *spec) { s.UpdateStrategy.SettleSeconds = &seconds }
}

// awaitRollout waits for a reason of the condition RolledOut, with these counts, and returns its message.
func (f *fleet) awaitRollout(reason string, want v1alpha3.RolloutCounts) (message string) {
	f.t.Helper()
	want.Total = int32(len(f.hosts))
	lab.Await(f.t, fmt.Sprintf("the rollout to be %s with %+v", reason, want), func() error {
		status := f.configuration().Status
		c := meta.FindStatusCondition(status.Conditions, v1alpha3.ConfigurationConditionRolledOut)
		if c == nil || c.Reason != reason || status.Machines == nil || *status.Machines != want {
			return fmt.Errorf("it is %+v with %+v", c, status.Machines)
		}
		message = c.Message
		return nil
	})
	return message
}

// awaitVersion waits until a host's Machine and Node agree that it runs a version, and it takes pods.
func awaitVersion(h *lab.TestHost, version string) {
	h.AwaitMachine(h.Name()+" to run "+version, func(m *v1alpha3.Machine) error {
		if c := m.Status.Configuration; c == nil || c.VersionName != version {
			return fmt.Errorf("it runs %+v: %s", c, m.Status.Message)
		}
		if n := h.Node(); n.Annotations[v1alpha3.AnnotationConfigurationVersion] != version || n.Spec.Unschedulable {
			return fmt.Errorf("its Node has %v and %+v", n.Annotations, n.Spec)
		}
		return nil
	})
}

// awaitRolledOut waits until all that tells of a rollout says that it is over, and each host runs a version.
func (f *fleet) awaitRolledOut(version string) {
	f.t.Helper()
	// Each wait has its own patience, and hosts take their turns in any order.
	for done := range f.hosts {
		lab.Await(f.t, "one more host to run "+version, func() error {
			var machines v1alpha3.MachineList
			f.must(f.Client.List(f.t.Context(), &machines, f.label()))
			updated := slices.DeleteFunc(machines.Items, func(m v1alpha3.Machine) bool {
				return m.Status.Configuration == nil || m.Status.Configuration.VersionName != version
			})
			if len(updated) <= done {
				return fmt.Errorf("%d do", len(updated))
			}
			return nil
		})
	}
	for _, h := range f.hosts {
		awaitVersion(h, version)
		h.AwaitMachine("nothing to be pending", func(m *v1alpha3.Machine) error {
			if pending := m.Status.Agent.Pending; pending != nil || meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha3.MachineConditionRepavePending) {
				return fmt.Errorf("there is %+v", pending)
			}
			return nil
		})
		awaitWell(f.t, h)
	}
	f.awaitRollout(v1alpha3.RolloutComplete, v1alpha3.RolloutCounts{Updated: int32(len(f.hosts))})
}

func (f *fleet) host(name string) *lab.TestHost {
	if i := slices.IndexFunc(f.hosts, func(h *lab.TestHost) bool { return h.Name() == name }); i >= 0 {
		return f.hosts[i]
	}
	return nil
}

// operations lists the fleet's NodeRepaves.
func (f *fleet) operations() []v1alpha3.MachineOperation {
	f.t.Helper()
	var list v1alpha3.MachineOperationList
	f.must(f.Client.List(context.Background(), &list))
	return slices.DeleteFunc(list.Items, func(op v1alpha3.MachineOperation) bool {
		return op.Spec.OperationKind != v1alpha3.OperationNodeRepave || f.host(op.Spec.MachineRef) == nil
	})
}

func (f *fleet) newOperations() []v1alpha3.MachineOperation {
	return slices.DeleteFunc(f.operations(), func(op v1alpha3.MachineOperation) bool { return slices.Contains(f.seen, op.Name) })
}

// newOperation waits for a NodeRepave that it has not returned before, and returns it with its host.
func (f *fleet) newOperation() (op *v1alpha3.MachineOperation, h *lab.TestHost) {
	f.t.Helper()
	lab.Await(f.t, "a new operation", func() error {
		ops := f.newOperations()
		if len(ops) == 0 {
			return errors.New("there is none")
		}
		op = &ops[0]
		return nil
	})
	f.seen = append(f.seen, op.Name)
	return op, f.host(op.Spec.MachineRef)
}

func (f *fleet) wantNoNewOperation() {
	f.t.Helper()
	for _, op := range f.newOperations() {
		f.t.Fatalf("there is one more operation, %s with %v: %s", op.Name, op.Spec.Parameters, op.Status.Message)
	}
}

// awaitOutcome waits for the next operation to end for a reason, and checks that the Machine says the same.
func (f *fleet) awaitOutcome(reason string, parts ...string) *lab.TestHost {
	f.t.Helper()
	op, h := f.newOperation()
	f.awaitEnd(op, reason, parts...)
	return h
}

func (f *fleet) awaitEnd(op *v1alpha3.MachineOperation, reason string, parts ...string) {
	f.t.Helper()
	h := f.host(op.Spec.MachineRef)
	awaitEnd(f.t, h, op, reason, parts...)
	f.t.Logf("%s took %s: %s", op.Name, op.Status.CompletedAt.Sub(op.CreationTimestamp.Time), op.Status.Message)
	status, says := metav1.ConditionFalse, v1alpha3.ReasonFailed
	if reason == v1alpha3.ReasonSucceeded {
		status, says = metav1.ConditionTrue, reason
	}
	wantText(f.t, "NodeUpdated", awaitCondition(h, v1alpha3.MachineConditionNodeUpdated, status, says).Message, parts...)
}

// apply makes objects that last as long as the test, or until remove is called. FLEET and BUSYBOX stand for the fleet's
// name and the image.
func (f *fleet) apply(manifests string, oldNew ...string) (remove func()) {
	f.t.Helper()
	manifests = strings.NewReplacer(append(oldNew, "FLEET", f.name, "BUSYBOX", f.Busybox)...).Replace(manifests)
	f.Apply(f.t, manifests)
	remove = func() {
		f.must(f.TryKubectl(manifests, "delete", "--wait=false", "--ignore-not-found", "-f", "-").Err())
	}
	f.t.Cleanup(remove)
	return remove
}
