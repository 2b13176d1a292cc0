package vm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/test/lab"
)

func TestDebRebootAndRemoval(t *testing.T) {
	c := lab.Shared(t)
	deb := lab.Package(t, "deb")
	h := lab.Host(t, lab.VM())
	h.Upload(deb, "/root/berth.deb")
	before := snapshot(h)

	h.MustRun("dpkg", "--install", "/root/berth.deb")
	c.Apply(t, fmt.Sprintf(machineWithLocalDNS, h.Name()))
	h.MustRun(slices.Concat([]string{"berth"}, h.JoinArgs(c.Token(t, "--machine", h.Name())), []string{"--no-wait"})...)
	awaitRealNode(t, h)
	works := startService(t, h)

	farewell := state.Root() + "/farewell/file"
	writer := c.NewPod(h.Name(), "sh", "-c", "trap 'sleep 1; echo bye >/out/file; exit' TERM; sleep 3600 & wait")
	writer.Spec.TerminationGracePeriodSeconds = new(int64(30))
	writer.Spec.Volumes = []corev1.Volume{{Name: "out", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/farewell"}}}}
	writer.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "out", MountPath: "/out"}}
	c.StartPod(t, writer)
	boot := h.BootID()
	plugin(t, "host-reboot", "--drain=false", h.Name())
	if got := h.ReadFile(farewell); h.BootID() == boot || got != "bye\n" {
		t.Errorf("after a reboot from %s to %s, the pod's file holds %q", boot, h.BootID(), got)
	}
	works()

	h.MustRun("dpkg", "--purge", "berth")
	if got := h.ReadFile(farewell); got != "bye\n" {
		t.Errorf("after the removal, the pod's file holds %q", got)
	}
	lab.Await(t, "the host to be as it was", func() error { return withoutData(before).Diff(withoutData(h.Snapshot())) })
}

// withoutData leaves out what a removal is meant to leave changed: the workloads' data, and dpkg's own records.
func withoutData(s lab.Snapshot) lab.Snapshot {
	return slices.DeleteFunc(slices.Clone(s), func(line string) bool {
		return slices.ContainsFunc([]string{string(state) + " ", state.Stamp() + " ", state.Data(), "/var/lib/dpkg/"}, func(path string) bool {
			return strings.HasPrefix(line, "file: "+path)
		})
	})
}
