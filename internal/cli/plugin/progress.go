package plugin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/operation"
)

// progress shows where an operation or a rollout stands: in one line that is redrawn on a terminal, and elsewhere in a line for each
// change. It redraws with carriage returns alone, which every Windows console knows too.
type progress struct {
	w       io.Writer
	started time.Time
	line    string
	// drawn is how many columns the line takes up now.
	drawn int
	// ended holds the Machines whose result has been shown.
	ended map[string]bool
}

func newProgress(w io.Writer) *progress {
	return &progress{w: w, started: time.Now(), ended: map[string]bool{}}
}

func (p *progress) show(op *v1alpha3.MachineOperation) {
	for _, t := range op.Status.Targets {
		if op.Spec.MachineSelector == nil || p.ended[t.MachineRef] {
			continue
		}
		if t.Phase == v1alpha3.OperationPhaseFailed {
			p.ended[t.MachineRef] = true
			p.keep(brief.OneLine(t.MachineRef + " failed: " + t.Message))
		} else if t.Phase == v1alpha3.OperationPhaseComplete && op.Spec.OperationKind == v1alpha3.OperationAgentReset {
			// This message tells where the host's data is.
			p.ended[t.MachineRef] = true
			p.keep(brief.OneLine(t.MachineRef + ": " + t.Message))
		}
	}
	if !op.Status.IsTerminal() {
		p.set(summary(op))
	}
}

// outage gives the first error only, since the rest differ in little but port numbers.
func (p *progress) outage(err error) {
	const line = "Cannot follow it just now; trying again"
	if p.line != line {
		p.keep("warning: " + brief.OneLine(err.Error()))
	}
	p.set(line)
}

func (p *progress) set(line string) {
	// A line that the terminal would cut is printed whole once, since its end may name what blocks a drain.
	if line != p.line && utf8.RuneCountInString(p.clock()+line) > p.width() {
		p.keep(line)
	}
	p.line = line
	p.draw()
}

// rest keeps the clock going for a while. It returns false if ctx ends first.
func (p *progress) rest(ctx context.Context, d time.Duration) bool {
	for over, tick := time.After(d), time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return false
		case <-over:
			return true
		case <-tick:
			p.draw()
		}
	}
}

// keep prints a line that stays.
func (p *progress) keep(line string) {
	p.erase()
	fmt.Fprintln(p.w, line)
}

func (p *progress) draw() {
	if width := p.width(); width > 0 {
		text := fmt.Sprintf("%.*s", width, p.clock()+p.line)
		fmt.Fprintf(p.w, "\r%-*s", min(p.drawn, width), text)
		p.drawn = utf8.RuneCountInString(text)
	}
}

func (p *progress) erase() {
	if p.drawn > 0 {
		fmt.Fprintf(p.w, "\r%*s\r", p.width(), "")
		p.drawn = 0
	}
}

func (p *progress) clock() string {
	return "[" + time.Since(p.started).Truncate(time.Second).String() + "] "
}

// width is how many columns can be redrawn, which is none unless this is a terminal.
func (p *progress) width() int {
	if f, ok := p.w.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		if columns, _, err := term.GetSize(int(f.Fd())); err == nil {
			return max(columns-1, 0)
		}
	}
	return 0
}

// summary puts an operation's status in one line.
func summary(op *v1alpha3.MachineOperation) string {
	s := op.Status
	message := brief.OneLine(cmp.Or(s.Message, string(s.Phase)))
	switch {
	case message == "" && op.Spec.MachineSelector != nil:
		return "Waiting for the controller to start"
	case message == "" && operation.OutOfBand(op.Spec.OperationKind):
		return "Waiting for the metal controller of the Machine's site to start"
	case message == "":
		return "Waiting for the host to start"
	case s.Machines == nil:
		return message
	}
	counts := fmt.Sprintf("%d/%d complete", s.Machines.Complete, s.Machines.Total)
	for _, other := range []struct {
		n    int32
		word string
	}{{s.Machines.Running, "running"}, {s.Machines.Waiting, "waiting"}, {s.Machines.Failed, "failed"}, {s.Machines.Skipped, "skipped"}} {
		if other.n > 0 {
			counts += fmt.Sprintf(", %d %s", other.n, other.word)
		}
	}
	return counts + ": " + message
}
