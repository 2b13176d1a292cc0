package host

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/status"
)

// progress prints each step of a join once, when it is done. On a terminal the step under way is redrawn in place;
// elsewhere a long one gets a line now and then.
type progress struct {
	w io.Writer
	// console, if set, is also shown the fingerprint that an approval needs.
	console  io.Writer
	terminal bool
	began    time.Time
	// said holds the steps and the reasons that have their line.
	said     map[string]bool
	drawn    string
	lastLine time.Time
}

func newProgress(w io.Writer, began time.Time) *progress {
	return &progress{w: w, terminal: isTerminal(w), began: began, said: map[string]bool{}, lastLine: began}
}

// update takes the problems only if they are current.
func (p *progress) update(h status.Host, current bool) {
	now := "Wait for the Node to be Ready"
	for _, s := range h.Steps {
		switch {
		case s.Finished.IsZero():
			now = describeStep(s)
		case !s.Finished.Before(p.began):
			p.once(s.Name, fmt.Sprintf("✓ %s  %s", describeStep(s), roundDuration(s.Finished.Sub(s.Started))))
		}
	}
	// What passes in a moment, such as the wait for the CNI, is not worth a line.
	if current && len(h.Problems) > 0 && !h.Problems[0].NeedsPerson {
		if problem := h.Problems[0]; problem.Reason == string(enroll.ReasonAwaitingApproval) {
			if !p.said[problem.Reason] && p.console != nil {
				fmt.Fprintln(p.console, "berth:", problem.Message)
			}
			p.once(problem.Reason, "! "+problem.Message)
		} else if time.Since(p.lastLine) > 5*time.Second {
			p.once(problem.Reason, "! "+problem.Message)
		}
	}
	if p.terminal {
		p.draw("… " + now)
	} else if time.Since(p.lastLine) > 15*time.Second {
		p.line("… " + now)
	}
}

func describeStep(s status.Step) string {
	if s.Detail == "" {
		return s.Title
	}
	return s.Title + " (" + s.Detail + ")"
}

func (p *progress) once(key, text string) {
	if !p.said[key] {
		p.said[key] = true
		p.line(text)
	}
}

func (p *progress) line(text string) {
	p.clear()
	p.lastLine = time.Now()
	fmt.Fprintln(p.w, text)
}

func (p *progress) draw(text string) {
	// A line that wraps cannot be drawn over.
	if width, _, err := term.GetSize(int(p.w.(*os.File).Fd())); err == nil && width > 1 && len([]rune(text)) >= width {
		text = string([]rune(text)[:width-1])
	}
	if text != p.drawn {
		p.drawn = text
		fmt.Fprint(p.w, "\r\x1b[K"+text)
	}
}

func (p *progress) clear() {
	if p.drawn != "" {
		p.draw("")
	}
}

func roundDuration(d time.Duration) string { return fmt.Sprintf("%.1fs", d.Seconds()) }
