package nspawn

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	// deadAfter is how long a file system may take to answer statfs.
	deadAfter = 5 * time.Second
	// flushLimit is how long a live file system may take to write out its data.
	flushLimit = 20 * time.Second
	// forceLimit is short, since forcing waits only if the way to the mount leads through another dead one.
	forceLimit = time.Second
)

var errNoAnswer = errors.New("the file system does not answer")

// UnmountBelow runs inside the machine, and unmounts all that is below a folder, deepest first. It may leave threads
// stuck in the kernel, so it needs a process of its own.
func UnmountBelow(dir string) error {
	if err := insideMachine(); err != nil {
		return err
	}
	dir, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return unmountBelow(dir)
}

// mountPoint is a path with one or more mounts stacked on it.
type mountPoint struct {
	path   string
	mounts int
	dead   bool
}

// unmountBelow goes on for as long as it gains ground, since a mount may hide others.
func unmountBelow(dir string) error {
	for before := math.MaxInt; ; {
		points, err := mountPointsBelow(dir)
		if err != nil || len(points) == 0 {
			return err
		}
		if len(points) >= before {
			return fmt.Errorf("still mounted: %s", strings.Join(slices.Sorted(maps.Keys(points)), ", "))
		}
		before = len(points)
		clearAll(points)
	}
}

func clearAll(points map[string]*mountPoint) {
	// All at once, so that a hundred dead mounts cost no more time than one.
	var wg sync.WaitGroup
	byDepth := map[int][]*mountPoint{}
	for _, p := range points {
		depth := strings.Count(p.path, "/")
		byDepth[depth] = append(byDepth[depth], p)
		wg.Go(p.probe)
	}
	wg.Wait()
	for _, depth := range slices.Backward(slices.Sorted(maps.Keys(byDepth))) {
		for _, p := range byDepth[depth] {
			wg.Go(p.clear)
		}
		wg.Wait()
	}
}

// mountPointsBelow reads only the kernel's table, and touches no mount.
func mountPointsBelow(dir string) (map[string]*mountPoint, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(m.Mountpoint, dir+"/"), false
	})
	points := map[string]*mountPoint{}
	for _, m := range mounts {
		if points[m.Mountpoint] == nil {
			points[m.Mountpoint] = &mountPoint{path: m.Mountpoint}
		}
		points[m.Mountpoint].mounts++
	}
	return points, err
}

func (p *mountPoint) probe() {
	err := within(deadAfter, func() error { return unix.Statfs(p.path, new(unix.Statfs_t)) })
	p.dead = slices.Contains([]error{errNoAnswer, unix.ENOTCONN, unix.ECONNABORTED, unix.ESTALE, unix.EIO, unix.EHOSTDOWN}, err)
}

func (p *mountPoint) clear() {
	for i := range p.mounts {
		var err error
		// The probe saw only the topmost, and forcing a live file system would lose its writes.
		if p.dead && i == 0 {
			slog.Warn("forcing off a dead mount", "path", p.path)
			err = within(forceLimit, p.force)
		} else {
			err = within(flushLimit, p.unmount)
		}
		// An unmount propagates, so this one may have gone with another.
		if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			slog.Warn("could not unmount", "path", p.path, "err", err)
			return
		}
	}
}

// force fails the requests that are pending, which frees the processes that wait for them, and then detaches.
func (p *mountPoint) force() error {
	return unix.Unmount(p.path, unix.UMOUNT_NOFOLLOW|unix.MNT_FORCE|unix.MNT_DETACH)
}

func (p *mountPoint) unmount() error {
	// An unmount writes nothing out while another mount or a process still holds the file system.
	if dir, err := os.OpenFile(p.path, os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
		if err := errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close()); err != nil {
			slog.Warn("could not write out a volume", "path", p.path, "err", err)
		}
	}
	err := unix.Unmount(p.path, unix.UMOUNT_NOFOLLOW)
	if errors.Is(err, unix.EBUSY) {
		slog.Warn("detaching a mount that is still in use", "path", p.path)
		return unix.Unmount(p.path, unix.UMOUNT_NOFOLLOW|unix.MNT_DETACH)
	}
	return err
}

// within abandons a system call that does not return in time.
func within(limit time.Duration, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-time.After(limit):
		return errNoAnswer
	}
}

func insideMachine() error {
	if manager, _ := os.ReadFile("/run/host/container-manager"); string(manager) != "systemd-nspawn\n" {
		return errors.New("this command runs only inside the machine")
	}
	return nil
}
