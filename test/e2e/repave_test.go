package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

func readState[T any](dir, path string) T {
	var file struct{ Data T }
	raw, _ := os.ReadFile(filepath.Join(dir, filepath.Base(path)))
	_ = json.Unmarshal(raw, &file) // Until the first operation there is no journal.
	return file.Data
}

// repaveMoment names the instants before and after each of a repave's writes, by all that the host has recorded so far.
func repaveMoment(o lab.Opening) string {
	state := hostpath.DefaultState
	if !strings.HasPrefix(o.Command, state.Binary()+" daemon") {
		return ""
	}
	op := readState[struct {
		Current struct {
			UID, Name string
			Progress  operation.Progress
			Repave    struct{ Next, Begun json.RawMessage }
		}
	}](o.Dir, state.Journal()).Current
	update := readState[struct {
		Update struct {
			Operation, Phase    string
			HostBoots, Restored json.RawMessage
		}
	}](o.Dir, state.Committed()).Update
	if op.UID == "" {
		return ""
	}
	at := fmt.Sprint(op.Name, " at ", op.Progress.Step, " ")
	if update.Operation == op.UID {
		at += fmt.Sprintf("%s (boot noted: %t, restored: %t)", update.Phase, update.HostBoots != nil, update.Restored != nil)
	} else {
		at += fmt.Sprintf("(staged: %t, begun: %t)", op.Repave.Next != nil, op.Repave.Begun != nil)
	}
	for _, file := range []string{filepath.Base(state.Journal()), filepath.Base(state.Committed())} {
		if strings.HasPrefix(o.Name, "."+file) {
			return at + ", before a write of " + file
		}
	}
	switch o.Name {
	case "":
		return at + ", after a write"
	case filepath.Base(state.Slots()):
		return at + ", in a change of the slots"
	}
	return ""
}

func TestRepaveSurvivesAnInterruptionAtEveryStep(t *testing.T) {
	f := newFleet(t, "struck", 1)
	h := f.hosts[0]
	h.WriteFile("/etc/systemd/system/berth-agent.service.d/quick.conf", "[Service]\nRestartSec=100ms\n", 0o644)
	f.join(f.release("first"))

	// The host goes down long before the trial can end.
	second := f.edit(f.release("second"), settleFor(10))
	op, _ := f.newOperation()
	awaitBoots(t, h, "first", "second")
	h.PowerCycle()
	f.awaitEnd(op, v1alpha3.ReasonSucceeded)
	f.awaitRolledOut(second)
	wantBoots(t, h, "first", "second", "second")

	struck := h.KillAt(repaveMoment)
	interrupt := func(change func(*spec), reason string, phases ...string) (version string) {
		t.Helper()
		awaitNetwork(t, h)
		f.RunPod(t, h.Name())
		version = f.edit(change, settleFor(2))
		op, _ := f.newOperation()
		f.awaitEnd(op, reason)
		parsed, err := operation.Parse(op.Spec.OperationKind, op.Spec.Parameters)
		f.must(err)
		var places []string
		for _, step := range operation.Steps(op.Spec.OperationKind, parsed) {
			places = append(places, op.Name+" at "+string(step)+" ")
		}
		lab.Await(t, "a kill on both sides of a write, in each step and phase", func() error {
			got := slices.DeleteFunc(struck(), func(m string) bool { return !strings.HasPrefix(m, op.Name+" ") })
			for _, place := range append(places, phases...) {
				for _, side := range []string{"before a write", "after a write"} {
					if !slices.ContainsFunc(got, func(m string) bool { return strings.Contains(m, place) && strings.Contains(m, side) }) {
						return fmt.Errorf("none came %s in %s:\n%s", side, place, strings.Join(got, "\n"))
					}
				}
			}
			t.Logf("the agent was killed %d times", len(got))
			return nil
		})
		return version
	}

	third := interrupt(f.release("third"), v1alpha3.ReasonSucceeded, "Probation", "Over")
	f.awaitRolledOut(third)
	wantBoots(t, h, "first", "second", "second", "third")

	// The old slot first tries the wrecked records, and then boots again with its own.
	interrupt(f.release("bad", brokenKubelet(wreckRecords)), operation.ReasonRolledBack, "Probation", "Condemned", "Returning", "Restoring", "restored: true", "Over")
	awaitVersion(h, third)
	awaitNetwork(t, h)
	f.RunPod(t, h.Name())
	wantBoots(t, h, "first", "second", "second", "third", "bad", "third", "third")
	f.wantNoNewOperation()
}

func TestOnDelete(t *testing.T) {
	f := newFleet(t, "by-hand", 1)
	h := f.hosts[0]
	images := map[string]lab.Image{}
	for _, name := range []string{"first", "second", "third"} {
		images[name] = f.push(name, name)
	}
	first := f.join(use(images["first"], "first"), onDelete)
	edit := func(name string) string {
		t.Helper()
		version := f.edit(use(images[name], name))
		h.AwaitMachine("the repave to be pending", func(m *v1alpha3.Machine) error {
			if p := m.Status.Agent.Pending; p == nil || p.VersionName != version || p.Disruption != v1alpha3.DisruptionRepave {
				return fmt.Errorf("it has %+v", p)
			}
			return nil
		})
		f.awaitRollout(v1alpha3.RolloutWaiting, v1alpha3.RolloutCounts{Waiting: 1})
		return version
	}
	awaitNewNode := func(version string) {
		t.Helper()
		h.AwaitReady()
		awaitVersion(h, version)
		awaitNetwork(t, h)
		f.wantNoNewOperation()
	}

	second := edit("second")
	f.Kubectl(t, "delete", "node", h.Name())
	awaitNewNode(first)
	awaitCondition(h, v1alpha3.MachineConditionRepavePending, metav1.ConditionTrue, "NewVersion")
	wantBoots(t, h, "first")

	f.RunPod(t, h.Name())
	f.Kubectl(t, "drain", h.Name(), "--ignore-daemonsets", "--force")
	f.Kubectl(t, "delete", "node", h.Name())
	f.awaitOutcome(v1alpha3.ReasonSucceeded)
	awaitNewNode(second)
	f.awaitRolledOut(second)

	third := edit("third")
	h.MustRun("systemctl", "stop", hostpath.AgentUnit)
	f.Kubectl(t, "cordon", h.Name())
	f.Kubectl(t, "delete", "node", h.Name())
	h.MustRun("systemctl", "start", hostpath.AgentUnit)
	f.awaitOutcome(v1alpha3.ReasonSucceeded)
	awaitNewNode(third)
	f.awaitRolledOut(third)
	wantBoots(t, h, "first", "second", "third")

	// The layer of an image's own files is not compressed, so the store knows it by the blob's digest.
	stored := func(name string) bool {
		layers := images[name].Layers
		return h.Run("test", "-d", hostpath.DefaultState.Store()+"/layers/"+strings.TrimPrefix(layers[len(layers)-1], "sha256:")).Code == 0
	}
	lab.Await(t, "the layer that no slot uses to go, and those of both slots to stay", func() error {
		if got := []bool{stored("first"), stored("second"), stored("third")}; !slices.Equal(got, []bool{false, true, true}) {
			return fmt.Errorf("these are stored: %v", got)
		}
		return nil
	})
}
