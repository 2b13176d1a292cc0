package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// commandTimeout turns a command that hangs into a failure with output, well before `go test` gives up.
const commandTimeout = 5 * time.Minute

// Result is how a command ended. Code is -1 if a signal ended it.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\n%s%s", r.Code, r.Stdout, r.Stderr)
}

// Err is nil if the command succeeded, and otherwise holds its output.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return errors.New(r.String())
}

// Process is a server or command that the run started.
type Process struct {
	name                string
	cmd                 *exec.Cmd
	stdout, stderr, log buffer
	done                chan struct{}
}

// onLastingThread runs functions on a thread that ends only with this process, since the kernel signals a child when
// the thread that started it ends.
var onLastingThread = sync.OnceValue(func() chan<- func() {
	work := make(chan func())
	go func() {
		runtime.LockOSThread()
		for do := range work {
			do()
		}
	}()
	return work
})

// Start starts a command that ends with the run at the latest. Its output is kept, besides going where cmd says.
func (r *Run) Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{name: filepath.Base(cmd.Path), cmd: cmd, done: make(chan struct{})}
	cmd.Stdout = tee(cmd.Stdout, &p.stdout, &p.log)
	cmd.Stderr = tee(cmd.Stderr, &p.stderr, &p.log)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, errors.New("the lab is shutting down")
	}
	started := make(chan error)
	onLastingThread() <- func() { started <- cmd.Start() }
	if err := <-started; err != nil {
		return nil, err
	}
	r.processes[p] = struct{}{}
	go func() {
		_ = cmd.Wait() // Wait reports the exit code.
		close(p.done)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.processes, p)
	}()
	return p, nil
}

func tee(wanted io.Writer, kept ...io.Writer) io.Writer {
	if wanted != nil {
		kept = append(kept, wanted)
	}
	return io.MultiWriter(kept...)
}

// Do runs a command to its end. One that cannot start has the code 127, as in a shell.
func (r *Run) Do(cmd *exec.Cmd) Result {
	p, err := r.Start(cmd)
	if err != nil {
		return Result{Stderr: err.Error(), Code: 127}
	}
	return p.Wait()
}

// Wait waits for the process to end, and kills it if that takes more than five minutes.
func (p *Process) Wait() Result {
	note := ""
	if !p.endsWithin(commandTimeout) {
		p.Kill()
		note = fmt.Sprintf("\n(killed by the lab after %s)", commandTimeout)
	}
	return Result{Stdout: p.stdout.String(), Stderr: p.stderr.String() + note, Code: p.cmd.ProcessState.ExitCode()}
}

// Stop asks the process to end, and kills it if it does not.
func (p *Process) Stop() {
	p.signal(syscall.SIGTERM)
	p.endsWithin(20 * time.Second)
	p.Kill()
}

// Kill ends the process and its process group with SIGKILL.
func (p *Process) Kill() {
	p.signal(syscall.SIGKILL)
	if p != nil {
		<-p.done
	}
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process has yet to end. A nil Process is one that never started.
func (p *Process) Running() bool { return !p.endsWithin(0) }

// Log is what the process has printed so far, on both streams.
func (p *Process) Log() string { return p.log.String() }

func (p *Process) signal(s syscall.Signal) {
	if p.Running() {
		_ = syscall.Kill(-p.cmd.Process.Pid, s) // It may just have ended.
	}
}

func (p *Process) endsWithin(d time.Duration) bool {
	if p == nil {
		return true
	}
	select {
	case <-p.done:
		return true
	default:
	}
	select {
	case <-p.done:
		return true
	case <-time.After(d):
		return false
	}
}

// await waits until a server passes its check. It gives up at once if the server ends, and kills one that is late.
func (p *Process) await(limit time.Duration, check func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	go func() {
		select {
		case <-p.done:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := poll(ctx, check); err != nil {
		p.Kill()
		return fmt.Errorf("%s did not come up (%s): %w\n%s", p.name, p.cmd.ProcessState, err, Tail(p.Log(), 30))
	}
	return nil
}

// Poll calls check until it returns nil, and returns its last error if the time runs out first.
func Poll(limit time.Duration, check func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return poll(ctx, check)
}

func poll(ctx context.Context, check func() error) error {
	// A check may start several programs, so one that has long been failing is made less often.
	began := time.Now()
	longest := func() time.Duration { return min(max(time.Since(began)/20, 250*time.Millisecond), time.Second) }
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, longest()) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// Tail returns the last lines of a log, each cut to a readable length.
func Tail(log string, lines int) string {
	all := strings.Split(strings.TrimRight(log, "\r\n"), "\n")
	last := all[max(0, len(all)-lines):]
	for i, line := range last {
		last[i] = fmt.Sprintf("%.600s", line)
	}
	return strings.Join(last, "\n")
}

// buffer keeps the last 16 MiB or more of a stream.
type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	const keep = 16 << 20
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.data.Len() > 2*keep {
		b.data.Next(keep)
	}
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// writeFiles writes files below a folder that only its owner can reach.
func writeFiles(dir string, files map[string][]byte) error {
	for name, data := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, data, 0o644); err != nil {
			return err
		}
	}
	return nil
}
