package nspawn

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func slotWithLinks(t *testing.T) Slot {
	t.Helper()
	top, base := t.TempDir(), t.TempDir()
	for _, path := range []string{"usr/bin/sh", "usr/lib/os-release", "etc/private/old", "etc/cni/x", "var/lib/x"} {
		must(t, put(base, path, "the image's"))
	}
	must(t, put(top, "usr/bin/kubelet", "the image's"))
	for link, target := range map[string]string{
		"usr/sbin": "bin", "etc/os-release": "../usr/lib/os-release", "etc/tools": "/usr/sbin", "etc/state": "/var/lib",
		"etc/net": "cni", "etc/again": ".",
	} {
		must(t, os.Symlink(target, filepath.Join(base, link)))
	}
	must(t, os.Chown(filepath.Join(base, "etc/private"), 7, 8))
	must(t, os.Chmod(filepath.Join(base, "etc/private"), fs.ModeSetgid|0o750))
	return Slot{Dir: filepath.Join(t.TempDir(), "slot"), Layers: []string{top, base}}
}

func TestExtraFilesKeepTheImagesLinksAndFolders(t *testing.T) {
	slot := slotWithLinks(t)
	var files []File
	for _, path := range []string{"/usr/sbin/a", "/etc/tools/deep/b", "/etc/private/new", "/etc/os-release"} {
		files = append(files, File{Path: path, Data: []byte("mine"), Mode: 0o666, Extra: true})
	}
	must(t, slot.Fill(files))
	must(t, slot.Examine(func(tree Tree) error {
		for path, want := range map[string]string{
			"usr/bin/a": "mine", "usr/sbin/sh": "the image's", "usr/bin/deep/b": "mine", "etc/private/old": "the image's",
			"etc/os-release": "mine", "usr/lib/os-release": "the image's",
		} {
			if got, err := os.ReadFile(filepath.Join(tree.root, path)); string(got) != want {
				t.Errorf("/%s holds %q, %v; want %q", path, got, err, want)
			}
		}
		for path, want := range map[string]string{"etc/private": "dgrwxr-x--- 7:8", "etc/private/new": "-rw-rw-rw- 0:0"} {
			info, err := os.Stat(filepath.Join(tree.root, path))
			if err != nil {
				return err
			}
			owner := info.Sys().(*syscall.Stat_t)
			if got := fmt.Sprintf("%s %d:%d", info.Mode(), owner.Uid, owner.Gid); got != want {
				t.Errorf("/%s is %s, want %s", path, got, want)
			}
		}
		return nil
	}))
}

func TestExtraFilesWithNoPlaceAreRefused(t *testing.T) {
	slot := slotWithLinks(t)
	for path, says := range map[string]string{
		"/etc/state/a":        "/var/lib/a, which is no part of a version",
		"/etc/net/a":          "/etc/cni/a, which is no part of a version",
		"/etc/again/hostname": "another file is in the way",
		"/etc/private":        "has a folder there",
		"/usr/sbin":           "has a folder there",
		"/usr/bin/sh/a":       "has a file where it needs a folder",
	} {
		err := slot.Fill([]File{{Path: "/etc/hostname"}, {Path: path, Extra: true}})
		if !errors.Is(err, ErrMisplaced) || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", path, err)
		}
	}
}
