// Package parts finds the third-party programs and Debian trees from which the node image and the lab are made, and
// keeps them in a cache. No Berth program imports it.
package parts

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/durable"
)

// CacheDir is where finished parts are kept. It can be deleted whenever nothing is using it.
func CacheDir() (string, error) {
	return filepath.Abs(cmp.Or(os.Getenv("BERTH_CACHE"), "/var/cache/berth"))
}

// Cached returns the folder that build fills, calling it only if the cache has none for this name and recipe. The
// recipe must hold all that decides the content. The folder appears whole or not at all, and must not be changed.
func Cached(name, recipe string, build func(dir string) error) (string, error) {
	root, err := CacheDir()
	if err != nil {
		return "", err
	}
	key := sha256.Sum256([]byte(runtime.GOARCH + "\n" + recipe))
	dir := filepath.Join(root, fmt.Sprintf("%s-%x", name, key[:6]))
	if exists(dir) {
		return dir, nil
	}
	lock, err := Lock(dir + ".lock")
	if err != nil {
		return "", fmt.Errorf("cannot write the cache (run as root, or set BERTH_CACHE): %w", err)
	}
	defer lock.Close()
	if exists(dir) {
		return dir, nil
	}

	fmt.Fprintf(os.Stderr, "Preparing %s\n", dir)
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := durable.MkdirAll(partial, 0o755); err != nil {
		return "", err
	}
	if err := build(partial); err != nil {
		return "", errors.Join(fmt.Errorf("prepare %s: %w", name, err), os.RemoveAll(partial))
	}
	if err := durable.SyncTree(partial); err != nil {
		return "", err
	}
	return dir, durable.Rename(partial, dir)
}

// Lock waits for an exclusive lock on a file, which closing it or the end of the process gives up.
func Lock(path string) (*os.File, error) {
	if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), f.Close())
	}
	return f, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Run runs a tool that dies with this process, so that none goes on writing into a folder whose lock is gone.
func Run(ctx context.Context, name string, args ...string) error {
	// The kernel sends the signal when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, out[max(0, len(out)-3000):])
	}
	return nil
}
