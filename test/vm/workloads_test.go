package vm

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

// TestWorkloads runs on one node what needs a kernel of its own, since a boot and a join take minutes.
func TestWorkloads(t *testing.T) {
	c := lab.NewCluster(t, lab.Kubernetes)
	h := lab.Host(t, lab.In(c), lab.Pulled(), lab.Serial("SN-4711"), lab.Packages(lab.StoragePackages...))
	h.MustRun("sh", "-ec", `systemctl disable --now iscsid.socket iscsid.service open-iscsi.service
		echo 8 >/proc/sys/vm/nr_hugepages
		iptables-legacy --append INPUT --source 192.0.2.1 --jump DROP`)
	h.Join()
	awaitRealNode(t, h)

	for _, part := range []struct {
		name string
		run  func(*testing.T, *lab.TestHost)
	}{
		{"iptables back end", followsLegacyIptables},
		{"inventory", reportsInventory},
		{"BPF and the kernel", sharesTheKernel},
		{"memory limit", killsOverTheLimit},
		{"huge pages", givesHugePages},
		{"CDI", givesDevices},
		{"NFS", mountsNFS},
		{"disks", keepsDisksOverARepave},
		{"kube-proxy", runsKubeProxy},
		{"the host's memory", evictsForTheHost},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(t, h.For(t)) })
	}
}

// inPod runs a script that must succeed, and returns its output.
func inPod(t *testing.T, c *lab.Cluster, pod *corev1.Pod, script string) string {
	t.Helper()
	result := c.Exec(pod, "sh", "-ec", script)
	if result.Code != 0 {
		t.Fatalf("%s\n%s", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

func followsLegacyIptables(t *testing.T, h *lab.TestHost) {
	awaitOutput(t, "the kubelet's hint among the host's rules", "KUBE-IPTABLES-HINT", func() lab.Result { return h.Run("iptables-legacy-save") })
	if got := h.Berth("shell", "iptables-nft-save").Stdout; strings.Contains(got, "KUBE-") {
		t.Errorf("the other back end has:\n%s", got)
	}
}

func reportsInventory(t *testing.T, h *lab.TestHost) {
	kernel, _ := lab.Kernels(t)
	i := h.Machine().Status.Inventory
	got := fmt.Sprintln(i.Vendor, i.Serial, i.CPU.Threads, i.MemoryBytes>>30, i.OS, i.Kernel, i.Systemd, i.RebootRequired, i.Disks[0].Serial, i.Disks[0].SizeBytes>>30, i.NICs[0].Driver)
	if want := "QEMU SN-4711 2 2 Debian GNU/Linux 12 (bookworm) " + kernel + " 252 false lab 10 virtio_net\n"; got != want || len(i.Disks) != 1 || len(i.NICs) != 1 {
		t.Errorf("the inventory is %+v\n got %s want %s", i, got, want)
	}
}

func sharesTheKernel(t *testing.T, h *lab.TestHost) {
	c := h.Cluster
	start := func() *corev1.Pod {
		pod := lab.Privileged(c.NewPod(h.Name(), "sleep", "1d"))
		pod.Spec.HostNetwork, pod.Spec.HostPID, pod.Spec.Containers[0].Image = true, true, c.ProbeImage(t)
		lab.HostPath(pod, "/lib/modules", "/lib/modules", corev1.MountPropagationNone)
		return c.StartPod(t, lab.HostPath(pod, "/sys/fs/bpf", "/sys/fs/bpf", corev1.MountPropagationBidirectional))
	}
	first := start()
	inPod(t, c, first, "probe pin /sys/fs/bpf/answer 42")
	if got := inPod(t, c, start(), "probe read /sys/fs/bpf/answer"); got != "42" {
		t.Errorf("another pod reads %q from the map", got)
	}
	// This is how Cilium's init containers set a node up.
	inPod(t, c, first, `echo 2 >/proc/sys/net/core/bpf_jit_harden; echo 65531 >/proc/sys/vm/max_map_count; modprobe vxlan
		nsenter -t 1 -m /usr/bin/env PATH=/usr/bin /usr/bin/sh -ec 'mkdir -p /run/cgroupv2; nsenter -t 1 -C mount -t cgroup2 none /run/cgroupv2; ls -d /run/cgroupv2/kubepods.slice
			ls /sys/kernel/tracing/events /opt/cni/bin/loopback; unshare --user --map-root-user --pid --fork --mount-proc true'`)
	h.MustRun("sh", "-ec", "ls /sys/fs/bpf/answer /sys/module/vxlan; grep -x 65531 /proc/sys/vm/max_map_count")
	if host, machine := h.MustRun("readlink", "/proc/1/ns/ipc"), h.Berth("shell", "readlink", "/proc/1/ns/ipc").Stdout; host != machine {
		t.Errorf("LVM would wait for udev for ever: the host is in %s and the machine in %s", host, machine)
	}
}

// awaitPod waits until a description of its status holds a text.
func awaitPod(t *testing.T, c *lab.Cluster, pod *corev1.Pod, want string) {
	t.Helper()
	lab.Await(t, "the pod to be "+want, func() error {
		if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(pod), pod); err != nil || strings.Contains(pod.Status.String(), want) {
			return err
		}
		return fmt.Errorf("it is %s", pod.Status.String())
	})
}

func killsOverTheLimit(t *testing.T, h *lab.TestHost) {
	pod := h.Cluster.NewPod(h.Name(), "sh", "-c", "until [ -e /tmp/go ]; do sleep 1; done; exec dd if=/dev/zero of=/dev/null bs=100M count=1")
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("40Mi")}
	h.Cluster.StartPod(t, lab.HostPath(pod, "/signals", "/tmp", corev1.MountPropagationNone))
	// containerd 1.7 misses the kill if systemd removes the empty cgroup before it has looked, as on any node.
	const machinesInit = `$(pgrep -x systemd -P $(systemctl show --value --property=MainPID berth-machine))`
	h.MustRun("sh", "-ec", "kill -STOP "+machinesInit+"; touch /var/lib/berth/data/root/signals/go")
	awaitOutput(t, "containerd to see the kill", "TaskOOM", func() lab.Result { return h.Berth("logs", "containerd") })
	h.MustRun("sh", "-ec", "kill -CONT "+machinesInit)
	awaitPod(t, h.Cluster, pod, "Reason:OOMKilled")
	h.AwaitReady()
}

func givesHugePages(t *testing.T, h *lab.TestHost) {
	c := h.Cluster
	pages := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumHugePages}}
	pod := lab.Mount(c.NewPod(h.Name()), pages, corev1.VolumeMount{MountPath: "/pages"})
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"hugepages-2Mi": resource.MustParse("4Mi"), corev1.ResourceMemory: resource.MustParse("40Mi")}
	if got := inPod(t, c, c.StartPod(t, pod), "fallocate -l 4194304 /pages/file; grep HugePages_Free /proc/meminfo"); !strings.HasSuffix(got, " 6") {
		t.Errorf("with two of eight pages taken: %s", got)
	}
}

