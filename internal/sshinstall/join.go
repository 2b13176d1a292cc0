package sshinstall

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/sshinstall/remote"
	"github.com/berth-project/berth/internal/userdata"
	"github.com/berth-project/berth/tpm"
)

const (
	// installTimeout outlasts the script's wait for a package lock.
	installTimeout = 20 * time.Minute
	enrolTimeout   = 2 * time.Minute
)

// join installs the agent and waits until it has enrolled, since the token must last that long and no longer.
func (in *Installer) join(ctx context.Context, conn *remote.Conn, m *v1alpha3.Machine, progress func(string)) error {
	install, err := in.Plan(ctx, m)
	if err != nil {
		return outcome{reasonInstallFailed, err.Error()}
	}
	cfg := &install.Config
	cfg.Name = m.Name
	if err := in.prepare(ctx, conn, m, &cfg.Identity); err != nil {
		return err
	}
	// The controller knows a host that is listed, or was pinned before, without a token.
	if _, listed := m.ListedKey(); listed != "" || m.Status.Identity != nil {
		return in.send(ctx, conn, m, install, progress)
	}
	return in.withToken(ctx, m, cfg.Identity.KeyFile, func(token enroll.Token) error {
		cfg.Join.Token = token.Reveal()
		return in.send(ctx, conn, m, install, progress)
	})
}

func (in *Installer) send(ctx context.Context, conn *remote.Conn, m *v1alpha3.Machine, install userdata.Install, progress func(string)) error {
	script, err := userdata.Foreground(install)
	if err != nil {
		return outcome{reasonInstallFailed, err.Error()}
	}

	progress("installing the agent")
	limited, cancel := context.WithTimeoutCause(ctx, installTimeout, fmt.Errorf("it took more than %s", installTimeout))
	defer cancel()
	before := askAgent(limited, conn, install.Config)
	if out, err := conn.Run(limited, script); err != nil {
		return outcome{reasonInstallFailed, "the install did not finish: " + err.Error()}
	} else if out.Code != 0 {
		return outcome{reasonInstallFailed, "the install failed: " + out.Cause()}
	}
	progress("waiting for the host to enrol")
	return in.awaitEnrolment(ctx, conn, m, install.Config, before)
}

// prepare becomes root, and chooses the host's key unless the caller has. A key file needs the Machine's leave.
func (in *Installer) prepare(ctx context.Context, conn *remote.Conn, m *v1alpha3.Machine, key *config.Identity) error {
	// A login's own scripts and sudo's directory look-ups can each take a while.
	limit := 3 * in.ConnectTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the host did not run a command within %s", limit))
	defer cancel()
	if err := conn.BecomeRoot(ctx); err != nil || *key != (config.Identity{}) {
		return err
	}
	if pin := m.Status.Identity; pin != nil {
		key.KeyFile = pin.KeyType == v1alpha3.KeyTypeKeyFile
	} else if listed, _ := m.ListedKey(); listed != "" {
		key.KeyFile = listed == v1alpha3.KeyTypeKeyFile
	} else if id := m.Spec.Identity; id != nil && id.AllowKeyFile {
		out, err := conn.Run(ctx, []byte("echo; test -e "+tpm.DefaultPath+" || echo no TPM\n"))
		key.KeyFile = out.Says("no TPM")
		return err
	}
	return nil
}

// awaitEnrolment also asks the host, which alone knows why it has not enrolled, and whether it has enrolled again.
func (in *Installer) awaitEnrolment(ctx context.Context, conn *remote.Conn, m *v1alpha3.Machine, cfg config.Config, before agentReport) error {
	ctx, cancel := context.WithTimeout(ctx, enrolTimeout)
	defer cancel()
	// Without a pin, a credential on the host is one from before, and the token is still needed.
	enrolled := func(m *v1alpha3.Machine) bool { return mayHaveHost(m) && m.Status.Identity != nil }
	cause, again := "see `berth status` on the host", enrolled(m)
	for pause := time.Second; ctx.Err() == nil; pause = min(2*pause, 10*time.Second) {
		turn, endTurn := context.WithTimeout(ctx, pause)
		_, err := in.view.await(turn, m, func(now *v1alpha3.Machine) bool { return !again && enrolled(now) })
		endTurn()
		if err == nil || errors.Is(err, errGone) {
			return err
		}
		report := askAgent(ctx, conn, cfg)
		if report.Identity != nil && again {
			return nil
		}
		if len(report.Problems) == 0 || report.stale(before) {
			continue
		}
		problem := report.Problems[0]
		if cause = problem.Reason + ": " + problem.Message; problem.NeedsPerson && report.Identity == nil {
			return outcome{reasonNotEnrolled, "the host cannot enrol: " + cause}
		}
	}
	return outcome{reasonNotEnrolled, fmt.Sprintf("the host did not enrol within %s: %s", enrolTimeout, cause)}
}

// agentReport is part of `berth status -o json`. The package that has the whole does not build for Windows.
type agentReport struct {
	Identity *struct{}
	Agent    struct {
		Running              bool
		PID, Asked, Answered int
	}
	Problems []struct {
		Reason, Message string
		NeedsPerson     bool
	}
}

// stale reports whether the problems may be those of an earlier install, such as a token that has been deleted since.
// An agent counts a request only once it has finished the attempt under way, which with a real TPM takes seconds.
func (r agentReport) stale(before agentReport) bool {
	if r.Agent.PID != before.Agent.PID {
		before = agentReport{}
	}
	return r.Agent.Running && r.Agent.Answered <= before.Agent.Asked
}

// askAgent returns an empty report if there is none to be had.
func askAgent(ctx context.Context, conn *remote.Conn, cfg config.Config) (report agentReport) {
	installed := "'" + strings.ReplaceAll(filepath.ToSlash(filepath.Dir(cfg.State().Binary())), "'", `'\''`) + "'"
	out, _ := conn.Run(ctx, []byte("echo; echo REPORT; PATH="+installed+":$PATH:/usr/local/bin berth status -o json\n"))
	_, text, _ := strings.Cut(out.Stdout, "\nREPORT\n")
	_ = json.NewDecoder(strings.NewReader(text)).Decode(&report)
	return report
}
