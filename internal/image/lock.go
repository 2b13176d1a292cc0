package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Each lock is one byte of a single empty file, so there are no lock files to collect. The kernel lets go when the
// holder closes the file or dies. The byte for the whole store lies past those of all keys.
const (
	keyDigits  = 15
	wholeStore = 1 << (4 * keyDigits)
)

var errLocked = errors.New("locked")

func (s *Store) lockKey(key string) (*os.File, error) {
	offset, err := strconv.ParseInt(key[:keyDigits], 16, 64)
	if err != nil {
		return nil, err
	}
	return s.lock(unix.F_WRLCK, offset)
}

// use keeps Collect away until the result is closed. Any number may use the store at once.
func (s *Store) use(ctx context.Context) (lock *os.File, err error) {
	err = whileLocked(ctx, func() error {
		lock, err = s.lock(unix.F_RDLCK, wholeStore)
		return err
	})
	return lock, err
}

func (s *Store) lock(kind int16, offset int64) (*os.File, error) {
	f, err := os.OpenFile(s.path("lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: offset, Len: 1})
	if err == nil {
		return f, nil
	}
	f.Close()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return nil, errLocked
	}
	return nil, fmt.Errorf("lock %s: %w", f.Name(), err)
}

func whileLocked(ctx context.Context, try func() error) error {
	for {
		if err := try(); !errors.Is(err, errLocked) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for another pull: %w", context.Cause(ctx))
		case <-time.After(50 * time.Millisecond):
		}
	}
}
