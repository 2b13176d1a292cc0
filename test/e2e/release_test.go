package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
)

// witness notes each boot of a machine in a folder that both slots share. It holds its lock until the machine's last
// processes are killed, so a second machine would find it taken.
const witness = `mkdir -p /witness
exec 9>>/witness/lock
boot=$(cat /etc/release)
[ "$boot" = "$(cat /etc/settings)" ] || boot="$boot-with-the-settings-of-$(cat /etc/settings)"
flock -n 9 || boot="$boot-beside-another-machine"
echo "$boot" >>/witness/boots
exec sleep infinity`

// wreckRecords does to the records of containerd and the kubelet what a migration would: older ones cannot read them.
const wreckRecords = `db=/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db
yes migrated | head -c 65536 >$db.new; mv $db.new $db
echo migrated >/var/lib/kubelet/cpu_manager_state
`

// brokenKubelet is a kubelet that passes staging, and once started runs a script and crashes.
func brokenKubelet(script string) lab.File {
	return lab.File{Path: "/usr/local/bin/kubelet", Mode: 0o755, Content: strings.Replace(crashingKubelet, "\necho", "\n"+script+"echo", 1)}
}

// service is a shell script that runs from each boot of the machine.
func service(name, script string) []lab.File {
	const units = "/usr/lib/systemd/system/"
	return []lab.File{
		{Path: "/usr/local/bin/" + name, Content: "#!/bin/sh\n" + script + "\n", Mode: 0o755},
		{Path: units + name + ".service", Content: "[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=/usr/local/bin/" + name + "\n"},
		{Path: units + "containerd.service.d/" + name + ".conf", Content: "[Unit]\nWants=" + name + ".service\n"},
	}
}

// push pushes a node image with the witness and more files, whose /etc/release holds a name.
func (f *fleet) push(tag, name string, files ...lab.File) lab.Image {
	f.t.Helper()
	return f.PushNodeImage(f.t, f.name+"-"+tag, slices.Concat(service("witness", witness), files, []lab.File{{Path: "/etc/release", Content: name}})...)
}

// release pushes such an image, and returns the edit that moves to it, together with a file of the template's own.
func (f *fleet) release(name string, files ...lab.File) func(*spec) {
	f.t.Helper()
	return use(f.push(name, name, files...), name)
}

func use(image lab.Image, name string) func(*spec) {
	return func(s *spec) {
		s.Template.Agent.Image, s.Template.Agent.Files = image.Ref, []v1alpha3.File{{Path: "/etc/settings", Content: name}}
	}
}

// boots lists the releases that a host's machine has booted, in order.
func boots(h *lab.TestHost) []string {
	return strings.Fields(h.Run("cat", hostpath.DefaultState.Root()+"/witness/boots").Stdout)
}

func wantBoots(t *testing.T, h *lab.TestHost, want ...string) {
	t.Helper()
	if got := boots(h); !slices.Equal(got, want) {
		t.Fatalf("%s has booted %q, want %q", h.Name(), got, want)
	}
}

func awaitBoots(t *testing.T, h *lab.TestHost, want ...string) {
	t.Helper()
	lab.Await(t, fmt.Sprintf("%s to have booted %q", h.Name(), want), func() error {
		if got := boots(h); len(got) < len(want) {
			return fmt.Errorf("it has booted %q", got)
		}
		return nil
	})
	wantBoots(t, h, want...)
}

func inMachine(t *testing.T, h *lab.TestHost, args ...string) string {
	t.Helper()
	return wantSuccess(t, h.Berth(append([]string{"shell"}, args...)...)).Stdout
}
