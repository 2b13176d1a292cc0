package image

import (
	"archive/tar"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

const (
	netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00" // cap_net_raw=ep
	// user::rwx user:7:r-x group::r-x mask::r-x other::---
	someACL = "\x02\x00\x00\x00\x01\x00\x07\x00\xff\xff\xff\xff\x02\x00\x05\x00\x07\x00\x00\x00" +
		"\x04\x00\x05\x00\xff\xff\xff\xff\x10\x00\x05\x00\xff\xff\xff\xff\x20\x00\x00\x00\xff\xff\xff\xff"
)

func TestOverlayEqualsUmoci(t *testing.T) {
	usr := members{folder("usr"), folder("usr/lib").with(0o750, 3), file("usr/lib/a", "a"), file("usr/lib/b", "b"), symlink("lib", "usr/lib")}
	tree := members{folder("d").with(0o2770, 5).xattr("user.k", "v"), file("d/a", "a"), folder("d/e").with(0o700, 6), file("d/e/b", "b"), file("f", "f")}
	linked := members{file("a", "old").with(0o4755, 2).xattr("security.capability", netRaw), hardlink("b", "a"), hardlink("c", "a")}
	tall := []members{}
	for i := range maxLayers {
		tall = append(tall, members{file(fmt.Sprint("f", i), "x"), file("top", fmt.Sprint(i))})
	}
	cases := map[string][]members{
		"one layer":                       {tree},
		"empty layer":                     {tree, {}},
		"root entry":                      {{folder("./").with(0o751, 9).xattr("user.k", "v")}, tree},
		"whiteouts":                       {tree, {file(".wh.f", ""), file("d/.wh.e", ""), file(".wh.none", ""), file("no/.wh.such", "")}},
		"whiteout after its own file":     {tree, {file("f", "new"), file(".wh.f", ""), file("d/e/n", "n"), file(".wh.d", "")}},
		"whiteout, then a folder":         {tree, {file(".wh.d", ""), folder("d"), file("d/n", "n")}},
		"whiteout, then an implied one":   {tree, {file(".wh.d", "")}, {file("d/e/n", "n")}},
		"opaque folder":                   {tree, {folder("d"), file("d/.wh..wh..opq", ""), file("d/n", "n")}},
		"late opaque marker":              {tree, {file("d/e/n", "n"), file("d/.wh..wh..opq", "")}},
		"opaque root":                     {tree, {file(".wh..wh..opq", ""), file("n", "n")}},
		"file for folder and back":        {tree, {file("d", "d")}, {folder("d"), file("d/n", "n"), folder("f")}},
		"replaced within a layer":         {{file("a", "1"), hardlink("b", "a"), file("a", "2"), folder("d"), file("d/x", "x"), symlink("d", "a")}},
		"missing parents":                 {tree, {file("d/e/n", "n"), file("d/new/n", "n"), file("x/y/z", "z")}},
		"parent after its child":          {tree, {file("d/e/n", "n"), folder("d").with(0o711, 8)}},
		"hard links":                      {linked},
		"hard link to a lower file":       {linked, {hardlink("d/n", "a")}, {hardlink("m", "d/n")}},
		"hard link to a symlink":          {usr, {hardlink("l", "lib"), symlink("s", "/nowhere"), hardlink("t", "s")}},
		"one name replaced":               {linked, {file("a", "new")}},
		"one name deleted":                {linked, {file(".wh.b", "")}},
		"linked, then replaced":           {linked, {hardlink("n", "a"), file("a", "new")}},
		"symlinked parent":                {usr, {file("lib/n", "n"), file("lib/a", "new"), folder("lib/sub"), hardlink("h", "lib/b")}},
		"whiteout under a symlink":        {usr, {file("lib/.wh.a", "")}},
		"opaque under a symlink":          {usr, {file("lib/n", "n"), file("lib/.wh..wh..opq", "")}},
		"two ways to one name":            {usr, {file("usr/lib/n", "1"), file("lib/n", "2"), file("lib/m", "3"), file("usr/lib/m", "4")}},
		"symlinked parent in one layer":   {append(slices.Clone(usr), file("lib/n", "n"))},
		"dangling symlinked parent":       {{symlink("l", "/x/y")}, {file("l/n", "n")}},
		"folder replaces a symlink":       {usr, {folder("lib"), file("lib/n", "n")}},
		"the same layer twice":            {linked, {file("a", "new"), hardlink("n", "b")}, linked},
		"the same layer twice, adjoining": {tree, tree},
		"devices":                         {{device(tar.TypeChar, "null", 1, 3), device(tar.TypeBlock, "loop", 7, 300), special(tar.TypeFifo, "fifo", "")}, {hardlink("n", "null")}},
		"attributes": {
			{folder("d").xattr("system.posix_acl_default", someACL), file("acl", "").xattr("system.posix_acl_access", someACL)},
			{file("f", "f").xattr("user.bin", "\x00\xff").xattr("trusted.k", "v").xattr("security.selinux", "label")},
		},
		"odd names":       {{folder("d"), symlink("l", "d")}, {file("l/\xff\n,:", "x"), file("l/"+strings.Repeat("n", 255), "y"), file("/abs", "z"), file("../../up", "u")}},
		"the most layers": tall,
	}
	// All cases share a store on the real disk, so the layers that they share must be right in each.
	reg, s := newRegistry(t), openStore(t, t.TempDir())
	for name, layers := range cases {
		t.Run(name, func(t *testing.T) {
			store := s
			if len(layers) == maxLayers {
				store = newStore(t)
			}
			if err := compareWithUmoci(t, reg, store, imageOf(t, layers...)); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestRandomStacksEqualUmoci(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	rapid.Check(t, func(t *rapid.T) {
		var layers []members
		var files []string
		for range rapid.IntRange(2, 5).Draw(t, "layers") {
			if len(layers) > 0 && rapid.IntRange(0, 7).Draw(t, "repeat") == 7 {
				layers = append(layers, rapid.SampledFrom(layers).Draw(t, "layer"))
				continue
			}
			var l members
			for range rapid.IntRange(1, 7).Draw(t, "entries") {
				l = append(l, drawMember(t, &files))
			}
			layers = append(layers, l)
		}
		if err := compareWithUmoci(t, reg, s, imageOf(t, layers...)); err != nil {
			t.Logf("both refuse: %v", err)
		}
	})
}

// drawMember uses few names, so that entries meet. Files seldom get a parent's name, so that most stacks are valid.
func drawMember(t *rapid.T, files *[]string) member {
	dirs := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 0, 2), func(s []string) string { return path.Join(s...) })
	dir := dirs.Draw(t, "dir")
	parent := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "parent")
	leaf := rapid.SampledFrom([]string{"x", "y", "x", "y", "x", "y", "x", "c"}).Draw(t, "leaf")
	owner := rapid.IntRange(0, 50).Draw(t, "owner")
	mode := rapid.SampledFrom([]int64{0o755, 0o700, 0o2775, 0o4711, 0o1777}).Draw(t, "mode")
	var m member
	switch kind := rapid.SampledFrom([]string{"file", "link", "symlink", "whiteout", "folder", "opaque", "file"}).Draw(t, "kind"); {
	case kind == "symlink":
		target := rapid.SampledFrom([]string{"/", "../", "/z/", "../../z/"}).Draw(t, "from") + dirs.Draw(t, "to")
		return symlink(path.Join(dir, parent), target).with(0o777, owner)
	case kind == "whiteout":
		return file(path.Join(dir, ".wh."+rapid.SampledFrom([]string{leaf, parent}).Draw(t, "victim")), "")
	case kind == "opaque":
		return file(path.Join(dir, ".wh..wh..opq"), "")
	case kind == "folder":
		m = folder(path.Join(dir, rapid.SampledFrom([]string{parent, leaf}).Draw(t, "name")))
	case kind == "link" && len(*files) > 0:
		return hardlink(path.Join(dir, fmt.Sprint("h", len(*files)%3)), (*files)[len(*files)-1])
	default:
		m = file(path.Join(dir, leaf), fmt.Sprint("content ", len(*files)))
		*files = append(*files, m.Name)
	}
	if owner%3 == 1 {
		m = m.xattr(fmt.Sprint("user.k", owner%2), fmt.Sprint(owner))
	}
	return m.with(mode, owner)
}

// compareWithUmoci fails the test if the two differ, and returns an error if both refuse the image.
func compareWithUmoci(t tb, reg *testRegistry, s *Store, img testImage) error {
	t.Helper()
	want, umociErr := umociUnpack(t, img)
	pulled, err := s.Pull(context.Background(), reg.push(t, "v1", img), PullOptions{})
	if (err == nil) != (umociErr == nil) {
		t.Fatalf("Pull: %v\numoci: %v", err, umociErr)
	}
	if err != nil {
		return err
	}
	if diff := cmp.Diff(snapshot(t, want), snapshot(t, mountImage(t, s, pulled))); diff != "" {
		t.Fatalf("-umoci +overlay:\n%s", diff)
	}
	return nil
}

func umociUnpack(t tb, img testImage) (root string, err error) {
	dir := scratch(t, "64m")
	manifest, blobs := img.parts(t)
	tagged := describe(types.OCIManifestSchema1, manifest)
	tagged.Annotations = map[string]string{"org.opencontainers.image.ref.name": "v1"}
	files := map[string][]byte{
		"oci-layout": []byte(`{"imageLayoutVersion":"1.0.0"}`),
		"index.json": marshal(t, v1.IndexManifest{SchemaVersion: 2, Manifests: []v1.Descriptor{tagged}}),
	}
	for _, b := range append(blobs, manifest) {
		files["blobs/sha256/"+hashOf(b).Hex] = b
	}
	must(t, os.MkdirAll(filepath.Join(dir, "blobs/sha256"), 0o755))
	for name, raw := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), raw, 0o644))
	}
	umoci, err := exec.LookPath("umoci")
	must(t, err)
	root = filepath.Join(dir, "root")
	if out, err := exec.Command(umoci, "raw", "unpack", "--image", dir+":v1", root).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return root, nil
}

