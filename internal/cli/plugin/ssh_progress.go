package plugin

import (
	"cmp"
	"fmt"
	"io"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/sshinstall"
)

// sshProgress shows the latest news of many hosts behind their count, and each failure as it happens.
type sshProgress struct {
	mu                   sync.Mutex
	line                 *progress
	total, ended, failed int
}

func newSSHProgress(w io.Writer) *sshProgress { return &sshProgress{line: newProgress(w)} }

func (p *sshProgress) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (p *sshProgress) Begin(machines int) { p.locked(func() { p.total = machines }) }

func (p *sshProgress) Progress(machine, doing string) { p.locked(func() { p.set(machine, doing) }) }

func (p *sshProgress) End(r sshinstall.Result) {
	p.locked(func() {
		if p.ended++; r.State == sshinstall.Failed {
			p.failed++
		}
		switch {
		case p.ended == p.total || r.State == sshinstall.Skipped: // The report says it soon enough.
		case r.State == sshinstall.Failed:
			p.line.keep(r.Machine + " failed: " + r.Message)
		default:
			p.set(r.Machine, string(r.State))
		}
	})
}

func (p *sshProgress) warn(err error) {
	p.locked(func() { p.line.keep("warning: " + brief.OneLine(err.Error())) })
}

func (p *sshProgress) set(machine, news string) {
	counts := ""
	if p.failed > 0 {
		counts = fmt.Sprintf("%d/%d done, %d failed; ", p.ended, p.total, p.failed)
	} else if p.total > 1 {
		counts = fmt.Sprintf("%d/%d done; ", p.ended, p.total)
	}
	p.line.set(counts + machine + ": " + news)
}

// tick keeps the clock moving until stop, which clears the line.
func (p *sshProgress) tick() (stop func()) {
	done := make(chan struct{})
	go func() {
		for clock := time.Tick(time.Second); ; {
			select {
			case <-clock:
				p.locked(p.line.draw)
			case <-done:
				return
			}
		}
	}()
	return func() {
		done <- struct{}{}
		p.locked(p.line.erase)
	}
}

type sshReport struct {
	Machines []sshinstall.Result `json:"machines"`
}

func printSSHReport(out io.Writer, report sshReport) {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(w, "MACHINE\tHOST\tRESULT\tMESSAGE")
	for _, r := range report.Machines {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", r.Machine, cmp.Or(r.Host, "-"), r.State, r.Message)
	}
	w.Flush()
}
