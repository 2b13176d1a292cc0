package nspawn

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/image"
)

// searchPath is where systemd looks for a program that a unit names without a folder.
const searchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Tree is a slot's root, mounted read-only.
type Tree struct{ root string }

// Examine lets the caller look at a slot without booting it. The Tree exists only for the goroutine that runs look.
func (s Slot) Examine(look func(Tree) error) error {
	return inOwnMounts(func() error {
		if err := s.mount("", ""); err != nil {
			return err
		}
		return look(Tree{root: s.mountPoint()})
	})
}

// ExamineImage is Examine for an image's folders, topmost first, before any slot is made of them.
func ExamineImage(layers []string, look func(Tree) error) error {
	return inOwnMounts(func() error {
		// Nobody else sees the mount, so it may as well cover one of its own folders.
		if err := image.MountOverlay(layers[0], layers, "", ""); err != nil {
			return err
		}
		return look(Tree{root: layers[0]})
	})
}

// Dir is where the tree is mounted.
func (t Tree) Dir() string { return t.root }

// Find returns the path of a program, which is given by its name or its absolute path.
func (t Tree) Find(program string) (string, bool) {
	dirs := filepath.SplitList(searchPath)
	if filepath.IsAbs(program) {
		dirs = []string{"/"}
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, program)
		onHost, err := securejoin.SecureJoin(t.root, path)
		if err != nil {
			continue
		}
		if info, err := os.Stat(onHost); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, true
		}
	}
	return "", false
}

// Open opens a program for reading.
func (t Tree) Open(program string) (*os.File, error) {
	path, ok := t.Find(program)
	if !ok {
		return nil, fmt.Errorf("it has no %s", program)
	}
	onHost, err := securejoin.SecureJoin(t.root, path)
	if err != nil {
		return nil, err
	}
	return os.Open(onHost)
}

// Output runs one of the tree's programs with the tree as its root and no network. It returns what that printed,
// with standard error last.
func (t Tree) Output(ctx context.Context, program string, args ...string) (string, error) {
	path, ok := t.Find(program)
	if !ok {
		return "", fmt.Errorf("it has no %s", program)
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = "/", []string{"PATH=" + searchPath}, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: t.root, Cloneflags: unix.CLONE_NEWNET}
	out, err := cmd.Output()
	if err != nil {
		first, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
		return "", fmt.Errorf("`%s %s` fails: %w", program, strings.Join(args, " "), withOutput(err, first))
	}
	return string(out) + stderr.String(), nil
}

func withOutput(err error, output string) error {
	if output = strings.TrimSpace(output); output == "" {
		return err
	}
	return fmt.Errorf("%w: %s", err, output)
}

// inOwnMounts runs do on a thread with its own mount namespace, which ends with the thread.
func inOwnMounts(do func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// Go never ends the main thread. While this goroutine holds it, the next one gets another.
			defer runtime.UnlockOSThread()
			result <- inOwnMounts(do)
			return
		}
		if err := unshareMounts(); err != nil {
			result <- err
			return
		}
		result <- do()
	}()
	return <-result
}

// unshareMounts gives the calling thread a mount namespace that follows the host's but cannot change it.
func unshareMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("making a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detaching the mount namespace from the host's: %w", err)
	}
	return nil
}
