package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

type parameters = map[string]string

// order creates an operation on a host.
func order(t *testing.T, h *lab.TestHost, kind v1alpha3.OperationKind, p parameters) *v1alpha3.MachineOperation {
	t.Helper()
	return orderSpec(t, h, v1alpha3.MachineOperationSpec{OperationKind: kind, Parameters: p})
}

func orderSpec(t *testing.T, h *lab.TestHost, spec v1alpha3.MachineOperationSpec) *v1alpha3.MachineOperation {
	t.Helper()
	spec.MachineRef = h.Name()
	op := &v1alpha3.MachineOperation{ObjectMeta: metav1.ObjectMeta{GenerateName: h.Name() + "-"}, Spec: spec}
	if err := h.Cluster.Client.Create(t.Context(), op); err != nil {
		t.Fatal(err)
	}
	return op
}

// awaitOperation updates op until its status passes a check. An operation that ends without passing fails the test.
func awaitOperation(t *testing.T, h *lab.TestHost, op *v1alpha3.MachineOperation, what string, check func() bool) {
	t.Helper()
	lab.Await(t, fmt.Sprintf("%s %s", op.Spec.OperationKind, what), func() error {
		if err := h.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(op), op); err != nil || check() {
			return err
		}
		if op.Status.IsTerminal() {
			t.Fatalf("waiting for %s %s, it ended as %s: %s", op.Spec.OperationKind, what, op.Status.Phase, op.Status.Message)
		}
		return fmt.Errorf("it is %s: %s", op.Status.Phase, op.Status.Message)
	})
}

func awaitMessage(t *testing.T, h *lab.TestHost, op *v1alpha3.MachineOperation, part string) {
	t.Helper()
	awaitOperation(t, h, op, "to say "+part, func() bool { return strings.Contains(op.Status.Message, part) })
}

// awaitEnd waits for an operation to end for a reason, and checks its message.
func awaitEnd(t *testing.T, h *lab.TestHost, op *v1alpha3.MachineOperation, reason string, parts ...string) {
	t.Helper()
	awaitOperation(t, h, op, "to end with "+reason, func() bool {
		c := meta.FindStatusCondition(op.Status.Conditions, v1alpha3.MachineOperationConditionCompleted)
		return op.Status.IsTerminal() && c.Status == metav1.ConditionTrue && c.Reason == reason
	})
	if complete := op.Status.Phase == v1alpha3.OperationPhaseComplete; complete != (reason == v1alpha3.ReasonSucceeded) {
		t.Errorf("with the reason %s, the phase is %s", reason, op.Status.Phase)
	}
	wantText(t, "the operation's message", op.Status.Message, parts...)
}

// wantStarts counts in the host's journal, which outlives its reboots and a reset.
func wantStarts(t *testing.T, h *lab.TestHost, hostBoots, machineStarts int) {
	t.Helper()
	log := h.MustRun("journalctl", "--no-pager", "--output=cat", "_PID=1")
	hosts, machines := strings.Count(log, "Reached target multi-user.target"), strings.Count(log, "Started "+hostpath.MachineUnit)
	if hosts != hostBoots || machines != machineStarts {
		t.Errorf("the host booted %d times and the machine %d, want %d and %d", hosts, machines, hostBoots, machineStarts)
	}
}

// journalMoment names the instants just after a step is entered in the journal, and just before the next entry.
func journalMoment(o lab.Opening) string {
	current := readState[struct {
		Current struct {
			Progress operation.Progress
			// Download and TryAgent write these in their middle.
			Upgrade struct{ SHA256, Verdict json.RawMessage }
		}
	}](o.Dir, hostpath.DefaultState.Journal()).Current
	name := filepath.Base(hostpath.DefaultState.Journal())
	_, leaving := os.Lstat(filepath.Join(o.Dir, filepath.Base(hostpath.DefaultState.ResetMark())))
	step, upgrade := string(current.Progress.Step), current.Upgrade
	if (step == string(operation.Download) && upgrade.SHA256 != nil) || (step == string(operation.TryAgent) && upgrade.Verdict != nil) {
		step = "the end of " + step
	}
	switch {
	case !strings.HasPrefix(o.Command, hostpath.DefaultState.Binary()+" daemon"):
		return ""
	case leaving == nil && step == "":
		return "while removing the agent"
	case step == "":
		return ""
	case leaving == nil, strings.HasPrefix(o.Name, "."+name):
		return "after " + step
	case o.Name == "":
		return "before " + step
	}
	return ""
}

