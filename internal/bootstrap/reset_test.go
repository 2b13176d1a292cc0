package bootstrap

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-project/berth/internal/hostpath"
)

func TestOnlyBerthsFolderIsMarked(t *testing.T) {
	state := hostpath.State(t.TempDir())
	mark := func(purge bool) string {
		t.Helper()
		if err := BeginReset(state, purge); err != nil {
			t.Fatal(err)
		}
		word, _ := os.Readlink(state.ResetMark())
		if pending, err := PendingReset(state); err != nil || pending != (word != "") {
			t.Errorf("with the mark %q, pending is %t, %v", word, pending, err)
		}
		return word
	}
	if err := os.MkdirAll(filepath.Join(state.Root(), "owners"), 0o755); err != nil {
		t.Fatal(err)
	}
	if word := mark(true); word != "" {
		t.Errorf("a folder that only looks like Berth's is marked %q", word)
	}
	if err := os.WriteFile(state.Stamp(), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if first, second := mark(true), mark(false); first != markPurge || second != markKeep {
		t.Errorf("a purge that is taken back is marked %q, then %q", first, second)
	}
}

func TestWhichProcessesAreTheMachines(t *testing.T) {
	for groups, want := range map[string]bool{
		"0::/system.slice/berth-machine.service/payload/kubepods.slice\n":    true,
		"2:cpu:/\n1:name=systemd:/a.slice/a-b.slice/berth-machine.service\n": true,
		"0::/system.slice/berth-agent.service\n":                             false,
		// A container on this host may be a host of its own.
		"0::/machine.slice/guest.scope/system.slice/berth-machine.service\n": false,
	} {
		if got := inMachine.MatchString(groups); got != want {
			t.Errorf("%q: %t, want %t", groups, got, want)
		}
	}
}
