package agent

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
)

// JournalArgs returns journalctl's arguments for the journal that holds a unit's log. The machine's journal is read
// from the host, so that it can be read while the machine is down.
func JournalArgs(stateDir, unit string) ([]string, error) {
	if unit == hostpath.AgentUnit || unit == hostpath.MachineUnit {
		return nil, nil
	}
	dir := onHost(hostpath.State(stateDir), node.Journal)
	if _, err := os.Stat(dir); err != nil {
		return nil, fmt.Errorf("%s has no log, because the machine has never run; see `berth status`", unit)
	}
	return []string{"--directory=" + dir}, nil
}

func (h *realHost) Log(ctx context.Context, unit string, filters ...string) string {
	args, err := JournalArgs(string(h.state), unit)
	if err != nil {
		return ""
	}
	// Going forwards from --since, systemd 252 would give the first entries rather than the last.
	args = slices.Concat(args, []string{"--quiet", "--output=cat", "--lines=200", "--reverse"}, filters)
	out, _ := exec.CommandContext(ctx, "journalctl", args...).Output()
	lines := slices.Collect(strings.Lines(string(out)))
	slices.Reverse(lines)
	return strings.Join(lines, "")
}

// lastLines quotes the end of what a unit has said since a time, as lines that follow a sentence.
func (m *machine) lastLines(ctx context.Context, unit string, since time.Time) (text string) {
	if unit == "" {
		return ""
	}
	quote := func(of, log string) {
		if lines := condense(log); len(lines) > 0 {
			text += "\nThe last lines of " + of + ":\n  " + strings.Join(lines, "\n  ")
		}
	}
	recent := fmt.Sprintf("--since=@%d", since.Unix())
	quote(unit, m.host.Log(ctx, unit, recent, "_SYSTEMD_UNIT="+unit))
	if unit == hostpath.MachineUnit {
		// nspawn says nothing of why its machine ended. Of systemd's own lines, only those above routine may.
		quote("the machine's journal", m.host.Log(ctx, node.SetupUnit, recent,
			"_TRANSPORT=stdout", "_TRANSPORT=syslog", "+", "PRIORITY=0", "PRIORITY=1", "PRIORITY=2", "PRIORITY=3", "PRIORITY=4"))
	}
	return text
}

// condense leaves out stack traces, mere information where there are errors, and all but the last time that a unit
// which is started again and again says the same.
func condense(log string) (lines []string) {
	const most, width = 8, 240
	all := strings.Split(strings.ToValidUTF8(log, ""), "\n")
	if slices.ContainsFunc(all, errorLine.MatchString) {
		all = slices.DeleteFunc(all, infoLine.MatchString)
	}
	for _, line := range all {
		if line = strings.TrimRight(line, "\r"); strings.TrimSpace(line) == "" || stackLine.MatchString(line) {
			continue
		}
		line = fmt.Sprintf("%.*s", width, logHeader.ReplaceAllString(line, ""))
		lines = append(slices.DeleteFunc(lines, func(earlier string) bool { return earlier == line }), line)
	}
	return lines[max(len(lines)-most, 0):]
}

// lastWords quotes the line that best explains why a unit failed, as the end of a sentence. An earlier boot may have run
// another version, so its lines do not count.
func (m *machine) lastWords(ctx context.Context, unit string) string {
	if _, err := JournalArgs(string(m.state), unit); err != nil {
		return ""
	}
	more := fmt.Sprintf("see `berth logs %s`", strings.TrimPrefix(strings.TrimSuffix(unit, ".service"), "berth-"))
	if unit == node.SetupUnit {
		more = "see `berth logs berth-setup`"
	}
	if line := tellingLine(m.host.Log(ctx, unit, "--boot", "_SYSTEMD_UNIT="+unit)); line != "" {
		return ": " + line + " (" + more + ")"
	}
	return "; " + more
}

var (
	errorLine = regexp.MustCompile(`^(panic: |fatal error: |[EF]\d{4} |Error: |berth: )|level=(error|fatal)|\[(ERROR|FATAL)\]`)
	infoLine  = regexp.MustCompile(`^I\d{4} |level=info|^\[INFO\]`)
	// logHeader is the time, process and source line, which differ at each crash and say nothing.
	logHeader = regexp.MustCompile(`^([IWEF]\d{4} [\d:.]+ +\d+ [^ ]+\] |time="[^"]+" level=\w+ )`)
	stackLine = regexp.MustCompile(`^(\t|goroutine \d+|created by |\S+\(.*\)$)`)
)

// tellingLine returns the last line, unless that is mere information or a stack trace and an error came before it.
func tellingLine(log string) string {
	lines := slices.DeleteFunc(strings.Split(log, "\n"), func(l string) bool { return strings.TrimSpace(l) == "" })
	if len(lines) == 0 {
		return ""
	}
	line := lines[len(lines)-1]
	if logHeader.MatchString(line) || stackLine.MatchString(line) {
		for _, earlier := range slices.Backward(lines) {
			if errorLine.MatchString(earlier) {
				line = earlier
				break
			}
		}
	}
	return strings.TrimSpace(logHeader.ReplaceAllString(line, ""))
}
