package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/erase"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/kmod"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/residue"
	"github.com/berth-project/berth/internal/systemd"
)

// ResetResult is what a reset did not remove.
type ResetResult struct {
	// KeptData is the folder in which workload data stays, if any does.
	KeptData string `json:"keptData,omitempty"`
	// Left has a sentence for each thing that was left alone, which says why.
	Left []string `json:"left,omitempty"`
}

// leave notes the sentences of a step and passes its error on.
func (r *ResetResult) leave(sentences []string, err error) error {
	for _, s := range sentences {
		if s != "" && !slices.Contains(r.Left, s) {
			r.Left = append(r.Left, s)
		}
	}
	return err
}

// ofMembership are the parts of the machine's root that belong to one stay in a cluster, and go even if data is kept.
var ofMembership = []string{"." + node.KubeletPKI, "." + node.CNIConfigDir, "./var/lib/cni", "./var/lib/calico"}

// The mark is a symbolic link to one of these words, because a full disk still has room for that.
const markKeep, markPurge = "keep-data", "purge"

// OwnsState reports whether a state folder is Berth's. Names such as data and bin prove nothing.
func OwnsState(state hostpath.State) bool {
	return exists(state.Stamp()) || state == AgentState() || (state == hostpath.DefaultState && exists(string(state)))
}

var stateDirArgument = regexp.MustCompile(`(?m)^ExecStart=.* --state-dir (/\S+)`)

