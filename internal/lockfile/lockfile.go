// Package lockfile takes locks that the kernel releases when their holder dies.
package lockfile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Acquire waits for the lock on a file, which it makes if need be. Closing the result releases the lock.
func Acquire(ctx context.Context, path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		// A blocking flock could not be cancelled.
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil && unlinked(f) {
			// A reset has removed the file meanwhile, and whoever comes next locks a new one.
			f.Close()
			return Acquire(ctx, path)
		}
		if err == nil {
			return f, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			select {
			case <-time.After(20 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = fmt.Errorf("another berth process holds it: %w", context.Cause(ctx))
			}
		}
		f.Close()
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
}

func unlinked(f *os.File) bool {
	var info unix.Stat_t
	return unix.Fstat(int(f.Fd()), &info) == nil && info.Nlink == 0
}
