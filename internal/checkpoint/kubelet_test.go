package checkpoint

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/isolated"
)

func TestMain(m *testing.M) { isolated.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// places makes the working folder a new one, and returns a root and a checkpoint's folder in it.
func places(t *testing.T) (root, dir string) {
	isolated.Folder(t)
	here, err := os.Getwd()
	must(t, err)
	return filepath.Join(here, "root"), filepath.Join(here, "saved")
}

// wantFiles compares all files below a folder with a list of PATH=CONTENT.
func wantFiles(t *testing.T, dir, want string) {
	t.Helper()
	got := strings.Fields(isolated.Shell(t, "cd "+dir+` && LC_ALL=C grep -r '' | tr : = | LC_ALL=C sort`))
	if strings.Join(got, " ") != strings.Join(strings.Fields(want), " ") {
		t.Errorf("%s holds %v, want %s", dir, got, want)
	}
}

func TestKubelet(t *testing.T) {
	root, dir := places(t)
	const kubelet = "root/var/lib/kubelet"
	isolated.Shell(t, `mkdir -p `+kubelet+`; cd `+kubelet+`; mkdir device-plugins pki pods
		echo old | tee cpu_manager_state dra_manager_state device-plugins/kubelet_internal_checkpoint config.json pki/key pods/my_state
		chmod 640 cpu_manager_state`)
	must(t, RestoreKubelet(root, dir))
	for range 2 {
		must(t, SaveKubelet(root, dir))
	}
	must(t, ClearKubelet(root))
	wantFiles(t, kubelet, "config.json=old device-plugins/kubelet_internal_checkpoint=old dra_manager_state=old pki/key=old pods/my_state=old")

	isolated.Shell(t, `cd `+kubelet+`; rm -r device-plugins
		echo new | tee cpu_manager_state dra_manager_state future_manager_state config.json pki/key pods/my_state .cpu_manager_state123`)
	for range 2 {
		must(t, RestoreKubelet(root, dir))
		wantFiles(t, kubelet, `config.json=new cpu_manager_state=old device-plugins/kubelet_internal_checkpoint=old
			dra_manager_state=old pki/key=new pods/my_state=new`)
	}
	if mode := isolated.Shell(t, "stat -c %a "+kubelet+"/cpu_manager_state"); strings.TrimSpace(mode) != "640" {
		t.Errorf("the mode is %s", mode)
	}
	if err := RestoreRuntime(root, dir); err == nil || !strings.Contains(err.Error(), "none were saved") {
		t.Errorf("restoring what was not saved gives %v", err)
	}
}

func TestLinksAndMounts(t *testing.T) {
	for name, c := range map[string]struct{ setup, want string }{
		"a link within the root": {`mv other root/data; ln -s /data root/var/lib/kubelet`, ""},
		"a disk of its own":      {`mkdir root/var/lib/kubelet; mount --bind other root/var/lib/kubelet`, ""},
		"a link out of the root": {`ln -s "$PWD/other" root/var/lib/kubelet`, "other/cpu_manager_state=x"},
		"a link across a mount": {`mkdir root/data; mount --bind other root/data; ln -s /data root/var/lib/kubelet`,
			"other/cpu_manager_state=x root/data/cpu_manager_state=x"},
		"a mounted file": {`mkdir root/var/lib/kubelet; cd root/var/lib/kubelet; touch cpu_manager_state
			mount --bind ../../../../other/cpu_manager_state cpu_manager_state`, "other/cpu_manager_state=x root/var/lib/kubelet/cpu_manager_state=x"},
	} {
		t.Run(name, func(t *testing.T) {
			root, dir := places(t)
			isolated.Shell(t, "mkdir -p root/var/lib other; echo x >other/cpu_manager_state; "+c.setup)
			must(t, Save(root, dir))
			must(t, ClearKubelet(root))
			must(t, os.RemoveAll(dir))
			wantFiles(t, ".", c.want)
		})
	}
}

func TestRestoreWritesThroughNoLink(t *testing.T) {
	root, dir := places(t)
	isolated.Shell(t, `mkdir -p other root/var/lib/kubelet/device-plugins; echo mine >other/kubelet_internal_checkpoint
		echo old >root/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint`)
	must(t, Save(root, dir))
	isolated.Shell(t, `rm -r root/var/lib/kubelet/device-plugins; ln -s "$PWD/other" root/var/lib/kubelet/device-plugins`)
	must(t, RestoreKubelet(root, dir))
	wantFiles(t, "other", "kubelet_internal_checkpoint=mine")
}
