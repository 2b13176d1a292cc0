package image

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/image/oci"
)

func noise(size int) string {
	raw := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(raw) // it cannot fail
	return string(raw)
}

func TestCompressionIsToldByContent(t *testing.T) {
	reg, body := newRegistry(t), noise(3<<20)
	plain := imageOf(t, members{file("f", body)})
	raw, shared := plain.blobs[0], newStore(t)
	_, err := shared.Pull(t.Context(), reg.push(t, "plain", plain), PullOptions{})
	must(t, err)
	for name, blob := range map[string][]byte{
		"plain":          raw,
		"gzip":           gzipped(t, raw),
		"gzip-members":   slices.Concat(gzipped(t, raw[:999]), gzipped(t, raw[999:])),
		"zstd":           zstded(t, raw),
		"zstd-skippable": slices.Concat([]byte("\x50\x2a\x4d\x18\x01\x00\x00\x00x"), zstded(t, raw)),
	} {
		t.Run(name, func(t *testing.T) {
			ref, before := reg.push(t, name, testImage{plain.config, [][]byte{blob}}), reg.downloads(blob)
			var last Progress
			for _, s := range []*Store{newStore(t), shared} {
				img, err := s.Pull(t.Context(), ref, PullOptions{Progress: func(p Progress) { last = p }})
				must(t, err)
				wantFile(t, mountImage(t, s, img), "f", body)
			}
			if n := reg.downloads(blob) - before; n != 1 {
				t.Errorf("%d downloads; the store that had the layer should make none", n)
			}
			if size := int64(len(blob)); last != (Progress{Done: size, Total: size}) {
				t.Errorf("progress ended at %+v, want %d bytes", last, size)
			}
		})
	}
}

func TestEachLayerIsFetchedOnce(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	base, shared := members{folder("usr"), symlink("lib", "usr")}, members{file("lib/f", "f")}
	images := []testImage{
		imageOf(t, base, shared, shared, members{file("top", "1")}),
		imageOf(t, base, shared, members{file("top", "2")}),
		imageOf(t, members{folder("opt"), symlink("lib", "opt")}, shared),
	}
	var roots []string
	for _, img := range images {
		pulled, err := s.Pull(t.Context(), reg.push(t, "v1", img), PullOptions{})
		must(t, err)
		roots = append(roots, mountImage(t, s, pulled))
		for i, b := range img.blobs {
			if n := reg.downloads(b); n != 1 {
				t.Errorf("layer %d was fetched %d times", i+1, n)
			}
		}
	}
	wantFile(t, roots[0], "usr/f", "f")
	wantFile(t, roots[1], "top", "2")
	wantFile(t, roots[2], "opt/f", "f")
}

func TestLayersAreUnpackedInParallel(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	img := imageOf(t, members{file("low", "l")}, members{hardlink("high", "low")})
	reg.serve(img.blobs[0], func(w http.ResponseWriter, r *http.Request) {
		for !published(s.path(layersDir, hashOf(img.blobs[1]).Hex)) && r.Context().Err() == nil {
			time.Sleep(time.Millisecond)
		}
		_, _ = w.Write(img.blobs[0])
	})
	pulled, err := s.Pull(t.Context(), reg.push(t, "v1", img), PullOptions{})
	must(t, err)
	wantFile(t, mountImage(t, s, pulled), "high", "l")
}

func TestIndex(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	entry := func(os, arch, variant string) v1.Descriptor {
		img := imageOf(t, members{file("platform", arch+variant)})
		img.config.OS, img.config.Architecture = os, arch
		reg.push(t, arch, img)
		manifest, _ := img.parts(t)
		d := describe(types.OCIManifestSchema1, manifest)
		d.Platform = &v1.Platform{OS: os, Architecture: arch, Variant: variant}
		return d
	}
	pull := func(entries ...v1.Descriptor) (Image, v1.Descriptor, error) {
		raw := marshal(t, v1.IndexManifest{SchemaVersion: 2, Manifests: entries})
		reg.upload(t, http.MethodPut, "manifests/index", types.OCIImageIndex, raw)
		img, err := s.Pull(t.Context(), reg.host+"/node:index", PullOptions{})
		return img, describe(types.OCIImageIndex, raw), err
	}
	attestation, foreign := entry("unknown", "unknown", ""), entry("linux", "s390x", "")

	img, index, err := pull(attestation, foreign, entry("linux", runtime.GOARCH, "v9"), entry("linux", runtime.GOARCH, ""))
	must(t, err)
	wantFile(t, mountImage(t, s, img), "platform", runtime.GOARCH)
	if img.Digest != index.Digest.String() {
		t.Errorf("the digest is %s, want that of the index, %s", img.Digest, index.Digest)
	}
	img, _, err = pull(attestation, index)
	must(t, err)
	wantFile(t, mountImage(t, s, img), "platform", runtime.GOARCH)

	_, _, err = pull(attestation, foreign)
	wantError(t, err, ErrPlatform, "linux/s390x", "linux/"+runtime.GOARCH)
	foreign.Platform.Architecture = runtime.GOARCH
	_, _, err = pull(foreign)
	wantError(t, err, ErrPlatform, "linux/s390x")
}