func TestOperationsSurviveAKillAroundEveryStep(t *testing.T) {
	t.Parallel()
	for kind, c := range map[v1alpha3.OperationKind]struct{ hostBoots, machineStarts int }{
		v1alpha3.OperationNodeReboot:     {1, 2},
		v1alpha3.OperationHostSoftReboot: {2, 2},
		v1alpha3.OperationAgentUpgrade:   {1, 1},
		v1alpha3.OperationAgentReset:     {1, 1},
	} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			h := lab.Host(t, lab.Pulled())
			h.WriteFile("/etc/systemd/system/berth-agent.service.d/quick.conf", "[Service]\nRestartSec=100ms\n", 0o644)
			h.Join()
			p := parameters{operation.ParamDrain: "true"}
			if kind == v1alpha3.OperationAgentUpgrade {
				p = serveAgents(t, h).offer("new", newBuild)
			} else {
				h.Cluster.RunPod(t, h.Name())
			}
			struck := h.KillAt(journalMoment)

			op := order(t, h, kind, p)
			if kind == v1alpha3.OperationAgentUpgrade {
				lab.Await(t, "the trial", func() error { return h.Run("pgrep", "-x", "berth-candidate").Err() })
				h.MustRun("systemctl", "kill", "--signal=KILL", hostpath.AgentUnit)
			}
			awaitEnd(t, h, op, v1alpha3.ReasonSucceeded)

			parsed, _ := operation.Parse(kind, p)
			lab.Await(t, "a kill before and after each step", func() error {
				for _, step := range operation.Steps(kind, parsed) {
					if got := struck(); !slices.Contains(got, "before "+string(step)) || !slices.Contains(got, "after "+string(step)) {
						return fmt.Errorf("%s is missing from %q", step, got)
					}
				}
				return nil
			})
			wantStarts(t, h, c.hostBoots, c.machineStarts)
			if kind == v1alpha3.OperationAgentReset {
				wantText(t, "the operation's message", op.Status.Message, hostpath.DefaultState.Data())
				wantGoneAndBack(t, h)
				return
			}
			awaitWell(t, h)
			if n := h.Node(); n.Spec.Unschedulable {
				t.Errorf("the Node is still cordoned: %v", n.Annotations)
			}
		})
	}
}

func awaitAgentGone(t *testing.T, h *lab.TestHost) {
	t.Helper()
	lab.Await(t, "the agent to be gone", func() error {
		left := h.Run("sh", "-c", "ls -d /etc/berth /run/berth /var/lib/berth/bin /usr/local/bin/berth 2>/dev/null; "+
			"systemctl list-units --all --no-legend 'berth*'").Stdout
		if left != "" {
			return fmt.Errorf("there is still:\n%s", left)
		}
		return nil
	})
}

// wantGoneAndBack checks a host after an AgentReset, and joins it again with no token.
func wantGoneAndBack(t *testing.T, h *lab.TestHost) {
	t.Helper()
	awaitAgentGone(t, h)
	awaitPhase(h, v1alpha3.MachinePhasePending)
	lab.Await(t, "the Node to be removed", func() error {
		if left := h.Cluster.Kubectl(t, "get", "node", h.Name(), "--ignore-not-found"); left != "" {
			return fmt.Errorf("it is there:\n%s", left)
		}
		return nil
	})
	args := h.JoinArgs(h.Cluster.Token(t))
	i := slices.Index(args, "--token")
	wantSuccess(t, h.Berth(slices.Delete(args, i, i+2)...))
	awaitWell(t, h)
}

