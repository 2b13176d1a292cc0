// Package erase deletes trees that may have someone else's data mounted or linked into them. It never crosses a mount
// and never follows a link.
package erase

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Below deletes the named paths below dir, with all that they hold, and returns a sentence for each thing that it
// spared. dir itself may be a mount or be reached through links. What is not there is no error. A folder on the way
// to a name is deleted too if it is found empty.
func Below(ctx context.Context, dir string, names ...string) (spared []string, err error) {
	top, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer top.Close()
	var e eraser
	if e.mount, err = mountID(top); err != nil {
		return nil, err
	}
	for _, name := range names {
		if name = filepath.Clean(name); !filepath.IsLocal(name) || name == "." {
			return e.spared, fmt.Errorf("%q is not below %s", name, dir)
		}
		first, rest, _ := strings.Cut(name, "/")
		if err := e.erase(ctx, top, first, rest); err != nil {
			return e.spared, err
		}
	}
	return e.spared, nil
}

type eraser struct {
	mount  string
	spared []string
}

// erase deletes name in dir or, if rest is not empty, only that path below it.
func (e *eraser) erase(ctx context.Context, dir *os.File, name, rest string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	at, path := int(dir.Fd()), filepath.Join(dir.Name(), name)
	// The kernel refuses to remove a mount point without asking what is mounted there, which may never answer.
	err := unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
	switch {
	case errors.Is(err, unix.ENOTDIR) && rest != "":
		e.spare("%s is no folder, so %s was not looked for behind it.", path, rest)
		return nil
	case errors.Is(err, unix.ENOTDIR):
		err = unix.Unlinkat(at, name, 0)
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		before := len(e.spared)
		if err := e.enter(ctx, dir, name, rest); err != nil || rest != "" || len(e.spared) > before {
			return err
		}
		err = unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
	}
	switch {
	case err == nil, errors.Is(err, unix.ENOENT):
	case errors.Is(err, unix.EBUSY):
		e.spare(mounted, path)
	case errors.Is(err, unix.EPERM):
		e.spare("%s is protected from deletion (see lsattr).", path)
	default:
		return &fs.PathError{Op: "deleting", Path: path, Err: err}
	}
	return nil
}

const mounted = "%s is a mount; it stays mounted, and nothing in it was touched."

func (e *eraser) spare(format string, args ...any) {
	e.spared = append(e.spared, fmt.Sprintf(format, args...))
}

func (e *eraser) enter(ctx context.Context, parent *os.File, name, rest string) error {
	path := filepath.Join(parent.Name(), name)
	fd, err := unix.Openat(int(parent.Fd()), name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "opening", Path: path, Err: err}
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	// Something may have been mounted here a moment ago.
	if mount, err := mountID(dir); err != nil {
		return err
	} else if mount != e.mount {
		e.spare(mounted, path)
		return nil
	}
	if rest != "" {
		name, rest, _ = strings.Cut(rest, "/")
		return e.erase(ctx, dir, name, rest)
	}
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := e.erase(ctx, dir, name, ""); err != nil {
			return err
		}
	}
	return nil
}

// mountID tells mounts apart where a device number cannot: a bind mount has the device of its source.
func mountID(f *os.File) (string, error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", f.Fd()))
	if err != nil {
		return "", err
	}
	for line := range bytes.Lines(info) {
		if bytes.HasPrefix(line, []byte("mnt_id:")) {
			return string(line), nil
		}
	}
	return "", fmt.Errorf("the kernel does not say which mount %s is on", f.Name())
}

// Paths deletes each path as Below does from its folder, and what an interrupted atomic write of it left beside it.
func Paths(ctx context.Context, paths ...string) (spared []string, err error) {
	for _, path := range paths {
		more, err := Below(ctx, filepath.Dir(path), append(drafts(path), filepath.Base(path))...)
		if spared = append(spared, more...); err != nil {
			return spared, err
		}
	}
	return spared, nil
}

// drafts lists the temporary files of path, whose names are a dot, its own name and a number.
func drafts(path string) (names []string) {
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, e := range entries {
		number, found := strings.CutPrefix(e.Name(), "."+filepath.Base(path))
		if found && number != "" && strings.Trim(number, "0123456789") == "" {
			names = append(names, e.Name())
		}
	}
	return names
}

// IfEmpty deletes a folder, unless it holds something, is a mount or a link, or is not there.
func IfEmpty(dir string) error {
	err := unix.Rmdir(dir)
	for _, fine := range []error{nil, unix.ENOENT, unix.ENOTEMPTY, unix.EEXIST, unix.EBUSY, unix.ENOTDIR, unix.EROFS} {
		if errors.Is(err, fine) {
			return nil
		}
	}
	return &fs.PathError{Op: "deleting", Path: dir, Err: err}
}
