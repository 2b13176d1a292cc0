package agent

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
)

// remembered is how many results the journal keeps. An operation that is older is long past its start deadline.
const remembered = 200

// reserveSize holds the largest commit and journal.
const reserveSize = 4 << 20

// journal is the host's own record of its operations. It decides what has run, whatever the cluster says.
type journal struct {
	Current *entry `json:"current,omitempty"`
	// Finished comes oldest first.
	Finished []finished `json:"finished,omitempty"`
}

// entry is the operation under way. A step is entered in it before the step runs.
type entry struct {
	UID        types.UID              `json:"uid"`
	Name       string                 `json:"name"`
	Kind       v1alpha3.OperationKind `json:"kind"`
	Parameters operation.Parameters   `json:"parameters"`
	// Progress holds the step, and the host's boot ID at the start.
	Progress operation.Progress `json:"progress"`
	// StepBegan is by the cluster's clock.
	StepBegan time.Time `json:"stepBegan,omitzero"`
	// MachineBoot is the boot of the machine that ran at the start, if one did.
	MachineBoot string  `json:"machineBoot,omitempty"`
	Upgrade     upgrade `json:"upgrade,omitzero"`
	Repave      repave  `json:"repave,omitzero"`
	// Outcome is set once the work is over, and only tidying up and reporting are left.
	Outcome *outcome `json:"outcome,omitempty"`
}

type finished struct {
	UID    types.UID              `json:"uid"`
	Name   string                 `json:"name"`
	Kind   v1alpha3.OperationKind `json:"kind,omitempty"`
	Result operation.Progress     `json:"result"`
}

func journalFile(state hostpath.State) durable.State[journal] {
	return durable.State[journal]{Path: state.Journal(), Format: 1}
}

// loadJournal does without a damaged one, since an agent that will not start can be mended by nobody. An operation that
// was under way then fails for lack of a record.
func loadJournal(state hostpath.State) (journal, error) {
	j, err := journalFile(state).Load()
	if errors.Is(err, durable.ErrDamaged) {
		slog.Warn("starting with an empty journal", "error", err)
		err = nil
	}
	if j == nil {
		return journal{}, err
	}
	return *j, nil
}

// keepReserve sets room aside for the journal and the commit, so that a host whose disk is full can still be rebooted,
// reset or rolled back.
func keepReserve(state hostpath.State) {
	if info, err := os.Stat(state.Reserve()); (err != nil || info.Size() < reserveSize) && freeSpace(state) > fullBelow+reserveSize {
		_ = durable.WriteFile(state.Reserve(), make([]byte, reserveSize), 0o600) // The next pass tries again.
	}
}

// withReserve gives a write that finds no room as much as it needs, and no more: what has filled the disk would take
// the rest before the next write.
func withReserve(state hostpath.State, write func() error) error {
	for {
		err := write()
		if !errors.Is(err, syscall.ENOSPC) {
			return err
		}
		info, statErr := os.Stat(state.Reserve())
		if statErr != nil {
			return err
		}
		// A disk that has run out of inodes is helped only by the last step.
		if info.Size() == 0 {
			statErr = os.Remove(state.Reserve())
		} else {
			statErr = os.Truncate(state.Reserve(), max(info.Size()-reserveSize/32, 0))
		}
		if statErr != nil {
			return err
		}
	}
}

// lastRepave tells how the latest NodeRepave goes or went, if there was one.
func (j journal) lastRepave() (operation.Progress, bool) {
	if e := j.Current; e != nil && e.Kind == v1alpha3.OperationNodeRepave && e.Progress.Step != operation.Claim {
		if e.Outcome != nil {
			return e.result(), true
		}
		return operation.Progress{Phase: v1alpha3.OperationPhaseInProgress, Message: "see MachineOperation " + e.Name}, true
	}
	for _, f := range slices.Backward(j.Finished) {
		if f.Kind == v1alpha3.OperationNodeRepave {
			return f.Result, true
		}
	}
	return operation.Progress{}, false
}

// result knows a selector's child by its name too, which is unique to its parent and Machine. After a restore of the
// cluster's data, the controller may make it a second time.
func (j journal) result(op *v1alpha3.MachineOperation) (operation.Progress, bool) {
	_, child := op.Labels[v1alpha3.LabelParentUID]
	if i := slices.IndexFunc(j.Finished, func(f finished) bool { return f.UID == op.UID || (child && f.Name == op.Name) }); i >= 0 {
		return j.Finished[i].Result, true
	}
	return operation.Progress{}, false
}

// finish returns the journal with the current operation moved among the finished.
func (j journal) finish(result operation.Progress) journal {
	kept := j.Finished[max(len(j.Finished)+1-remembered, 0):]
	return journal{Finished: append(slices.Clone(kept), finished{UID: j.Current.UID, Name: j.Current.Name, Kind: j.Current.Kind, Result: result})}
}
