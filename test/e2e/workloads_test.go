package e2e_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

func awaitText(t *testing.T, what, want string, run func() lab.Result) {
	t.Helper()
	lab.Await(t, what, func() error {
		if result := run(); !strings.Contains(result.Stdout, want) {
			return fmt.Errorf("want %q, got %s", want, result)
		}
		return nil
	})
}

func TestOrdinaryWorkloads(t *testing.T) {
	f := newFleet(t, "ordinary", 1)
	c, h := f.Cluster, f.hosts[0]
	h.MustRun("sh", "-ec", "mkdir -p /srv/disk; mount -t tmpfs none /srv/disk; mkdir /srv/disk/later; echo marker >/srv/disk/marker")
	f.join(func(s *spec) {
		s.Template.Agent.HostMounts = []v1alpha3.HostMount{{HostPath: "/srv/disk", Path: "/mnt/disk", RequireMount: true}}
	})
	if status := h.Node().Status; status.Allocatable.Cpu().Cmp(*status.Capacity.Cpu()) >= 0 ||
		status.Capacity.Memory().Value()-status.Allocatable.Memory().Value() < 400<<20 {
		t.Errorf("of %v, pods may have %v", status.Capacity, status.Allocatable)
	}
	if i := h.Machine().Status.Inventory; i == nil || i.Systemd != "252" || string(i.Kernel) != h.Node().Status.NodeInfo.KernelVersion ||
		int64(i.MemoryBytes) != h.Node().Status.Capacity.Memory().Value() || !strings.Contains(string(i.OS), "bookworm") {
		t.Errorf("the inventory is %+v", i)
	}

	f.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: FLEET}, data: {page: served, other: unseen}}")
	web := c.NewPod(h.Name(), "httpd", "-f", "-p", "80", "-h", "/www")
	lab.Mount(web, corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: f.name}}},
		corev1.VolumeMount{MountPath: "/www/index.html", SubPath: "page"})
	lab.Mount(web, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: new(resource.MustParse("1Mi"))}},
		corev1.VolumeMount{MountPath: "/memory"})
	token := corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Audience: "lab", Path: "token"}}
	lab.Mount(web, corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{token}}}, corev1.VolumeMount{MountPath: "/identity"})
	lab.HostPath(web, "/mnt", "/mnt", corev1.MountPropagationHostToContainer)
	main := &web.Spec.Containers[0]
	main.Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 8080}}
	probe := func(handler corev1.ProbeHandler) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: handler, PeriodSeconds: 1, TimeoutSeconds: 30}
	}
	main.StartupProbe = probe(corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}})
	main.ReadinessProbe = probe(corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(80)}})
	main.LivenessProbe = probe(corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"test", "!", "-e", "/tmp/ill"}}})
	main.StartupProbe.FailureThreshold = 100
	c.StartPod(t, web)

	t.Log("Volumes and ports.")
	wantText(t, "a write past the limit", c.Exec(web, "sh", "-c", "grep ' /memory tmpfs' /proc/mounts && dd if=/dev/zero of=/memory/file bs=1M count=2").Stderr, "No space left")
	review := fmt.Sprintf(`{apiVersion: authentication.k8s.io/v1, kind: TokenReview, spec: {audiences: [lab], token: %s}}`, c.Exec(web, "cat", "/identity/token").Stdout)
	wantText(t, "the token's review", c.TryKubectl(review, "create", "-f", "-", "-o", "jsonpath={.status}").Stdout, `"authenticated":true`, web.Name)
	wantText(t, "the host's port", h.MustRun("curl", "--silent", "--max-time", "30", "http://"+h.IP()+":8080"), "served")
	wantText(t, "the forwarded port", c.PortForward(t, web, 80), "served")

	t.Log("Mounts reach a running pod, from a privileged pod and from the host.")
	driver := c.StartPod(t, lab.HostPath(lab.Privileged(c.NewPod(h.Name())), "/mnt", "/mnt", corev1.MountPropagationBidirectional))
	wantSuccess(t, c.Exec(driver, "sh", "-ec", "mkdir /mnt/volume; mount -t tmpfs none /mnt/volume; echo by a pod >/mnt/volume/file"))
	h.MustRun("sh", "-ec", "mount -t tmpfs none /srv/disk/later; echo by the host >/srv/disk/later/file")
	wantText(t, "the files", c.Exec(web, "cat", "/mnt/volume/file", "/mnt/disk/later/file").String(), "by a pod", "by the host")

	t.Log("A failing probe, a debugging pod, and a user namespace, which this containerd lacks.")
	wantSuccess(t, c.Exec(web, "touch", "/tmp/ill"))
	created := c.Kubectl(t, "debug", "node/"+h.Name(), "--image", c.Busybox, "--profile=sysadmin", "--", "chroot", "/host", "/usr/local/bin/kubelet", "--version")
	isolated := c.NewPod(h.Name())
	isolated.Spec.HostUsers = new(false)
	f.must(c.Client.Create(t.Context(), isolated))
	awaitText(t, "the debugger", lab.Kubernetes, func() lab.Result {
		return c.TryKubectl("", "logs", regexp.MustCompile(`node-debugger\S+`).FindString(created))
	})
	awaitText(t, "the refusal", "does not support user namespaces", func() lab.Result { return c.TryKubectl("", "describe", "pod", isolated.Name) })
	awaitText(t, "a restart", "1", func() lab.Result {
		return c.TryKubectl("", "get", "pod", web.Name, "-o", "jsonpath={.status.containerStatuses[0].restartCount}")
	})

	t.Log("Without its disk the machine waits, whether fstab or the template says that there is one.")
	h.MustRun("sh", "-ec", `systemctl stop berth-agent berth-machine; umount --recursive /srv/disk
		echo 'none /srv/disk tmpfs nofail' >>/etc/fstab; systemctl daemon-reload; systemctl start berth-agent`)
	wantText(t, "NodeHealthy", awaitCondition(h, v1alpha3.MachineConditionNodeHealthy, metav1.ConditionFalse, "HostMountFailed").Message, "set to mount a disk at /srv/disk")
	h.MustRun("sh", "-ec", "sed -i /srv.disk/d /etc/fstab; systemctl daemon-reload")
	awaitText(t, "the other reason", "requireMount is set", func() lab.Result { return h.Berth("status") })
	h.MustRun("mount", "-t", "tmpfs", "none", "/srv/disk")
	awaitWell(t, h)
}

