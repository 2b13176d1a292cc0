package image

import (
	"archive/tar"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

func TestEntriesStayInsideTheImage(t *testing.T) {
	outside := t.TempDir()
	must(t, os.WriteFile(filepath.Join(outside, "kept"), []byte("kept"), 0o600))
	before := snapshot(t, outside)
	up := "../../../../../../../.." + outside
	for name, layers := range map[string][]members{
		"dots":                {{file(up+"/kept", "x")}},
		"absolute name":       {{file(outside+"/kept", "x")}},
		"absolute symlink":    {{symlink("l", outside), file("l/kept", "x")}},
		"relative symlink":    {{symlink("l", up), file("l/kept", "x")}},
		"lower symlink":       {{symlink("l", outside)}, {file("l/.wh.kept", ""), file("l/.wh..wh..opq", ""), file("l/kept", "x")}},
		"file over a symlink": {{symlink("l", outside+"/kept"), hardlink("h", "l").with(0o777, 9), file("l", "y"), file(outside+"/kept", "x")}},
	} {
		t.Run(name, func(t *testing.T) { wantFile(t, pullAndMount(t, layers...), outside+"/kept", "x") })
	}
	for name, l := range map[string]members{
		"hard link":                   {hardlink("h", outside+"/kept")},
		"hard link with dots":         {hardlink("h", up+"/kept")},
		"hard link through a symlink": {symlink("l", outside), hardlink("h", "l/kept")},
	} {
		t.Run(name, func(t *testing.T) { wantRefused(t, l, "is a hard link to") })
	}
	if diff := cmp.Diff(before, snapshot(t, outside)); diff != "" {
		t.Errorf("files outside the store changed:\n%s", diff)
	}
}

func TestInvalidEntriesAreRefused(t *testing.T) {
	for words, l := range map[string]members{
		"character device 0:0":     {device(tar.TypeChar, "c", 0, 0)},
		"device number":            {device(tar.TypeChar, "c", 4096, 0)},
		"whiteout that names no":   {file("d/.wh...", "")},
		"the root, but not":        {symlink(".", "/")},
		"loop of symbolic links":   {symlink("l", "l"), file("l/f", "")},
		"that is not a folder":     {file("f", ""), file("f/g", "")},
		"unknown type":             {special('Z', "z", "")},
		"symbolic link to nothing": {symlink("l", "")},
	} {
		t.Run(words, func(t *testing.T) { wantRefused(t, l, words) })
	}
}

func wantRefused(t *testing.T, l members, words string) {
	s := newStore(t)
	ref := newRegistry(t).push(t, "v1", imageOf(t, l))
	_, err := s.Pull(t.Context(), ref, PullOptions{})
	wantError(t, err, ErrCorrupt, ref, "layer 1", words)
	wantEmpty(t, s, joinsDir, refsDir, workDir)
}

func TestCapabilityThatCannotBeStored(t *testing.T) {
	disk := scratch(t, "1m")
	must(t, unix.Mount("ramfs", disk, "ramfs", 0, "")) // it has no extended attributes
	t.Cleanup(func() { must(t, unix.Unmount(disk, 0)) })
	ref := newRegistry(t).push(t, "v1", imageOf(t, members{file("ping", "").xattr("security.capability", netRaw)}))
	_, err := openStore(t, disk).Pull(t.Context(), ref, PullOptions{})
	wantError(t, err, unix.ENOTSUP, "security.capability", "/ping")
}

func TestOverlayAttributesAreDropped(t *testing.T) {
	root := pullAndMount(t,
		members{folder("d"), file("d/a", "a"), folder("private"), file("private/b", "b")},
		members{folder("d").xattr("trusted.overlay.opaque", "y"), folder("e").xattr("trusted.overlay.redirect", "/private")})
	wantFile(t, root, "d/a", "a")
	if found, err := os.ReadDir(filepath.Join(root, "e")); err != nil || len(found) > 0 {
		t.Errorf("e holds %v (%v)", found, err)
	}
}
