package bootimage

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/berth-project/berth/internal/image/oci"
)

// A cache of room holds three streams of unit.
const unit, room = 100 << 10, 350 << 10

func TestTagIsAskedAndDigestIsNot(t *testing.T) {
	reg, c := newRegistry(t), open(t, t.TempDir(), room)
	first, second := stream(1, unit), stream(2, unit)
	tag := reg.pushDisk(t, "v1", first)
	pinned := wantDisk(t, c, tag, first).Ref
	wantDisk(t, c, tag, first)
	reg.pushDisk(t, "v1", second)
	wantDisk(t, c, tag, second)
	if n := reg.downloads(diskLayer(first)); n != 1 {
		t.Errorf("the image was downloaded %d times", n)
	}

	reg.Close()
	must(t, c.Close())
	if d := wantDisk(t, open(t, c.dir, room), pinned, first); d.SHA256 != oci.Digest(first).Hex || d.Ref != pinned {
		t.Errorf("after a restart, the disk is %+v", d)
	}
}

func TestEviction(t *testing.T) {
	reg, c := newRegistry(t), open(t, t.TempDir(), room)
	use := func(n byte) *Disk {
		t.Helper()
		return wantDisk(t, c, reg.pushDisk(t, "v1", stream(n, unit)), stream(n, unit))
	}
	wantDownloads := func(want ...int) {
		t.Helper()
		for n, times := range want {
			if got := reg.downloads(diskLayer(stream(byte(n), unit))); got != times {
				t.Fatalf("image %d was downloaded %d times, want %d", n, got, times)
			}
		}
	}
	oldest := use(0)
	for _, n := range []byte{1, 2, 1, 3, 1} {
		use(n).Release()
	}
	wantFile(t, oldest.Path, stream(0, unit))
	wantDownloads(1, 1, 1, 1)
	wantEntries(t, c, 3)

	// One holder's second release does not free what another holds.
	again := use(0)
	again.Release()
	again.Release()
	_, err := c.Disk(t.Context(), anonymous, reg.pushDisk(t, "large", stream(9, 3*unit)), "amd64")
	wantError(t, err, ErrFull, "running operations hold 0.1 MiB")
	wantEntries(t, c, 3)

	// The order of use outlasts a restart, here with a lower limit.
	oldest.Release()
	must(t, c.Close())
	c = open(t, c.dir, room-unit)
	wantEntries(t, c, 2)
	for _, n := range []byte{0, 1, 3} {
		use(n).Release()
	}
	wantDownloads(1, 1, 1, 2)
}

func TestTooLargeIsNotDownloaded(t *testing.T) {
	reg, c := newRegistry(t), open(t, t.TempDir(), room)
	wantDisk(t, c, reg.pushDisk(t, "small", stream(1, unit)), stream(1, unit)).Release()

	large := stream(2, room)
	_, err := c.Disk(t.Context(), anonymous, reg.pushDisk(t, "large", large), "amd64")
	if wantError(t, err, ErrFull, "raise --cache-size"); reg.downloads(diskLayer(large)) > 0 {
		t.Error("it was downloaded")
	}

	// This layer is small, and only the file's header tells. The registry never sends its second half.
	layer := gzipped(diskLayer(append(stream(3, 2*unit), make([]byte, room)...)))
	ref := reg.push(t, "deceptive", image(t, "amd64", layer))
	reg.stall(layer)
	_, err = c.Disk(t.Context(), anonymous, ref, "amd64")
	wantError(t, err, ErrFull, "takes at least 0.5 MiB")
	wantEntries(t, c, 1)
}

func TestCallersShareOneDownload(t *testing.T) {
	reg, c, want := newRegistry(t), open(t, t.TempDir(), room), stream(1, 2*unit)
	ref, other := reg.pushDisk(t, "v1", want), reg.pushDisk(t, "v2", stream(2, 2*unit))
	halfway, resume := reg.stall(diskLayer(want))
	var all sync.WaitGroup
	starter, giveUp := context.WithCancel(t.Context())
	all.Go(func() {
		if _, err := c.Disk(starter, anonymous, ref, "amd64"); err == nil {
			t.Error("a cancelled call succeeded")
		}
		close(resume)
	})
	<-halfway
	const callers = 20
	for range callers {
		all.Go(func() {
			if _, err := c.Disk(t.Context(), anonymous, ref, "amd64"); err != nil {
				t.Error(err)
			}
		})
	}
	until(t, c, func() bool {
		for _, e := range c.entries {
			return e.holds == callers+1 && e.size > 0
		}
		return false
	})
	_, err := c.Disk(t.Context(), anonymous, other, "amd64")
	wantError(t, err, ErrFull, "running operations hold")

	giveUp()
	all.Wait()
	wantDisk(t, c, ref, want)
	if n := reg.downloads(diskLayer(want)); n != 1 {
		t.Errorf("the image was downloaded %d times", n)
	}
}

func TestInterruptedDownload(t *testing.T) {
	reg, c, want := newRegistry(t), open(t, t.TempDir(), room), stream(1, 3*unit)
	ref := reg.pushDisk(t, "v1", want)
	reg.stall(diskLayer(want))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := c.Disk(ctx, anonymous, ref, "amd64")
		ended <- err
	}()
	until(t, c, func() bool {
		sizes, _ := measure(c.dir)
		return total(sizes) > unit
	})
	// The copy is what a kill would leave.
	killed := t.TempDir()
	must(t, os.CopyFS(killed, os.DirFS(c.dir)))
	cancel()
	wantError(t, <-ended, context.Canceled, ref)

	foreign := filepath.Join(killed, "notes")
	must(t, os.WriteFile(foreign, []byte("mine"), 0o600))
	reg.setGate(nil)
	for _, c := range []*Cache{c, open(t, killed, room)} {
		wantEntries(t, c, 0)
		wantDisk(t, c, ref, want)
	}
	wantFile(t, foreign, []byte("mine"))
}

func TestDamage(t *testing.T) {
	reg, c, want := newRegistry(t), open(t, t.TempDir(), room), stream(1, unit)
	ref := reg.pushDisk(t, "v1", want)
	damaged, sharer := wantDisk(t, c, ref, want), wantDisk(t, c, ref, want)
	garbage := make([]byte, len(want))
	must(t, os.WriteFile(damaged.Path, garbage, 0o600))
	must(t, damaged.Discard())
	damaged.Release()

	// Even a kill does not bring it back.
	killed := t.TempDir()
	must(t, os.CopyFS(killed, os.DirFS(c.dir)))
	wantEntries(t, open(t, killed, room), 0)

	fresh := wantDisk(t, c, ref, want)
	wantFile(t, sharer.Path, garbage)
	must(t, sharer.Discard())
	sharer.Release()
	wantEntries(t, c, 1)
	wantDisk(t, c, ref, want).Release()
	fresh.Release()
	if n := reg.downloads(diskLayer(want)); n != 2 {
		t.Errorf("the image was downloaded %d times, want once more for both reports", n)
	}

	for _, harm := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 9) }} {
		must(t, harm(fresh.Path))
		fresh = wantDisk(t, c, ref, want)
		fresh.Release()
		wantEntries(t, c, 1)
	}
}