type fileState struct {
	Mode            fs.FileMode
	UID, GID        uint32
	Device, Links   uint64
	Modified        int64
	Content, SameAs string
	Xattrs          map[string]string
}

func snapshot(t tb, root string) map[string]fileState {
	files, firstNames := map[string]fileState{}, map[[2]uint64]string{}
	must(t, filepath.Walk(root, func(p string, info fs.FileInfo, err error) error {
		must(t, err)
		var st unix.Stat_t
		must(t, unix.Lstat(p, &st))
		name := strings.TrimPrefix(p, root)
		f := fileState{Mode: info.Mode(), UID: st.Uid, GID: st.Gid, Device: st.Rdev, Modified: st.Mtim.Sec, Xattrs: xattrs(t, p)}
		if !info.IsDir() {
			id := [2]uint64{st.Dev, st.Ino}
			if firstNames[id] == "" {
				firstNames[id] = name
			}
			f.SameAs, f.Links = firstNames[id], uint64(st.Nlink) //nolint:unconvert // narrower on arm64
		}
		switch info.Mode().Type() {
		case fs.ModeDir:
			f.Modified = 0
		case fs.ModeSymlink:
			f.Content, err = os.Readlink(p)
		case 0:
			var raw []byte
			raw, err = os.ReadFile(p)
			f.Content = string(raw)
		}
		files[name] = f
		return err
	}))
	return files
}

