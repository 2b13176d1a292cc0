package nspawn

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(root, path, text string) error {
	path = filepath.Join(root, path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), 0o755)
}

// boot assembles a root from a new slot of an image whose files all hold the version, and lets use work in it.
func boot(t *testing.T, root, version string, use func() error) {
	t.Helper()
	layer := t.TempDir()
	for _, path := range []string{"usr/bin/kubelet", "etc/os-release", "etc/machine-id", "opt/cni/bin/bridge", "opt/cni/bin/ptp"} {
		must(t, put(layer, path, version))
	}
	must(t, os.Symlink("usr/bin", filepath.Join(layer, "bin")))
	slot := Slot{Dir: filepath.Join(t.TempDir(), "slot"), Layers: []string{layer}}
	must(t, slot.Fill([]File{{Path: "/etc/hostname", Data: []byte(version)}}))
	must(t, inOwnMounts(func() error {
		if err := slot.mount(slot.upper(), slot.work()); err != nil {
			return err
		}
		if err := assembleRoot(slot.mountPoint(), root); err != nil {
			return err
		}
		return use()
	}))
}

func TestWhatOutlivesASlot(t *testing.T) {
	root := filepath.Join(t.TempDir(), "data", "root")
	read := func(path string) string {
		text, _ := os.ReadFile(filepath.Join(root, path))
		return string(text)
	}
	const pod = "a pod's"
	var id string
	boot(t, root, "old", func() error {
		id = read("etc/machine-id")
		for _, path := range []string{"data/db", "var/lib/kubelet/x", "etc/cni/net.d/x", "etc/iscsi/x", "opt/cni/bin/ptp", "etc/x", "usr/x"} {
			if err := put(root, path, pod); err != nil {
				return err
			}
		}
		return nil
	})
	if len(id) != 33 {
		t.Errorf("the machine ID is %q", id)
	}
	if read("usr/bin/kubelet") != "" {
		t.Error("the slot is still mounted")
	}
	boot(t, root, "newer", func() error {
		for path, want := range map[string]string{
			"data/db": pod, "var/lib/kubelet/x": pod, "etc/cni/net.d/x": pod, "etc/iscsi/x": pod, "etc/machine-id": id,
			"opt/cni/bin/ptp": pod, "opt/cni/bin/bridge": "newer", "bin/kubelet": "newer", "etc/hostname": "newer",
			"etc/x": "", "usr/x": "",
		} {
			if got := read(path); got != want {
				t.Errorf("/%s holds %q, want %q", path, got, want)
			}
		}
		return nil
	})
}

func TestCommandLine(t *testing.T) {
	b := Boot{Hostname: "rack-7", Root: "/state/root", Shared: []Bind{
		{Host: "/run/a", Machine: "/run/b"}, {Host: `/srv/a:b\`, Machine: "/mnt/a b:idmap", Writable: true},
	}}
	for name, h := range map[string]host{
		"real":      {ownsKernel: true, binds: []string{"--bind-ro=/run/udev"}},
		"container": {cgroupV1: true},
	} {
		args, env := b.command(h)
		golden.Check(t, name+".txt", strings.Join(append(env, args...), "\n")+"\n")
	}
}