func givesDevices(t *testing.T, h *lab.TestHost) {
	c := h.Cluster
	inPod(t, c, c.RunPodWithDevice(t, h.Name(), "berth.unbounded-cloud.io/device=tun"), "exec 3<>/dev/net/tun; [ ! -e /dev/nvme0n1 ]")
}

func runsKubeProxy(t *testing.T, h *lab.TestHost) {
	c := h.Cluster
	web := c.NewPod(h.Name(), "sh", "-c", "echo served >/tmp/index.html; exec httpd -f -p 80 -h /tmp")
	web.Labels = map[string]string{"app": "iptables"}
	c.StartPod(t, web)
	user := c.RunPod(t, h.Name())
	for _, mode := range []struct{ name, rules string }{{"iptables", "iptables-legacy-save"}, {"nftables", "nft list table ip kube-proxy"}} {
		c.Kubectl(t, "patch", "daemonset", "kube-proxy", "--namespace=kube-system", "--type=json", "--patch", `[{"op": "replace",
			"path": "/spec/template/spec/containers/0/args", "value": ["--hostname-override=$(NODE_NAME)", "--proxy-mode=`+mode.name+`"]}]`)
		c.Kubectl(t, "rollout", "status", "daemonset/kube-proxy", "--namespace=kube-system", "--timeout=5m")
		c.Kubectl(t, "label", "pod", web.Name, "--overwrite", "app="+mode.name)
		c.Kubectl(t, "create", "service", "clusterip", mode.name, "--tcp=80")
		awaitOutput(t, "the Service's rules", "default/"+mode.name, func() lab.Result { return h.Berth(append([]string{"shell"}, strings.Fields(mode.rules)...)...) })
		address := c.Kubectl(t, "get", "service", mode.name, "--output=jsonpath={.spec.clusterIP}")
		awaitOutput(t, "the Service", "served", func() lab.Result { return c.Exec(user, "timeout", "10", "wget", "-qO-", "http://"+address) })
	}
	if got := h.ReadFile("/proc/sys/net/netfilter/nf_conntrack_max"); got != "131072\n" {
		t.Errorf("kube-proxy has left the conntrack table at %s", got)
	}
}

// evictsForTheHost fills the memory from outside the machine, where the kubelet does not see it.
func evictsForTheHost(t *testing.T, h *lab.TestHost) {
	c, status := h.Cluster, h.Node().Status
	kept := status.Capacity.Memory().Value() - status.Allocatable.Memory().Value()
	if kept < 400<<20 || status.Allocatable.Cpu().MilliValue() != 1830 {
		t.Errorf("of %v, pods may have %v", status.Capacity, status.Allocatable)
	}
	// The kubelet counts the machine's active cache as used, which would bring it close to evicting by itself.
	pod := c.RunPod(t, h.Name())
	h.MustRun("sh", "-ec", `sync; echo 1 >/proc/sys/vm/drop_caches; mkdir /ballast; mount -t tmpfs -o size=100% none /ballast
		fallocate -l $(($(sed -n 's/MemAvailable: *\(.*\) kB/\1/p' /proc/meminfo) - 150000))K /ballast/most`)
	awaitPod(t, c, pod, "Reason:Evicted")
	h.MustRun("sh", "-ec", "umount /ballast")
	h.AwaitMachine("the node to stay well", func(m *v1alpha3.Machine) error {
		if m.Status.Phase != v1alpha3.MachinePhaseReady {
			return fmt.Errorf("it is %s", m.Status.Message)
		}
		return nil
	})
}