func TestBadLayerIsNotPublished(t *testing.T) {
	good := imageOf(t, members{file("f", noise(1<<20))})
	raw, zipped := good.blobs[0], gzipped(t, good.blobs[0])
	flipped := func(b []byte) []byte {
		b = bytes.Clone(b)
		b[len(b)/2] ^= 1
		return b
	}
	for name, c := range map[string]struct {
		listed, sent []byte
		kind         error
		words        string
	}{
		"changed plain":  {raw, flipped(raw), ErrCorrupt, "its sha256 is"},
		"changed gzip":   {zipped, flipped(zipped), ErrCorrupt, "its sha256 is"},
		"short":          {zipped, zipped[:999], ErrCorrupt, "only 999 of"},
		"long":           {raw, append(bytes.Clone(raw), 0), ErrCorrupt, "more than"},
		"wrong diff ID":  {flipped(raw), flipped(raw), ErrCorrupt, "its unpacked content has digest"},
		"pushed cut off": {zipped[:999], zipped[:999], ErrCorrupt, "unexpected EOF"},
		"no archive":     {raw[512:], raw[512:], ErrCorrupt, "tar archive"},
		"wide window":    {[]byte("\x28\xb5\x2f\xfd\x00\xa0\x01\x00\x00"), []byte("\x28\xb5\x2f\xfd\x00\xa0\x01\x00\x00"), nil, "limit of 128 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			reg, s := newRegistry(t), newStore(t)
			ref := reg.push(t, "v1", testImage{good.config, [][]byte{c.listed}})
			reg.serve(c.listed, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(c.sent) })
			_, err := s.Pull(t.Context(), ref, PullOptions{})
			wantError(t, err, c.kind, ref, hashOf(c.listed).String(), c.words)
			wantEmpty(t, s, layersDir, joinsDir, refsDir, workDir, partsDir)
		})
	}
}

