package lab

import (
	_ "embed" // for snapshotScript
	"fmt"
	"slices"
	"strings"

	"github.com/berth-project/berth/test/lab/rig"
)

//go:embed snapshot.sh
var snapshotScript string

// Snapshot is the state of a host as sorted lines, each of which starts with its kind.
type Snapshot []string

// Snapshot lists the host's files, units, mounts, links, addresses, routes, policy rules, nftables rules, sysctls and
// cgroups. It leaves out what an idle host changes by itself, such as logs.
func (h *TestHost) Snapshot() Snapshot {
	h.t.Helper()
	return slices.Sorted(strings.Lines(h.MustRun("sh", "-c", snapshotScript)))
}

// Diff is nil if nothing has changed, and otherwise lists the lines that went (-) and came (+).
func (s Snapshot) Diff(later Snapshot) error {
	const most = 60
	var lines []string
	only := func(sign string, in, notIn Snapshot) {
		for _, line := range in {
			if _, found := slices.BinarySearch(notIn, line); !found {
				lines = append(lines, sign+line)
			}
		}
	}
	only("- ", s, later)
	only("+ ", later, s)
	if len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("the host differs in %d lines:\n%s", len(lines), strings.Join(lines[:min(len(lines), most)], ""))
}

// AwaitSnapshot waits until the host is as it was. The kernel and systemd drop some things a moment after their last use.
func (h *TestHost) AwaitSnapshot(want Snapshot) {
	h.t.Helper()
	must(h.t, rig.Poll(Patience/4, func() error { return want.Diff(h.Snapshot()) }))
}
