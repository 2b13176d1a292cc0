package erase

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/isolated"
)

func TestMain(m *testing.M) { isolated.Main(m) }

func wantTree(t *testing.T, want string) {
	t.Helper()
	got := slices.Sorted(strings.FieldsSeq(isolated.Shell(t, `find . -mindepth 1 -printf '%P\n'`)))
	if !slices.Equal(got, slices.Sorted(strings.FieldsSeq(want))) {
		t.Errorf("what is left is %v, want %s", got, want)
	}
}

func wantSpared(t *testing.T, spared []string, err error, starts ...string) {
	t.Helper()
	slices.Sort(spared)
	if err != nil || !slices.EqualFunc(spared, starts, strings.HasPrefix) {
		t.Errorf("spared %q, %v; want %q", spared, err, starts)
	}
}

func TestStopsAtMountsAndLinks(t *testing.T) {
	isolated.Folder(t)
	isolated.Shell(t, `mkdir -p owner state/data/a/bound state/data/volume state/data/empty state/data/plain/deep
		echo x > owner/file; touch state/data/plain/deep/file state/data/single state/other; mkfifo state/data/pipe
		mount --bind owner state/data/a/bound; mount --bind owner/file state/data/single
		mount -t tmpfs x state/data/volume; touch state/data/volume/file; mount -t tmpfs x state/data/empty
		ln -s ../../owner state/data/link; ln -s "$PWD/owner" state/store`)
	for range 2 {
		spared, err := Below(t.Context(), "state", "data", "store", "missing")
		wantSpared(t, spared, err, "state/data/a/bound is a mount", "state/data/empty is a mount", "state/data/single is a mount", "state/data/volume is a mount")
		wantTree(t, `owner owner/file state state/other state/data state/data/a state/data/a/bound state/data/a/bound/file
			state/data/empty state/data/single state/data/volume state/data/volume/file`)
	}
}

func TestStopsAtMountsAndLinksOnTheWay(t *testing.T) {
	isolated.Folder(t)
	isolated.Shell(t, `mkdir -p owner/pki state/bound state/plain/pki; touch owner/pki/key state/plain/pki/key state/plain/kept
		mount --bind owner state/bound; ln -s ../owner state/link`)
	spared, err := Below(t.Context(), "state", "bound/pki", "link/pki", "plain/pki")
	wantSpared(t, spared, err, "state/bound is a mount", "state/link is no folder")
	wantTree(t, "owner owner/pki owner/pki/key state state/bound state/bound/pki state/bound/pki/key state/link state/plain state/plain/kept")
}

// A FUSE mount whose server never answers hangs whoever looks into it.
func TestDoesNotTouchADeadMount(t *testing.T) {
	isolated.Folder(t)
	isolated.Shell(t, "mkdir -p data/dead; touch data/file; mknod fuse c 10 229")
	server, err := os.OpenFile("fuse", os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	if err := unix.Mount("dead", "data/dead", "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", server.Fd())); err != nil {
		t.Fatal(err)
	}
	spared, err := Below(t.Context(), ".", "data/dead/below", "data")
	wantSpared(t, spared, err, "data/dead is a mount", "data/dead is a mount")
	isolated.Shell(t, "! test -e data/file")
}

func TestTreeDeeperThanAPath(t *testing.T) {
	isolated.Folder(t)
	isolated.Shell(t, "mkdir -p data"+strings.Repeat("/0123456789", 500))
	spared, err := Below(t.Context(), ".", "data")
	wantSpared(t, spared, err)
	wantTree(t, "")
}

func TestRefusesNamesThatAreNotBelow(t *testing.T) {
	isolated.Folder(t)
	isolated.Shell(t, "mkdir state; touch owner state/file")
	for _, name := range []string{"", ".", "..", "../owner", "a/../../owner"} {
		if _, err := Below(t.Context(), "state", name); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
	wantTree(t, "owner state state/file")
}

func TestPathsTakesDraftsAlong(t *testing.T) {
	isolated.Folder(t)
	isolated.Shell(t, "touch unit .unit123456 .unit.swp .unit unit2")
	spared, err := Paths(t.Context(), "unit", "no/such/folder")
	wantSpared(t, spared, err)
	wantTree(t, ".unit.swp .unit unit2")
}