func TestBadImageIsRefused(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	uneven, huge := imageOf(t, members{}), imageOf(t, members{})
	uneven.config.RootFS.DiffIDs = nil
	huge.config.Author = strings.Repeat("x", oci.MaxDocument)
	for words, img := range map[string]testImage{
		"no layers":        imageOf(t),
		"the limit is 128": imageOf(t, make([]members, maxLayers+1)...),
		"configuration 0":  uneven,
		"limit of 4 MiB":   huge,
	} {
		_, err := s.Pull(t.Context(), reg.push(t, "v1", img), PullOptions{})
		wantError(t, err, nil, words)
	}
	_, err := s.Pull(t.Context(), reg.host+"/node:absent", PullOptions{})
	wantError(t, err, ErrNotFound, "node:absent")
	_, err = s.Pull(t.Context(), reg.URL+"/node:v1", PullOptions{})
	wantError(t, err, nil, "not an image reference")

	manifest, _ := uneven.parts(t)
	reg.serve(manifest, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	_, err = s.Pull(t.Context(), reg.host+"/node@"+hashOf(manifest).String(), PullOptions{})
	wantError(t, err, ErrCorrupt, "its sha256 is")
}

func TestOffline(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	var img Image
	for _, version := range []string{"old", "new"} {
		var err error
		img, err = s.Pull(t.Context(), reg.push(t, "v1", imageOf(t, members{file("f", version)})), PullOptions{})
		must(t, err)
	}
	reg.Close()
	byTag, err := s.Lookup(img.Ref)
	must(t, err)
	wantFile(t, mountImage(t, s, byTag), "f", "new")
	byDigest, err := s.Pull(t.Context(), img.Ref+"@"+strings.ToUpper(img.Digest)+"\r\n", PullOptions{})
	must(t, err)
	wantFile(t, mountImage(t, s, byDigest), "f", "new")
}

func TestDeletedLayerIsNoticedAndFetchedAgain(t *testing.T) {
	s := newStore(t)
	ref := newRegistry(t).push(t, "v1", imageOf(t, members{file("f", "f")}))
	img, err := s.Pull(t.Context(), ref, PullOptions{})
	must(t, err)
	dirs, err := s.Dirs(img)
	must(t, err)
	must(t, os.RemoveAll(dirs[1]))
	_, err = s.Dirs(img)
	wantError(t, err, os.ErrNotExist, ref, "pulled again")
	_, err = s.Lookup(ref)
	wantError(t, err, ErrNotFound)
	_, err = s.Pull(t.Context(), ref, PullOptions{})
	must(t, err)
	wantFile(t, mountImage(t, s, img), "f", "f")
}

func TestFullDisk(t *testing.T) {
	body := noise(2 << 20)
	for name, size := range map[string]string{"while unpacking": "1m", "while joining": "3m"} {
		t.Run(name, func(t *testing.T) {
			disk := scratch(t, size)
			s := openStore(t, disk)
			ref := newRegistry(t).push(t, "v1", imageOf(t, members{file("f", body)}, members{hardlink("g", "f")}))
			_, err := s.Pull(t.Context(), ref, PullOptions{})
			wantError(t, err, syscall.ENOSPC, ref, "free some space")
			wantEmpty(t, s, joinsDir, refsDir, workDir, partsDir)

			must(t, unix.Mount("", disk, "", unix.MS_REMOUNT, "size=8m"))
			img, err := s.Pull(t.Context(), ref, PullOptions{})
			must(t, err)
			wantFile(t, mountImage(t, s, img), "g", body)
		})
	}
}

func pullAsChild(ref string) int {
	s, err := Open(os.Getenv("IMAGE_TEST_STORE"))
	if err == nil {
		_, err = s.Pull(context.Background(), ref, PullOptions{})
	}
	if err != nil {
		log.Print(err)
		return 1
	}
	return 0
}

func startPull(t *testing.T, dir, ref string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe")
	cmd.Env = append(os.Environ(), "IMAGE_TEST_PULL="+ref, "IMAGE_TEST_STORE="+dir)
	cmd.Stderr = os.Stderr
	must(t, cmd.Start())
	return cmd
}

func TestProcessesShareTheWork(t *testing.T) {
	reg, dir := newRegistry(t), filepath.Join(scratch(t, "64m"), "store")
	img := imageOf(t, members{file("a", noise(4<<20))}, members{file("b", noise(2<<20))}, members{hardlink("c", "a")})
	ref := reg.push(t, "v1", img)
	var resolved sync.WaitGroup
	resolved.Add(3)
	_, blobs := img.parts(t)
	reg.serve(blobs[0], func(w http.ResponseWriter, _ *http.Request) {
		resolved.Done()
		resolved.Wait()
		_, _ = w.Write(blobs[0])
	})
	for _, cmd := range []*exec.Cmd{startPull(t, dir, ref), startPull(t, dir, ref), startPull(t, dir, ref)} {
		must(t, cmd.Wait())
	}
	for i, b := range img.blobs {
		if n := reg.downloads(b); n != 1 {
			t.Errorf("layer %d was fetched %d times", i+1, n)
		}
	}
}

func TestKilledPull(t *testing.T) {
	reg, s, body := newRegistry(t), newStore(t), noise(1<<20)
	img := imageOf(t, members{file("first", "1"), file("second", body)})
	ref, other := reg.push(t, "v1", img), reg.push(t, "other", imageOf(t, members{}))
	reg.serve(img.blobs[0], func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(img.blobs[0][:500_000])
		<-r.Context().Done()
	})
	child := startPull(t, s.dir, ref)
	partial := s.path(workDir, hashOf(img.blobs[0]).Hex, "fs", "second")
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		if _, err := os.Stat(partial); err == nil {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the layer is not unpacked as it arrives: %v", err)
		}
	}
	_, err := s.Pull(t.Context(), other, PullOptions{})
	must(t, err)
	if _, err := os.Stat(partial); err != nil {
		t.Errorf("the work of a live pull was swept: %v", err)
	}

	must(t, child.Process.Kill())
	wantError(t, child.Wait(), nil, "killed")
	_, err = s.Lookup(ref)
	wantError(t, err, ErrNotFound)
	_, err = s.Pull(t.Context(), other, PullOptions{})
	must(t, err)
	wantEmpty(t, s, workDir)

	reg.inject(nil)
	pulled, err := s.Pull(t.Context(), ref, PullOptions{})
	must(t, err)
	wantFile(t, mountImage(t, s, pulled), "second", body)
}
