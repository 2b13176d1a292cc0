package ledger

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/berth-project/berth/internal/hostpath"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKeepsHowThingsWereBeforeTheFirstChange(t *testing.T) {
	host, l := t.TempDir(), Open(hostpath.State(t.TempDir()))
	owners, link, made := filepath.Join(host, "owners"), filepath.Join(host, "link"), filepath.Join(host, "a/b/made")
	must(t, os.WriteFile(owners, []byte("the owner's"), 0o600))
	must(t, os.Symlink("old", link))
	for _, text := range []string{"first", "second"} {
		must(t, l.WriteFile(owners, []byte(text), 0o644))
		must(t, l.Symlink(text, link))
		must(t, l.WriteFile(made, []byte(text), 0o644))
	}

	got, err := l.Entries()
	must(t, err)
	want := []Entry{
		{Kind: KindFile, Name: owners, WasFile: &File{Data: []byte("the owner's"), Mode: 0o600}},
		{Kind: KindFile, Name: link, WasValue: "old"},
		{Kind: KindFolder, Name: filepath.Join(host, "a")},
		{Kind: KindFolder, Name: filepath.Join(host, "a/b")},
		{Kind: KindFile, Name: made},
	}
	if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(Entry{}, "Made")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestNoChangeWithoutItsRecord(t *testing.T) {
	state, path := hostpath.State(t.TempDir()), filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(state.Ledger(), []byte(`{"format": 2, "data": {}}`), 0o600))
	if err := Open(state).WriteFile(path, nil, 0o644); err == nil {
		t.Error("a ledger of a later format was written to")
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("the file was made")
	}
}

func TestWritersLoseNothing(t *testing.T) {
	state := hostpath.State(t.TempDir())
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			if err := Open(state).Record(Entry{Kind: KindLink, Name: fmt.Sprint(i)}); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if got, err := Open(state).Entries(); len(got) != 20 {
		t.Errorf("%d entries, %v", len(got), err)
	}
}
