package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// maxOutput is how much of the end of each of a script's streams is kept.
const maxOutput = 64 << 10

// ErrNoRoot is wrapped by the error of an account that cannot become root unattended.
var ErrNoRoot = errors.New("cannot become root")

// The commands are plain words, which any login shell reads alike. All else goes over standard input, and so stays out
// of the process list and sudo's log.
const (
	shell     = "sh -s"
	sudoShell = "env LC_ALL=C sudo -n sh -s"
)

// Conn is a login on a host.
type Conn struct {
	client  *ssh.Client
	hostKey string
	shell   string
	// life ends with the connection, and has the cause.
	life context.Context
	end  context.CancelCauseFunc
}

func newConn(client *ssh.Client, wire io.Closer, hostKey string, patience time.Duration) *Conn {
	c := &Conn{client: client, hostKey: hostKey, shell: shell}
	c.life, c.end = context.WithCancelCause(context.Background())
	context.AfterFunc(c.life, func() { wire.Close() })
	go func() {
		_ = client.Wait() // It says no more than that the connection ended.
		c.end(errors.New("the connection broke"))
	}()
	go c.keepAlive(patience)
	return c
}

// keepAlive ends the connection if the server falls silent, and keeps firewalls from forgetting it.
func (c *Conn) keepAlive(patience time.Duration) {
	for {
		select {
		case <-c.life.Done():
			return
		case <-time.After(patience / 2):
		}
		silence := time.AfterFunc(patience, func() { c.end(fmt.Errorf("the server fell silent for %s", patience)) })
		_, _, _ = c.client.SendRequest("keepalive@openssh.com", true, nil) // A refusal is an answer too.
		silence.Stop()
	}
}

// Close ends the login.
func (c *Conn) Close() { c.end(errors.New("the connection was closed")) }

// Output is how a script ended, with the end of what it printed.
type Output struct {
	Stdout, Stderr string
	Code           int
}

// Cause gives the last lines that the script printed, in one line.
func (o Output) Cause() string {
	text := strings.TrimSpace(o.Stderr)
	if text == "" {
		text = strings.TrimSpace(o.Stdout)
	}
	if text == "" {
		return fmt.Sprint("exit status ", o.Code)
	}
	lines := strings.Split(text, "\n")
	return strings.Join(lines[max(0, len(lines)-8):], " ")
}

// Says reports whether a line of standard output is exactly this. A login's own scripts may print others.
func (o Output) Says(line string) bool { return slices.Contains(strings.Split(o.Stdout, "\n"), line) }

// Run gives a script to sh. An error means that the script's end is unknown, and that the connection is closed.
func (c *Conn) Run(ctx context.Context, script []byte) (Output, error) {
	defer context.AfterFunc(ctx, func() { c.end(context.Cause(ctx)) })()
	var stdout, stderr tail
	session, err := c.client.NewSession()
	if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
		c.end(fmt.Errorf("the server allows no session: %w", refusal))
	}
	if err == nil {
		defer session.Close()
		session.Stdout, session.Stderr = &stdout, &stderr
		var stdin io.WriteCloser
		if stdin, err = session.StdinPipe(); err == nil {
			err = session.Start(c.shell)
		}
		if err == nil {
			_, _ = io.Copy(stdin, bytes.NewReader(script)) // A script may end before it has been read.
			stdin.Close()
			err = session.Wait()
		}
	}
	out := Output{Stdout: stdout.String(), Stderr: stderr.String()}
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		out.Code = exit.ExitStatus()
	} else if err != nil {
		c.end(errors.New("the connection broke"))
		return out, context.Cause(c.life)
	}
	return out, nil
}

// BecomeRoot has later scripts run as root: through sudo, unless the account is root already.
func (c *Conn) BecomeRoot(ctx context.Context) error {
	whoAmI, user := []byte(`echo; echo "uid $(id -u)"`+"\n"), c.client.User()
	out, err := c.Run(ctx, whoAmI)
	switch {
	case err != nil || out.Says("uid 0"):
		return err
	case !strings.Contains(out.Stdout, "\nuid "):
		return fmt.Errorf("%w: %s gets no shell: %s", ErrNoRoot, user, out.Cause())
	}
	c.shell = sudoShell
	if out, err = c.Run(ctx, whoAmI); err != nil || out.Says("uid 0") {
		return err
	}
	switch said := out.Stderr; {
	case out.Code == 127:
		return fmt.Errorf("%w: the host has no sudo; install it, or log in as root", ErrNoRoot)
	case strings.Contains(said, "must have a tty"):
		return fmt.Errorf("%w: sudo wants a terminal; add `Defaults:%s !requiretty` to the host's sudoers", ErrNoRoot, user)
	case strings.Contains(said, "password is required"), strings.Contains(said, "authentication is required"):
		return fmt.Errorf("%w: sudo wants a password; add `%s ALL=(root) NOPASSWD: ALL` to the host's sudoers, or log in as root", ErrNoRoot, user)
	}
	return fmt.Errorf("%w: %s", ErrNoRoot, out.Cause())
}

// tail keeps the last maxOutput bytes of a stream.
type tail struct{ kept bytes.Buffer }

func (t *tail) Write(p []byte) (int, error) {
	t.kept.Write(p)
	t.kept.Next(max(0, t.kept.Len()-maxOutput))
	return len(p), nil
}

func (t *tail) String() string { return t.kept.String() }
