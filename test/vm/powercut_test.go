package vm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/rig"
)

const state = hostpath.DefaultState

func TestPowerCuts(t *testing.T) {
	c := lab.Shared(t)
	whole := cleanPull(t)
	h := lab.Host(t, lab.VM())
	before := snapshot(h)
	c.Apply(t, fmt.Sprintf(machineWithLocalDNS, h.Name()))
	join := append(h.JoinArgs(c.Token(t, "--machine", h.Name())), "--no-wait")

	t.Log("A cut while one layer is in the store and another is being unpacked.")
	h.CutPowerWhen(func() { h.StartBerth(join...) }, state.Store()+"/layers/*", state.Store()+"/work/*/*/usr")
	// Without a registry the agent cannot mend anything before the test has seen what the cut left.
	c.StopRegistry(t)
	h.PowerCycle()
	if left := layers(h); len(left) >= len(whole) || h.Run("test", "-e", state.Committed()).Code != 1 {
		t.Fatalf("the cut came too late: the store has %d of %d files", len(left), len(whole))
	}

	t.Log("A cut after the commit, at the first thing that the machine's unit writes.")
	h.CutPowerWhen(func() { c.StartRegistry(t) }, hostpath.Baseline)
	h.PowerCycle()
	awaitRealNode(t, h)
	filled := number(t, h, "stat", "--format=%Y", state.Slots()+"/a/files")
	if booted := number(t, h, "sed", "-n", "s/^btime //p", "/proc/stat"); filled > booted {
		t.Errorf("the commit was lost: the slot was filled at %d, and the host booted at %d", filled, booted)
	}
	if err := whole.Diff(layers(h)); err != nil {
		t.Errorf("the layers are not those of a clean pull: %v", err)
	}
	works := startService(t, h)
	works()

	t.Log("A cut seconds after the pods' images were unpacked.")
	h.PowerCycle()
	h.AwaitReady()
	works()

	plugin(t, "remove", "--purge", "--yes", h.Name())
	h.AwaitSnapshot(before)
}

// cleanPull lists the node image's layers as a host that keeps its power unpacks them.
func cleanPull(t *testing.T) lab.Snapshot {
	h := lab.Host(t)
	defer h.PowerOff()
	h.MustRun(lab.BerthPath, "image", "pull", "--plain-http-registry", rig.Registry, h.Cluster.NodeImage)
	return layers(h)
}

// layers lists all that is in the stored layers, with modes, owners, link targets and checksums.
func layers(h *lab.TestHost) lab.Snapshot {
	const list = `cd "$1/layers" && find . -mindepth 2 -printf '%p %M %U:%G %l\n' && find . -type f -exec cksum {} +`
	return slices.Sorted(strings.Lines(h.MustRun("sh", "-c", list, "sh", state.Store())))
}

func number(t *testing.T, h *lab.TestHost, command ...string) int {
	t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(h.MustRun(command...)))
	if err != nil {
		t.Fatal(err)
	}
	return n
}
