package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/nspawn"
)

func TestHostMountsAreJudgedByWhereTheyLead(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for link, target := range map[string]string{"state": "disk/berth", "to-data": "disk/data", "to-store": "disk/berth/store"} {
		if err := os.MkdirAll(target, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.Symlink(target, link); err != nil {
			t.Fatal(err)
		}
	}
	var absent []string
	mount := func(name string) ([]nspawn.Bind, error) {
		return bindsWithout(absent, hostpath.State(filepath.Join(dir, "state")), []node.HostMount{{Host: filepath.Join(dir, name), Machine: "/data"}})
	}
	want := []nspawn.Bind{{Host: filepath.Join(dir, "disk/data"), Machine: "/data", Writable: true}}
	if got, err := mount("to-data"); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for name, says := range map[string]string{"missing": "no such file or folder", "to-store": "Berth's own", "disk": "Berth's own"} {
		if _, err := mount(name); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for name, waits := range map[string]bool{"disk/data": true, "to-data": true, "disk/berth/data/root/var": true, "disk/data/below": true, "other": false} {
		absent = []string{filepath.Join(dir, name)}
		if _, err := mount("to-data"); (err != nil) != waits {
			t.Errorf("with no disk at %s: %v", name, err)
		}
	}
}
