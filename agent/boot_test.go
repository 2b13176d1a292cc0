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
	mount := func(name string) ([]nspawn.Bind, error) {
		return hostBinds(hostpath.State(filepath.Join(dir, "state")), []node.HostMount{{Host: filepath.Join(dir, name), Machine: "/data"}})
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
}
