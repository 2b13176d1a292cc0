package layer

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	writeSize = 256 << 10
	// A file is handed to the disk after each writeBackEvery bytes, and at its end unless it is under writeBackLeast.
	// Left to itself the kernel would begin only at the final sync, with the processors idle.
	writeBackEvery, writeBackLeast = 4 << 20, 64 << 10
)

// writer makes entries in a folder. Its callers know that each name is free and that its parents are folders or missing,
// so it need not look, as a general unpacker must. That looking is much of the kernel's work in a pull.
type writer struct {
	root string
	// parent is the open folder of the last entry, in which the next one mostly is too.
	parent     *os.File
	parentName string
	folders    []dated
	buffer     []byte

	toDisk  chan int
	writing sync.WaitGroup
}

type dated struct {
	name string
	at   time.Time
}

func newWriter(root string) *writer {
	w := &writer{root: root, toDisk: make(chan int, 64)}
	w.writing.Go(func() {
		for fd := range w.toDisk {
			_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) // The final sync reports any failure.
			unix.Close(fd)
		}
	})
	return w
}

// close dates the folders, which each entry in them has touched.
func (w *writer) close() (err error) {
	close(w.toDisk)
	w.writing.Wait()
	w.parent.Close()
	for _, f := range w.folders {
		if failure := date(unix.AT_FDCWD, filepath.Join(w.root, f.name), f.at); failure != nil {
			err = w.failed(f.name, failure)
		}
	}
	return err
}

func (w *writer) failed(name string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok && errno == err { //nolint:errorlint // Only a bare one lacks a name.
		return &fs.PathError{Op: "write", Path: filepath.Join(w.root, name), Err: err}
	}
	return err
}

// enter returns the folder that holds a name, and makes it if no entry has.
func (w *writer) enter(name string) (int, error) {
	if dir := path.Dir(name); dir != w.parentName {
		const flags = os.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW
		at := filepath.Join(w.root, dir)
		parent, err := os.OpenFile(at, flags, 0)
		if errors.Is(err, fs.ErrNotExist) {
			if err = os.MkdirAll(at, 0o755); err == nil {
				parent, err = os.OpenFile(at, flags, 0)
			}
		}
		if err != nil {
			return 0, err
		}
		w.parent.Close()
		w.parent, w.parentName = parent, dir
	}
	return int(w.parent.Fd()), nil
}

// link gives a file that has been written another name.
func (w *writer) link(name, target string) error {
	dir, err := w.enter(name)
	if err == nil {
		err = unix.Linkat(unix.AT_FDCWD, filepath.Join(w.root, target), dir, path.Base(name), 0)
	}
	return w.failed(name, err)
}

// write makes any other entry, without its extended attributes. content is read only for a regular file.
func (w *writer) write(name string, e *entry, content io.Reader) error {
	dir, err := w.enter(name)
	if err != nil {
		return err
	}
	base := path.Base(name)
	switch e.Type {
	case tar.TypeReg:
		err = w.writeFile(dir, base, e.Size, content)
	case tar.TypeDir:
		if err = unix.Mkdirat(dir, base, 0o700); errors.Is(err, unix.EEXIST) {
			err = nil
		}
	case tar.TypeSymlink:
		err = unix.Symlinkat(e.Link, dir, base)
	default:
		kind := map[byte]uint32{tar.TypeFifo: unix.S_IFIFO, tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK}[e.Type]
		err = unix.Mknodat(dir, base, kind|0o600, int(unix.Mkdev(uint32(e.Major), uint32(e.Minor))))
	}
	// A change of owner clears the set-ID bits, so the mode comes after it.
	if err == nil {
		err = unix.Fchownat(dir, base, e.UID, e.GID, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err == nil && e.Type != tar.TypeSymlink {
		err = unix.Fchmodat(dir, base, uint32(e.Mode), 0)
	}
	if err == nil && e.Type == tar.TypeDir {
		w.folders = append(w.folders, dated{name, e.ModTime})
	} else if err == nil {
		err = date(dir, base, e.ModTime)
	}
	return w.failed(name, err)
}

func date(dir int, name string, at time.Time) error {
	if at.Before(time.Unix(0, 0)) || at.After(time.Unix(0, math.MaxInt64)) {
		at = time.Unix(0, 0)
	}
	stamp := unix.NsecToTimespec(at.UnixNano())
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
}

func (w *writer) writeFile(dir int, name string, size int64, content io.Reader) (err error) {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		if failure := unix.Close(fd); err == nil {
			err = failure
		}
	}()
	if need := min(size, writeSize); int64(len(w.buffer)) < need {
		w.buffer = make([]byte, min(2*need, writeSize))
	}
	for done := int64(0); done < size; {
		chunk := w.buffer[:min(size-done, int64(len(w.buffer)))]
		if _, err := io.ReadFull(content, chunk); err != nil {
			return err
		}
		for done += int64(len(chunk)); len(chunk) > 0; {
			n, err := unix.Write(fd, chunk)
			if err != nil && !errors.Is(err, unix.EINTR) {
				return err
			}
			chunk = chunk[max(n, 0):]
		}
		if size >= writeBackLeast && (done == size || done%writeBackEvery == 0) {
			w.writeBack(fd)
		}
	}
	return nil
}

// writeBack never waits: if the disk is that far behind, it has enough to do.
func (w *writer) writeBack(fd int) {
	if len(w.toDisk) < cap(w.toDisk) {
		if own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			w.toDisk <- own
		}
	}
}
