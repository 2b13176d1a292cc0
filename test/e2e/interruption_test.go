package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/test/lab"
)

// killWhen runs a join, and as soon as a shell condition holds, kills it and the agent, which then stays down.
const killWhen = `
condition=$1; shift
/root/berth "$@" & join=$!
until eval "$condition" 2>/dev/null; do kill -0 $join || exit 3; read -rt 0.001 <> <(:); done
read -r _ agent < <(grep -s '"pid"' ` + hostpath.Status + `)
kill -KILL $join ${agent%,}
systemctl stop berth-agent
exit 0`

func TestJoinKilledAtAnyStepFinishesWhenRunAgain(t *testing.T) {
	t.Parallel()
	// The steps come from a real join, so that a new one is covered without being named here.
	var steps []status.Step
	t.Run("undisturbed", func(t *testing.T) {
		lab.Long(t) // All the others wait for it.
		steps = decode[status.Host](t, lab.Host(t, lab.Pulled()).Join("-o", "json")).Steps
	})
	if len(steps) == 0 {
		t.Fatal("join reported no steps")
	}
	moments := map[string]string{
		"copying the agent": "[ -d /var/lib/berth/bin ]",
		"writing the token": "[ -e " + hostpath.DefaultState.JoinToken() + " ]",
		"unpacking":         "[[ $(<" + hostpath.Status + ") =~ [1-9][0-9]\\ of ]]",
	}
	for _, s := range steps {
		moments[s.Name] = fmt.Sprintf(`[[ $(<%s) == *'"name": "%s"'* ]]`, hostpath.Status, s.Name)
	}
	for name, condition := range moments {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var options []lab.HostOption
			if !slices.Contains([]string{"pull", "unpacking", "certify"}, name) { // These strike during the pull.
				options = append(options, lab.Pulled())
			}
			h := lab.Host(t, options...)
			token := h.Cluster.Token(t, "--uses", "1")
			h.MustRun(append([]string{"bash", "-c", killWhen, "kill-when", condition}, h.JoinArgs(token)...)...)
			if last := h.Run("cat", hostpath.Status).Stdout; strings.Contains(last, `"state": "Ready"`) {
				t.Fatalf("the kill came too late:\n%s", last)
			}

			wantSuccess(t, h.Berth(h.JoinArgs(token)...))
			awaitWell(t, h)
			wantNoToken(t, h, token)
		})
	}
}

func TestPowerCutDuringAJoinNeedsNobody(t *testing.T) {
	t.Parallel()
	h := lab.Host(t)
	h.Join("--no-wait")
	lab.Await(t, "the pull", func() error {
		if steps := hostStatus(t, h).Steps; len(steps) < 3 {
			return fmt.Errorf("the steps are %v", steps)
		}
		return nil
	})
	h.PowerCycle()
	awaitWell(t, h)
}

// A container host loses no unsynced write, so this test empties the files that a real power cut would.
func TestFilesTornByAPowerCutAreReplaced(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	h.Join()
	pod := h.Cluster.RunPod(t, h.Name())
	awaitExec := func() {
		t.Helper()
		lab.Await(t, "a command to run in the pod", func() error { return h.Cluster.Exec(pod, "true").Err() })
	}
	awaitExec()
	wantSuccess(t, h.Berth("shell", "sh", "-c", "truncate -s 0 /var/lib/kubelet/pki/kubelet-* /var/lib/cni/results/*"))
	h.PowerCycle()
	awaitWell(t, h)
	awaitExec()
}

func TestRebootWithTheControllerAndRegistryDown(t *testing.T) {
	t.Parallel()
	c := lab.NewCluster(t, lab.Kubernetes)
	h := lab.Host(t, lab.Pulled(), lab.In(c))
	applyMachine(t, h, "{agent: {localDNS: {enabled: true}}}")
	h.Join()
	pod := c.NewPod(h.Name(), "sh", "-c", "echo start >> /shop/starts; trap exit TERM; sleep 3600 & wait")
	c.StartPod(t, withHostPath(pod, "/shop"))
	machineID := h.Node().Status.NodeInfo.MachineID
	awaitStarts := func(want int) {
		t.Helper()
		lab.Await(t, fmt.Sprint("start ", want, " of the pod"), func() error {
			if got := h.Run("cat", hostpath.DefaultState.Root()+"/shop/starts").Stdout; strings.Count(got, "start") != want {
				return fmt.Errorf("its file on the host holds %q", got)
			}
			return nil
		})
	}
	awaitStarts(1)

	c.StopController(t)
	c.StopRegistry(t)
	h.Reboot()
	h.AwaitReady()
	awaitStarts(2)
	if now := h.Node().Status.NodeInfo.MachineID; now != machineID {
		t.Errorf("the machine ID changed from %s to %s", machineID, now)
	}

	t.Run("and static pods return without the API server or the agent", func(t *testing.T) {
		static := fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: static}\nspec:\n  hostNetwork: true\n"+
			"  containers: [{name: c, image: %q, imagePullPolicy: Never, command: [sleep, '4242']}]", c.Busybox)
		wantSuccess(t, h.Berth("shell", "sh", "-c", `echo "$0" > /etc/kubernetes/manifests/static.yaml`, static))
		h.MustRun("systemctl", "disable", "berth-agent")
		c.StopAPIServer(t)
		h.PowerCycle()
		lab.Await(t, "the static pod", func() error { return h.Run("pgrep", "-fx", "sleep 4242").Err() })
		wantFailure(t, h.Berth("status"), "AgentNotRunning")
	})
}
