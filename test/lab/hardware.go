package lab

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/test/lab/rig"
)

// PlugInDisk gives a running virtual machine a blank disk, until its power is cut or it reboots.
func (h *TestHost) PlugInDisk(serial string, size int64) {
	h.t.Helper()
	must(h.t, h.host.PlugInDisk(serial, size))
}

// Kernels returns the version of the virtual machines' kernel, and that of another one.
func Kernels(t testing.TB) (own, other string) {
	t.Helper()
	own, other, err := rig.Kernels(t.Context())
	must(t, err)
	return own, other
}

// PushModule pushes an image, as NAME:TAG, with the modules lab_hello and lab_base of a release. They are built for one
// kernel and filed under another, which in a sound image is the same.
func (c *Cluster) PushModule(t testing.TB, name, release, builtFor, filedUnder string) Image {
	t.Helper()
	files, err := rig.ModuleFiles(t.Context(), builtFor, filedUnder, release)
	must(t, err)
	image, err := c.cluster.PushFiles(t.Context(), rig.Registry+"/"+name, files)
	must(t, err)
	return image
}

// ProbeImage pushes busybox with the program in test/lab/probe.
func (c *Cluster) ProbeImage(t testing.TB) string {
	t.Helper()
	files, err := rig.ProbeFiles(t.Context())
	must(t, err)
	image, err := c.cluster.PushFiles(t.Context(), rig.Registry+"/probe:lab", files)
	must(t, err)
	return image.Ref
}

// Mount gives a pod's first container a volume.
func Mount(pod *corev1.Pod, source corev1.VolumeSource, mount corev1.VolumeMount) *corev1.Pod {
	mount.Name = "volume-" + string(rune('a'+len(pod.Spec.Volumes)))
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: source})
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, mount)
	return pod
}

// HostPath mounts a folder of the machine in a pod, and makes it if need be.
func HostPath(pod *corev1.Pod, path, at string, propagation corev1.MountPropagationMode) *corev1.Pod {
	source := &corev1.HostPathVolumeSource{Path: path, Type: new(corev1.HostPathDirectoryOrCreate)}
	return Mount(pod, corev1.VolumeSource{HostPath: source}, corev1.VolumeMount{MountPath: at, MountPropagation: &propagation})
}

// Privileged makes a pod's first container so.
func Privileged(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	return pod
}

// RunPodWithDevice runs a device plugin that offers one CDI device, and returns a pod without privileges that has it.
func (c *Cluster) RunPodWithDevice(t testing.TB, node, device string) *corev1.Pod {
	t.Helper()
	const name, sockets = "example.com/device", "/var/lib/kubelet/device-plugins"
	plugin := HostPath(c.NewPod(node, "probe", "offer", name, device), sockets, sockets, corev1.MountPropagationNone)
	plugin.Spec.Containers[0].Image = c.ProbeImage(t)
	c.StartPod(t, plugin)
	Await(t, "the Node to have the device", func() error {
		var n corev1.Node
		must(t, c.Client.Get(t.Context(), client.ObjectKey{Name: node}, &n))
		if count := n.Status.Allocatable[name]; count.IsZero() {
			return errors.New("it has none")
		}
		return nil
	})
	pod := c.NewPod(node)
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{name: resource.MustParse("1")}
	return c.StartPod(t, pod)
}