func xattrs(t tb, path string) map[string]string {
	found, buf := map[string]string{}, make([]byte, 4096)
	n, err := unix.Llistxattr(path, buf)
	must(t, err)
	for key := range strings.SplitSeq(string(buf[:n]), "\x00") {
		if key != "" {
			n, err := unix.Lgetxattr(path, key, buf)
			must(t, err)
			found[key] = string(buf[:n])
		}
	}
	return found
}

// Folder times are left out of the comparison, because umoci takes some of them from the clock.
func TestFolderKeepsTheTimeOfItsEntry(t *testing.T) {
	root := pullAndMount(t, members{folder("d").with(0o755, 7), folder("e").with(0o755, 7), file("e/f", "")}, members{file("d/f", "")})
	for _, name := range []string{"d", "e"} {
		info, err := os.Stat(filepath.Join(root, name))
		must(t, err)
		if want := time.Unix(1e9+7, 0); !info.ModTime().Equal(want) {
			t.Errorf("%s was modified at %s, want %s", name, info.ModTime(), want)
		}
	}
}

func pullAndMount(t *testing.T, layers ...members) string {
	s := newStore(t)
	img, err := s.Pull(t.Context(), newRegistry(t).push(t, "v1", imageOf(t, layers...)), PullOptions{})
	must(t, err)
	return mountImage(t, s, img)
}
