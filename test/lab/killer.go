package lab

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Opening is a process of a host that is about to open its state folder, or a file directly in it.
type Opening struct {
	// Command is the process's command line.
	Command string
	// Name is the file's, or empty for the folder.
	Name string
	// Dir is where the test can read the state folder meanwhile.
	Dir string
}

// KillAt holds up each opening in a container host's state folder, and sends the process SIGKILL if moment gives a
// name that it has not given before. A durable write opens a temporary file before it, and the folder after it, so a
// test can strike exactly between two of a program's steps. The result lists the names so far.
func (h *TestHost) KillAt(moment func(Opening) string) (struck func() []string) {
	h.t.Helper()
	dir := h.host.StateDir()
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC)
	must(h.t, err)
	events := os.NewFile(uintptr(fd), "fanotify")
	h.t.Cleanup(func() { events.Close() })
	must(h.t, unix.FanotifyMark(fd, unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM|unix.FAN_ONDIR|unix.FAN_EVENT_ON_CHILD, unix.AT_FDCWD, dir))

	var mu sync.Mutex
	var names []string
	decide := func(event unix.FanotifyEventMetadata) {
		defer unix.Close(int(event.Fd))
		// The test's own reading in moment comes through here too.
		if int(event.Pid) != os.Getpid() {
			mu.Lock()
			if name := moment(describeOpening(event, dir)); name != "" && !slices.Contains(names, name) {
				names = append(names, name)
				_ = unix.Kill(int(event.Pid), unix.SIGKILL) // It is held, so its number is still its own.
			}
			mu.Unlock()
		}
		_ = binary.Write(events, binary.NativeEndian, unix.FanotifyResponse{Fd: event.Fd, Response: unix.FAN_ALLOW})
	}
	go func() {
		for {
			var event unix.FanotifyEventMetadata
			if binary.Read(events, binary.NativeEndian, &event) != nil {
				return
			}
			go decide(event)
		}
	}()
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(names)
	}
}

func describeOpening(event unix.FanotifyEventMetadata, dir string) Opening {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", event.Pid))
	o := Opening{Command: strings.TrimSpace(string(bytes.ReplaceAll(command, []byte{0}, []byte{' '}))), Dir: dir}
	if path, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", event.Fd)); filepath.Base(path) != filepath.Base(dir) {
		o.Name = filepath.Base(path)
	}
	return o
}
