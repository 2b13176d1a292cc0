package agent

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/version"
)

// A trial runs the new agent as the real daemon, but as a child of the old one, which stays installed. So whatever
// the new one does, and wherever the power fails, the old one is what runs next.
//
// Agents of any two versions meet here, so this never changes: with trialVariable set, `berth daemon` runs no step of an
// operation, and writes a line to trialFD after each pass. That is trialWell if it has just read its Machine and, where
// the variable is trialRenew, has renewed its token. Otherwise it says why not.
const (
	trialVariable = "BERTH_TRIAL"
	trialPlain    = "1"
	trialRenew    = "renew"
	trialFD       = 3
	trialWell     = "well"

	// The new agent must be well twice, trialSettle apart, within trialLimit.
	trialSettle = 10 * time.Second
	trialLimit  = 45 * time.Second
)

// verdict is what came of a trial.
type verdict struct {
	Passed bool `json:"passed,omitempty"`
	// Fault completes the sentence "the new agent …".
	Fault string `json:"fault,omitempty"`
	// CutOff says that it ran, and could not reach the cluster.
	CutOff bool `json:"cutOff,omitempty"`
}

// openTrial returns where this daemon reports to its supervisor, or nil if it is not on trial.
func openTrial() *os.File {
	if os.Getenv(trialVariable) == "" {
		return nil
	}
	syscall.CloseOnExec(trialFD)
	return os.NewFile(trialFD, "trial")
}

// standTrial is what the new agent does in place of running operations.
func (r *runner) standTrial(ctx context.Context) {
	if r.journal.Current != nil {
		r.show(ctx, "agent "+version.Version+" is on trial")
	}
	_, err := r.link.GetMachine(ctx)
	if err == nil && os.Getenv(trialVariable) == trialRenew && r.link.Credential().Received.Before(r.started) {
		err = r.link.Renew(ctx)
	}
	line := trialWell
	if err != nil {
		line = strings.ReplaceAll(err.Error(), "\n", " ")
	}
	fmt.Fprintln(r.trial, line)
}

// runTrial is for a process that has let go of the host.
func runTrial(ctx context.Context, state hostpath.State, mode string) verdict {
	reports, reporting, err := os.Pipe()
	if err != nil {
		return verdict{Fault: "could not be started: " + err.Error()}
	}
	defer reports.Close()
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()

	log := tail{keep: 64 << 10}
	cmd := exec.CommandContext(ctx, state.Candidate(), "daemon", "--state-dir", string(state))
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), trialVariable+"="+mode), []*os.File{reporting}
	cmd.Stdout = io.MultiWriter(&log, os.Stderr)
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 3*time.Second
	err = cmd.Start()
	reporting.Close()
	if err != nil {
		return verdict{Fault: "could not be started: " + err.Error()}
	}

	heard := make(chan verdict, 1)
	go func() { heard <- listen(reports, cancel) }()
	_ = cmd.Wait()                                      // How it ended is in ProcessState.
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // What it started may hold the host's lock.
	reports.Close()
	v := <-heard
	switch {
	case v.Passed:
	case ctx.Err() == nil:
		v = verdict{Fault: fmt.Sprintf("ended by itself (%s)", cmd.ProcessState)}
		if line := tellingLine(log.String()); line != "" {
			v.Fault += ": " + line
		}
	case !v.CutOff:
		v.Fault = fmt.Sprintf("hung, and did not prove itself within %s", trialLimit)
	}
	v.Fault = clip(v.Fault)
	return v
}

// listen reads the new agent's reports until they end, and calls passed as soon as they prove it.
func listen(reports io.Reader, passed func()) (v verdict) {
	var wellSince time.Time
	for lines := bufio.NewScanner(reports); lines.Scan(); {
		switch {
		case lines.Text() != trialWell:
			wellSince, v = time.Time{}, verdict{CutOff: true, Fault: "could not reach the cluster: " + lines.Text()}
		case wellSince.IsZero():
			wellSince, v = time.Now(), verdict{}
		case time.Since(wellSince) >= trialSettle:
			passed()
			return verdict{Passed: true}
		}
	}
	return v
}