func TestOperationsWithTheControllerDown(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.Kubernetes)
	h := lab.Host(t, lab.Pulled(), lab.In(c))
	h.Join()
	awaitWell(t, h)
	c.StopController(t)

	// The pod holds the stop up until the API server is gone.
	pod := c.NewPod(h.Name(), "sh", "-c", `trap 'until [ -e /shared/go ]; do sleep 0.1; done; exit' TERM; sleep 3600 & wait`)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(100))
	c.StartPod(t, withHostPath(pod, "/shared"))
	reboot := order(t, h, v1alpha3.OperationNodeReboot, nil)
	awaitMessage(t, h, reboot, "stopping pods")
	c.StopAPIServer(t)
	h.WriteFile(hostpath.DefaultState.Root()+"/shared/go", "", 0o644)
	lab.Await(t, "the restart to go on without the API server", func() error {
		if op := hostStatus(t, h).Operation; op == nil || op.Step != string(operation.AwaitNode) {
			return fmt.Errorf("the operation is at %+v", op)
		}
		return nil
	})
	c.StartAPIServer(t)
	awaitEnd(t, h, reboot, v1alpha3.ReasonSucceeded)

	t.Run("a finished operation that comes back as Pending is not run again", func(t *testing.T) {
		ended := reboot.Status.CompletedAt
		h.MustRun("systemctl", "stop", hostpath.AgentUnit)
		reboot.Status = v1alpha3.MachineOperationStatus{Phase: v1alpha3.OperationPhasePending}
		if err := c.Client.Status().Update(t.Context(), reboot); err != nil {
			t.Fatal(err)
		}
		h.MustRun("systemctl", "start", hostpath.AgentUnit)
		awaitEnd(t, h, reboot, v1alpha3.ReasonSucceeded)
		if !reboot.Status.CompletedAt.Equal(ended) {
			t.Errorf("it ended at %s, and now says %s", ended, reboot.Status.CompletedAt)
		}
	})

	t.Run("the agent refuses bad parameters by itself", func(t *testing.T) {
		awaitEnd(t, h, order(t, h, v1alpha3.OperationNodeReboot, parameters{"drian": "true"}), operation.ReasonInvalidParameters, "drian")
	})

	t.Run("a soft reboot waits for out-of-band work, but not past its deadline", func(t *testing.T) {
		power := order(t, h, v1alpha3.OperationHostPowerOn, nil)
		late := orderSpec(t, h, v1alpha3.MachineOperationSpec{OperationKind: v1alpha3.OperationHostSoftReboot, StartDeadlineSeconds: new(int32(2))})
		awaitEnd(t, h, late, operation.ReasonNotStarted)

		soft := order(t, h, v1alpha3.OperationHostSoftReboot, nil)
		awaitMessage(t, h, soft, power.Name)
		wantStarts(t, h, 1, 2)
		before := h.BootID()
		c.Kubectl(t, "delete", "machineoperation", power.Name)
		awaitEnd(t, h, soft, v1alpha3.ReasonSucceeded)
		if recorded := soft.Status.Targets[0].BootID; recorded != before || h.BootID() == before {
			t.Errorf("the boot ID was %s and is %s; the operation says %s", before, h.BootID(), recorded)
		}
	})
	wantStarts(t, h, 2, 3)
}

func TestPluginRebootsAndRemovesAGroup(t *testing.T) {
	t.Parallel()
	hosts := []*lab.TestHost{lab.Host(t, lab.Pulled()), lab.Host(t, lab.Pulled())}
	c, label := hosts[0].Cluster, "group="+hosts[0].Name()
	token := c.Token(t, "--uses", "2", "--label", label)
	for _, h := range hosts {
		wantSuccess(t, h.Berth(h.JoinArgs(token)...))
		awaitWell(t, h)
	}

	parent := decode[v1alpha3.MachineOperation](t, wantSuccess(t, c.Plugin(t, "node-reboot", "-l", label, "--yes", "-o", "json")))
	var children v1alpha3.MachineOperationList
	if err := c.Client.List(t.Context(), &children, client.MatchingLabels{v1alpha3.LabelParentUID: string(parent.UID)}); err != nil || len(children.Items) != 2 {
		t.Fatalf("%d children, %v", len(children.Items), err)
	}
	// A host's idea of the cluster's time may be a second off.
	slices.SortFunc(children.Items, func(a, b v1alpha3.MachineOperation) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	if a, b := children.Items[0].Status, children.Items[1].Status; b.StartedAt.Add(time.Second).Before(a.CompletedAt.Time) {
		t.Errorf("both were down at once:\n%+v\n%+v", a, b)
	}
	wantFailure(t, c.Plugin(t, "host-reboot", "--hard", "--yes", hosts[0].Name()), "BMC")

	wantSuccess(t, c.Plugin(t, "remove", "-l", label, "--purge", "--max-unavailable", "2", "--yes"))
	for _, h := range hosts {
		wantStarts(t, h, 1, 2)
		awaitAgentGone(t, h)
		if left := c.Kubectl(t, "get", "machine,node", h.Name(), "--ignore-not-found") + h.Run("ls", "-A", string(hostpath.DefaultState)).Stdout; left != "" {
			t.Errorf("left of %s:\n%s", h.Name(), left)
		}
	}
}
