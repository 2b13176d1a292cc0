// Package swtpm runs the swtpm program as a TPM 2.0 on a Unix socket, for tests and the demo.
package swtpm

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

const (
	timeout = 30 * time.Second
	// maxSocketPath is the limit on Linux.
	maxSocketPath = 107
)

// TPM is a software TPM whose identity lasts as long as its folder. It is not for concurrent use.
type TPM struct {
	// Dir holds the state, the socket and the log. Start makes it if need be.
	Dir string
	// Detach lets swtpm outlive this program, which otherwise takes it along. PID tells whom to end later.
	Detach bool

	process *os.Process
	exited  chan struct{}
}

// Socket is the path on which the TPM takes commands, from one connection at a time.
func (t *TPM) Socket() string { return filepath.Join(t.Dir, "sock") }

// PID is swtpm's process ID, or zero when it is not started.
func (t *TPM) PID() int {
	if t.process == nil {
		return 0
	}
	return t.process.Pid
}

// Start powers the TPM on and returns once it takes connections.
func (t *TPM) Start() error {
	if t.process != nil || t.listening() {
		return fmt.Errorf("swtpm already runs in %s", t.Dir)
	}
	if len(t.Socket()) > maxSocketPath {
		return fmt.Errorf("the socket path %s is over %d bytes; use a shorter folder", t.Socket(), maxSocketPath)
	}
	if err := os.MkdirAll(t.Dir, 0o700); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(t.Dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	// Relative paths, since swtpm would split an absolute one at any comma.
	cmd := exec.Command("swtpm", "socket", "--tpm2", "--tpmstate", "dir=.",
		"--server", "type=unixio,path=sock", "--flags", "not-need-init,startup-clear")
	cmd.Dir, cmd.Stdout, cmd.Stderr = t.Dir, log, log
	cmd.SysProcAttr = processAttributes(t.Detach)
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Linux ends the child with the thread that started it, so that thread is kept for as long as the child runs.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- cmd.Start()
		_ = cmd.Wait() // the log says more than the status
		close(exited)
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("start swtpm (from the package of that name): %w", err)
	}
	t.process, t.exited = cmd.Process, exited
	if err := t.awaitReady(); err != nil {
		output, _ := os.ReadFile(log.Name())
		return errors.Join(fmt.Errorf("swtpm in %s: %w: %s", t.Dir, err, output), t.Kill())
	}
	return nil
}

func (t *TPM) awaitReady() error {
	for deadline := time.After(timeout); t.send(getTestResult) != nil; {
		select {
		case <-t.exited:
			return errors.New("it exited")
		case <-deadline:
			return fmt.Errorf("no answer in %s", timeout)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// Stop shuts the TPM down in order, as an operating system does. It does nothing if the TPM is not started.
func (t *TPM) Stop() error {
	if t.process == nil {
		return nil
	}
	return errors.Join(t.send(shutdownClear), t.Kill())
}

// Kill cuts the TPM's power. It does nothing if the TPM is not started.
func (t *TPM) Kill() error {
	if t.process == nil {
		return nil
	}
	if err := t.process.Signal(syscall.SIGKILL); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-t.exited
	t.process = nil
	return nil
}

func (t *TPM) listening() bool {
	conn, err := net.Dial("unix", t.Socket())
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// Marshalled TPM commands.
const (
	getTestResult = "\x80\x01\x00\x00\x00\x0a\x00\x00\x01\x7c"
	shutdownClear = "\x80\x01\x00\x00\x00\x0c\x00\x00\x01\x45\x00\x00"
)

// send returns once the TPM has answered.
func (t *TPM) send(command string) error {
	conn, err := net.Dial("unix", t.Socket())
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if _, err := conn.Write([]byte(command)); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 4096))
	return err
}