// AgentState is the state folder that the agent's unit names. It is empty if there is no such unit.
func AgentState() hostpath.State {
	unit, _ := os.ReadFile(filepath.Join(hostpath.UnitDir, hostpath.AgentUnit))
	if found := stateDirArgument.FindSubmatch(unit); found != nil {
		return hostpath.State(found[1])
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// BeginReset durably marks the host as leaving. The latest call decides whether data is purged.
func BeginReset(state hostpath.State, purge bool) error {
	if !OwnsState(state) {
		return nil
	}
	// Someone may have deleted the folder from under the agent.
	if state != hostpath.DefaultState || !exists(string(state)) {
		if err := durable.WriteFile(state.Stamp(), nil, 0o644); err != nil {
			return err
		}
	}
	word := markKeep
	if purge {
		word = markPurge
	}
	if os.Symlink(word, state.ResetMark()) == nil {
		return durable.SyncDir(string(state))
	}
	return durable.Symlink(word, state.ResetMark())
}

// PendingReset reports whether a reset has begun and not ended.
func PendingReset(state hostpath.State) (pending bool, err error) {
	if _, err = os.Lstat(state.ResetMark()); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && OwnsState(state), err
}

// UndoHost removes all but what the agent needs to run and to report. The caller stops the machine first: while that
// has a process left, nothing is deleted. It is safe to repeat.
func UndoHost(ctx context.Context, state hostpath.State, purge bool) (r ResetResult, err error) {
	if err := checkMachineGone(ctx); err != nil {
		return r, err
	}
	if !OwnsState(state) {
		return r, nil
	}
	// From here on, nothing starts the machine.
	if err := durable.Remove(state.Committed()); err != nil {
		return r, err
	}
	// This comes before the files, among which is the CNI's configuration.
	if err := r.leave(residue.Remove(ctx, hostpath.Baseline, filepath.Join(state.Root(), node.CNIConfigDir))); err != nil {
		return r, err
	}
	if err := r.leave(kmod.UnloadAll(ctx, state)); err != nil {
		return r, err
	}
	if err := r.leave(undoLedger(ctx, state, false)); err != nil {
		return r, err
	}

	// The walk starts at the machine's root, because the kubelet's credentials must also go from a data disk mounted there.
	if err := r.leave(erase.Below(ctx, state.Root(), ofMembership...)); err != nil {
		return r, err
	}
	doomed := []string{state.Committed(), state.Network(), state.JoinToken(), state.Slots(), state.Store()}
	if purge {
		doomed = append(doomed, state.Root())
	}
	if err := r.leave(eraseInState(ctx, state, doomed...)); err != nil {
		return r, err
	}
	if err := erase.IfEmpty(state.Data()); err != nil {
		return r, err
	}
	if !purge && exists(state.Data()) {
		r.KeptData = state.Data()
	}
	return r, durable.SyncTree(string(state))
}

// eraseInState walks to each path from the state folder, so that a mount or link on the way stops it too.
func eraseInState(ctx context.Context, state hostpath.State, paths ...string) (spared []string, err error) {
	names := make([]string, len(paths))
	for i, path := range paths {
		if names[i], err = filepath.Rel(string(state), path); err != nil {
			return nil, err
		}
	}
	return erase.Below(ctx, string(state), names...)
}

// programs lists the agent's builds and their drafts. Their folder may have been the owner's first.
func programs(state hostpath.State) (paths []string) {
	dir := filepath.Dir(state.Binary())
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if strings.HasPrefix(strings.TrimPrefix(e.Name(), "."), filepath.Base(state.Binary())) {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths
}

// FinishReset takes a marked host to the end of its reset: it stops the machine, undoes the host and removes the
// agent. It is safe to repeat. The daemon may call it too, and must exit afterwards; systemd does not start it again.
func FinishReset(ctx context.Context, state hostpath.State) (r ResetResult, err error) {
	if other := AgentState(); other != "" && filepath.Clean(string(other)) != filepath.Clean(string(state)) {
		return r, fmt.Errorf("this host's agent keeps its state in %s, not in %s", other, state)
	}
	if err := CancelFirstBoot(ctx); err != nil {
		return r, err
	}
	if !OwnsState(state) {
		return r, forgetAgent(ctx, &r)
	}
	if !exists(state.ResetMark()) {
		return r, errors.New("no reset of this host has begun")
	}
	word, _ := os.Readlink(state.ResetMark())
	purge := word == markPurge
	if err := systemd.Unit(hostpath.MachineUnit).Stop(ctx); err != nil {
		return r, err
	}
	if r, err = UndoHost(ctx, state, purge); err != nil {
		return r, err
	}

	// The rest is short, and removes the means to run it again, so it is not given up halfway.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	bin := filepath.Dir(state.Binary())
	later := []string{state.Data(), state.Ledger(), bin, state.ResetMark(), state.Stamp()}
	if !purge {
		later = append(later, state.KeyFile())
	}
	first := slices.DeleteFunc(state.Entries(), func(path string) bool { return slices.Contains(later, path) })
	if err := r.leave(erase.Paths(ctx, first...)); err != nil {
		return r, err
	}
	if err := r.leave(undoLedger(ctx, state, true)); err != nil {
		return r, err
	}
	if err := r.leave(eraseInState(ctx, state, programs(state)...)); err != nil {
		return r, err
	}
	// The configuration goes late, because it says where the state folder is.
	if err := r.leave(erase.Paths(ctx, state.Ledger(), hostpath.ConfigFile)); err != nil {
		return r, err
	}
	err = errors.Join(erase.IfEmpty(bin), erase.IfEmpty(hostpath.ConfigDir), durable.SyncTree("/etc"), durable.SyncTree(string(state)))
	if err != nil {
		return r, err
	}
	if err := unmark(ctx, state); err != nil {
		return r, err
	}
	r.nameStrangers(state)
	return r, forgetAgent(ctx, &r)
}

// unmark removes the mark, and the state folder too unless something is kept there for a later join or purge.
func unmark(ctx context.Context, state hostpath.State) error {
	last := []string{state.ResetMark()}
	if !slices.ContainsFunc([]string{state.Data(), state.KeyFile(), state.Store(), state.Slots()}, exists) {
		last = append(last, state.Stamp())
	}
	if _, err := erase.Paths(ctx, last...); err != nil {
		return err
	}
	return errors.Join(durable.SyncDir(string(state)), erase.IfEmpty(string(state)))
}

// nameStrangers names what is still in the state folder, and was neither kept on purpose nor named already.
func (r *ResetResult) nameStrangers(state hostpath.State) {
	entries, _ := os.ReadDir(string(state))
	for _, e := range entries {
		path := filepath.Join(string(state), e.Name())
		named := slices.ContainsFunc(r.Left, func(s string) bool { return strings.HasPrefix(s, path) })
		if !named && e.Name() != "lost+found" && !slices.Contains([]string{r.KeptData, state.KeyFile(), state.Stamp()}, path) {
			r.Left = append(r.Left, path+" is, or holds, something that Berth did not put there.")
		}
	}
}

// forgetAgent clears what a reboot would, and names the files that the owner wrote for Berth.
func forgetAgent(ctx context.Context, r *ResetResult) error {
	const agent, machine = hostpath.AgentUnit, hostpath.MachineUnit
	for _, dir := range []string{hostpath.ConfigDir, hostpath.UnitDir + "/" + agent + ".d", hostpath.UnitDir + "/" + machine + ".d"} {
		if exists(dir) {
			r.Left = append(r.Left, dir+" holds files that Berth did not write.")
		}
	}
	if err := r.leave(erase.Paths(ctx, hostpath.RunDir)); err != nil {
		return err
	}
	return systemd.Forget(ctx, machine, agent)
}
