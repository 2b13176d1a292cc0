package fanout

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
)

// turn is where a Machine stands in its parent, as the letter that status.turns has for it.
type turn = byte

const (
	waiting  turn = 'w'
	running  turn = 'r'
	complete turn = 'c'
	failed   turn = 'f'
	skipped  turn = 's'
)

func open(t turn) bool { return t == waiting || t == running }

// advance moves a turn on by what its child shows. The child is nil if there is none. A result is final.
func advance(t turn, child *v1alpha3.MachineOperation) turn {
	switch {
	case !open(t), t == waiting && child == nil:
		return t
	case child == nil:
		return failed
	case removingNode(child):
		return running
	case child.Status.Phase == v1alpha3.OperationPhaseComplete:
		return complete
	case child.Status.Phase == v1alpha3.OperationPhaseFailed, child.DeletionTimestamp != nil:
		return failed
	}
	return running
}

func encodeTurns(members []member) string {
	var text strings.Builder
	first := 0
	for i, m := range members {
		if i+1 == len(members) || members[i+1].turn != m.turn {
			fmt.Fprintf(&text, "%d%c", i+1-first, m.turn)
			first = i + 1
		}
	}
	return text.String()
}

var runPattern = regexp.MustCompile(`([0-9]{1,9})([wrcfs])`)

// decodeTurns reads the turns of total Machines. Without any text, all are waiting.
func decodeTurns(text string, total int) ([]turn, error) {
	if text == "" {
		return bytes.Repeat([]turn{waiting}, total), nil
	}
	turns, read := make([]turn, 0, total), 0
	for _, run := range runPattern.FindAllStringSubmatch(text, -1) {
		n, _ := strconv.Atoi(run[1])
		if len(turns)+n > total {
			break
		}
		turns, read = append(turns, bytes.Repeat([]turn(run[2]), n)...), read+len(run[0])
	}
	if len(turns) != total || read != len(text) {
		return nil, fmt.Errorf("%w: status.turns does not describe %d Machines", errRecordLost, total)
	}
	return turns, nil
}
