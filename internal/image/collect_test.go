package image

import (
	"archive/tar"
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// pullVersion pulls an image of one shared layer and one of its own, which leans on the other.
func pullVersion(t *testing.T, s *Store, reg *testRegistry, tag string, o PullOptions) Image {
	t.Helper()
	own := members{file("version", tag), file("bulk", noise(1<<20)), hardlink("alias", "base")}
	img, err := s.Pull(t.Context(), reg.push(t, tag, imageOf(t, members{file("base", "base")}, own)), o)
	must(t, err)
	return img
}

func collect(t *testing.T, s *Store, keep ...Image) int64 {
	t.Helper()
	freed, err := s.Collect(t.Context(), keep)
	must(t, err)
	return freed
}

func wantStored(t *testing.T, s *Store, img Image, want bool) {
	t.Helper()
	if _, err := s.Lookup(img.Ref); (err == nil) != want {
		t.Errorf("looking up %s gives %v; it should be there: %t", img.Ref, err, want)
	}
}

func backdate(t *testing.T, path string, by time.Duration) {
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-by)))
}

func TestCollectKeepsWhatSlotsNeed(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	old, idle, base := pullVersion(t, s, reg, "v1", PullOptions{}), pullVersion(t, s, reg, "v2", PullOptions{}), pullVersion(t, s, reg, "v3", PullOptions{})
	kubelet, err := s.MakeLayer(t.Context(), "kubelet", func(w *tar.Writer) error { return w.WriteHeader(&tar.Header{Name: "kubelet"}) })
	must(t, err)
	running, err := s.Extend(t.Context(), base, kubelet)
	must(t, err)
	must(t, os.WriteFile(s.path(refsDir, sum("damaged")), []byte("{"), 0o600))
	reg.Close()

	_, err = s.Collect(t.Context(), []Image{running, {Ref: "empty"}})
	wantError(t, err, nil, "image empty", "no layers")
	wantStored(t, s, old, true)

	if freed := collect(t, s, idle, running); freed < 1<<20 || freed > 1<<20+64<<10 {
		t.Errorf("it freed %d bytes, want one layer of 1 MiB", freed)
	}
	if freed := collect(t, s, idle, running); freed != 0 {
		t.Errorf("a second time it freed %d bytes", freed)
	}
	wantStored(t, s, old, false)
	wantFile(t, mountImage(t, s, idle), "alias", "base")
	wantFile(t, mountImage(t, s, running), "kubelet", "")
	_, err = s.Pull(t.Context(), base.Ref+"@"+base.Digest, PullOptions{})
	must(t, err)

	collect(t, s)
	wantEmpty(t, s, layersDir, joinsDir, refsDir, workDir)
}

func TestCollectSparesWhatWasFetchedAhead(t *testing.T) {
	reg, s, ahead := newRegistry(t), newStore(t), PullOptions{Ahead: true}
	waiting, stale, used := pullVersion(t, s, reg, "waiting", ahead), pullVersion(t, s, reg, "stale", ahead), pullVersion(t, s, reg, "used", ahead)
	backdate(t, s.aheadPath(waiting), grace-time.Hour)
	backdate(t, s.aheadPath(stale), grace+time.Hour)
	backdate(t, s.aheadPath(pullVersion(t, s, reg, "renewed", ahead)), grace+time.Hour)
	renewed := pullVersion(t, s, reg, "renewed", ahead)
	oldPart, newPart := s.path(partsDir, sum("old")), s.path(partsDir, sum("new"))
	for _, path := range []string{oldPart, oldPart + ".mark", newPart} {
		must(t, os.WriteFile(path, []byte("part"), 0o600))
	}
	backdate(t, oldPart, grace+time.Hour)
	backdate(t, oldPart+".mark", grace+time.Hour)

	collect(t, s, used)
	wantStored(t, s, used, true)
	collect(t, s)
	wantStored(t, s, waiting, true)
	wantStored(t, s, renewed, true)
	wantStored(t, s, stale, false)
	wantStored(t, s, used, false)
	if parts, _ := filepath.Glob(s.path(partsDir, "*")); len(parts) != 1 || parts[0] != newPart {
		t.Errorf("the parts are %v, want only the new one", parts)
	}
}

func TestCollectSparesWhatIsMounted(t *testing.T) {
	// With a comma in the path, the mount's options do not name the layers.
	reg, s, target := newRegistry(t), openStore(t, filepath.Join(scratch(t, "16m"), "a,b")), scratch(t, "1m")
	img := pullVersion(t, s, reg, "v1", PullOptions{})
	must(t, s.Mount(t.Context(), img, target))
	collect(t, s)
	wantFile(t, target, "version", "v1")

	elsewhere := exec.Command("sleep", "60")
	elsewhere.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	must(t, elsewhere.Start())
	must(t, unix.Unmount(target, 0))
	collect(t, s)
	wantStored(t, s, img, true)

	must(t, elsewhere.Process.Kill())
	_ = elsewhere.Wait()
	collect(t, s)
	wantEmpty(t, s, layersDir)
}

func TestCollectGivesWayToAPull(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	pullVersion(t, s, reg, "v1", PullOptions{})
	next := imageOf(t, members{file("base", "base")}, members{file("f", "f")})
	ref := reg.push(t, "v2", next)
	asked, collected := make(chan struct{}), make(chan struct{})
	reg.serve(next.blobs[1], func(w http.ResponseWriter, r *http.Request) {
		close(asked)
		<-collected
		reg.handler.ServeHTTP(w, r)
	})
	pull := startPull(t, s.dir, ref)
	<-asked
	_, err := s.Collect(t.Context(), nil)
	close(collected)
	wantError(t, err, ErrBusy)
	must(t, pull.Wait())
	wantStored(t, s, Image{Ref: ref}, true)
}

func TestInterruptedCollect(t *testing.T) {
	reg, s := newRegistry(t), newStore(t)
	pullVersion(t, s, reg, "v1", PullOptions{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Collect(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	halves, _ := filepath.Glob(s.path(workDir, "*/fs/version"))
	if len(halves) != 1 {
		t.Fatalf("the withdrawn layers hold %v", halves)
	}
	must(t, os.Remove(halves[0]))
	wantFile(t, mountImage(t, s, pullVersion(t, s, reg, "v1", PullOptions{})), "version", "v1")
	wantEmpty(t, s, workDir)
}