// fakeGPU stands in for a card, its driver's files and NVIDIA's toolkit, whose output has this form.
const fakeGPU = `
mount -t tmpfs none /sys/bus/pci/devices
mkdir /sys/bus/pci/devices/0000:3b:00.0 /opt/driver && cd /sys/bus/pci/devices/0000:3b:00.0
echo 0x030200 >class; echo 0x10de >vendor; echo 0x20b5 >device; ln -s ../drivers/nvidia driver
echo the library >/usr/lib/libcuda.so.550; ln -s /usr/lib/libcuda.so.550 /usr/lib/libcuda.so.1
printf '#!/bin/sh\ntouch /run/hooked\n' >/opt/driver/hook
cat >/usr/local/bin/nvidia-ctk <<'END'
#!/bin/sh
[ "$*" = "cdi generate --format=json" ] && [ ! -e /run/broken ] || { echo "failed to initialize NVML: Driver/library version mismatch" >&2; exit 1; }
echo '{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [{"name": "0", "containerEdits": {"env": ["GPU=0"],
  "deviceNodes": [{"path": "/dev/nvidia0", "hostPath": "/dev/zero"}]}}], "containerEdits": {
  "hooks": [{"hookName": "createRuntime", "path": "/opt/driver/hook"}],
  "mounts": [{"hostPath": "/usr/lib/libcuda.so.1", "containerPath": "/lib/libcuda.so.1", "options": ["ro", "bind"]}]}}'
END
chmod +x /usr/local/bin/nvidia-ctk /opt/driver/hook`

func TestGPUs(t *testing.T) {
	f := newFleet(t, "gpus", 1)
	h := f.hosts[0]
	h.MustRun("sh", "-ec", fakeGPU)
	f.join(func(s *spec) {
		s.Template.Agent.MinGPUs, s.UpdateStrategy.HealthTimeoutSeconds = 1, new(int32(30))
	})
	if gpus := h.Machine().Status.Inventory.GPUs; len(gpus) != 1 || gpus[0].ID != "10de:20b5" {
		t.Errorf("the inventory has %+v", gpus)
	}
	pod := f.RunPodWithDevice(t, h.Name(), "nvidia.com/gpu=0")
	wantText(t, "the pod's view", f.Exec(pod, "sh", "-c", "echo GPU $GPU; [ -c /dev/nvidia0 ] && cat /lib/libcuda.so.1").String(), "GPU 0", "the library")
	wantSuccess(t, h.Berth("shell", "ls", "/run/hooked"))

	f.edit(func(s *spec) { s.Template.Agent.MinGPUs = 2 })
	f.awaitOutcome(operation.ReasonRolledBack, "usable GPUs: 1, and agent.minGPUs is 2")

	h.MustRun("sh", "-c", "touch /run/broken; systemctl restart berth-machine")
	wantText(t, "NodeHealthy", awaitCondition(h, v1alpha3.MachineConditionNodeHealthy, metav1.ConditionFalse, "GPUsMissing").Message, "version mismatch")
	h.AwaitReady()
}
