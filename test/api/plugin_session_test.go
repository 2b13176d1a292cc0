package api_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

// pluginRun is the plugin in the background.
type pluginRun struct {
	t   *testing.T
	c   *lab.ControlPlane
	cmd *exec.Cmd
	// screen is a file with all that it has printed, and keyboard its terminal if it has one.
	screen   *os.File
	keyboard *os.File
	done     chan struct{}
}

func startPlugin(t *testing.T, c *lab.ControlPlane, onTerminal bool, args ...string) *pluginRun {
	t.Helper()
	screen, err := os.Create(filepath.Join(t.TempDir(), "screen"))
	succeed(t, err)
	cmd := exec.CommandContext(t.Context(), lab.Program(t, "kubectl-berth"), args...)
	cmd.Env = append(cmd.Environ(), "KUBECONFIG="+c.Kubeconfig, "TERM=xterm")
	cmd.Stdout, cmd.Stderr = screen, screen
	p := &pluginRun{t: t, c: c, cmd: cmd, screen: screen, done: make(chan struct{})}
	if onTerminal {
		var tty *os.File
		p.keyboard, tty = openTerminal(t)
		defer tty.Close()
		cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	}
	succeed(t, cmd.Start())
	go func() {
		if onTerminal {
			_, _ = screen.ReadFrom(p.keyboard) // It ends with EIO when the plugin does.
		}
		_ = cmd.Wait() // ends checks the exit code.
		close(p.done)
	}()
	t.Cleanup(func() { <-p.done; screen.Close() })
	return p
}

func openTerminal(t *testing.T) (master, tty *os.File) {
	t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	succeed(t, err)
	t.Cleanup(func() { master.Close() })
	fd := int(master.Fd())
	succeed(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	succeed(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	n, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	succeed(t, err)
	tty, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	succeed(t, err)
	return master, tty
}

func (p *pluginRun) output() string {
	text, err := os.ReadFile(p.screen.Name())
	succeed(p.t, err)
	return string(text)
}

func (p *pluginRun) shows(phrases ...string) {
	p.t.Helper()
	for _, phrase := range phrases {
		lab.Await(p.t, fmt.Sprintf("the plugin to say %q", phrase), func() error {
			if text := p.output(); !strings.Contains(text, phrase) {
				return errors.New(text)
			}
			return nil
		})
	}
}

func (p *pluginRun) types(keys string) {
	_, err := p.keyboard.WriteString(keys)
	succeed(p.t, err)
}

// follows returns the operation that the plugin has named.
func (p *pluginRun) follows() *v1alpha3.MachineOperation {
	p.t.Helper()
	p.shows("machineoperation/")
	name := regexp.MustCompile(`machineoperation/([a-z0-9-]+)`).FindStringSubmatch(p.output())[1]
	op := &v1alpha3.MachineOperation{}
	succeed(p.t, p.c.Client.Get(p.t.Context(), client.ObjectKey{Name: name}, op))
	return op
}

func (p *pluginRun) ends(code int, phrases ...string) {
	p.t.Helper()
	lab.Await(p.t, "the plugin to end", func() error {
		select {
		case <-p.done:
			return nil
		default:
			return errors.New(p.output())
		}
	})
	text := p.output()
	p.t.Logf("%q:\n%s", p.cmd.Args[1:], strings.ReplaceAll(text, "\r", "␍"))
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("want exit code %d, got %d", code, got)
	}
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			p.t.Errorf("the plugin did not say %q", phrase)
		}
	}
}
