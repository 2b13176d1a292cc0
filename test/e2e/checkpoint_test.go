package e2e_test

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
)

// The new version pulls one image, collects another, and leaves records that the old one cannot read.
func TestCheckpoint(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	c, root := h.Cluster, hostpath.DefaultState.Root()
	records := uploadRecords(t, h)
	ctr := func(args ...string) string {
		return h.MustRun(append([]string{lab.BerthPath, "shell", "ctr", "--namespace", "k8s.io"}, args...)...)
	}
	run := func(image lab.Image, policy corev1.PullPolicy) {
		t.Helper()
		_, tag, _ := strings.Cut(filepath.Base(image.Ref), ":")
		pod := c.NewPod(h.Name(), "grep", tag, "/tag")
		pod.Spec.RestartPolicy, pod.Spec.HostNetwork = corev1.RestartPolicyNever, true
		pod.Spec.Containers[0].Image, pod.Spec.Containers[0].ImagePullPolicy = image.Ref, policy
		if err := c.Client.Create(t.Context(), pod); err != nil {
			t.Fatal(err)
		}
		lab.Await(t, "a pod of "+image.Ref+" to succeed", func() error {
			if status := c.Kubectl(t, "get", "pod", pod.Name, "-o", "jsonpath={.status}"); !strings.Contains(status, `"phase":"Succeeded"`) {
				return errors.New(status)
			}
			return nil
		})
	}
	kept, collected, later := c.PushBusybox(t, "kept"), c.PushBusybox(t, "collected"), c.PushBusybox(t, "later")
	h.Join()
	h.AwaitReady()
	h.MustRun("systemctl", "stop", hostpath.AgentUnit)
	ctr("images", "pull", "--plain-http", kept.Ref)
	ctr("images", "pull", "--plain-http", collected.Ref)
	records("sandbox", "save")

	var names []string
	for line := range strings.Lines(ctr("images", "list")) {
		if strings.Contains(line, collected.Digest) {
			names = append(names, strings.Fields(line)[0])
		}
	}
	ctr("images", "pull", "--plain-http", later.Ref)
	layers := ctr("snapshots", "list")
	ctr(append([]string{"images", "delete", "--sync"}, names...)...)
	if left := ctr("snapshots", "list"); strings.Count(left, "Committed") >= strings.Count(layers, "Committed") {
		t.Fatalf("no layer was collected:\n%s", left)
	}
	h.MustRun("systemctl", "stop", hostpath.MachineUnit)
	for _, file := range []string{"containerd/io.containerd.metadata.v1.bolt/meta.db", "kubelet/cpu_manager_state"} {
		h.WriteFile(root+"/var/lib/"+file, strings.Repeat("a later format\n", 1000), 0o600)
	}
	records("restore", "restore")
	h.MustRun("systemctl", "start", hostpath.MachineUnit)

	run(kept, corev1.PullNever)
	run(collected, corev1.PullNever)
	run(later, corev1.PullAlways)
	records("sandbox")
	lab.Await(t, "containerd to delete the snapshots that were set aside", func() error {
		if left := h.MustRun("find", root+"/var/lib/containerd", "-maxdepth", "3", "-name", "rm-*"); left != "" {
			return fmt.Errorf("there are still %s", left)
		}
		return nil
	})
}

func uploadRecords(t *testing.T, h *lab.TestHost) func(steps ...string) {
	t.Helper()
	const path = "/usr/local/bin/records"
	program := filepath.Join(t.TempDir(), "records")
	if out, err := exec.Command("env", "CGO_ENABLED=0", "go", "build", "-buildvcs=false", "-ldflags=-s", "-o", program, "./records").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	h.Upload(program, path)
	h.MustRun("chmod", "+x", path)
	return func(steps ...string) {
		t.Helper()
		t.Log(wantSuccess(t, h.Run(append([]string{path}, steps...)...)).Stderr)
	}
}
