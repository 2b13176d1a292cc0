package vm

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

func mountsNFS(t *testing.T, h *lab.TestHost) {
	c := h.Cluster
	h.MustRun("sh", "-ec", "mkdir /srv/export; exportfs -o rw,no_root_squash "+h.IP()+":/srv/export") //nolint:misspell // That is the program.
	export := corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{Server: h.IP(), Path: "/srv/export"}}
	// A server that has just started makes clients wait for the first file that they open.
	inPod(t, c, c.StartPod(t, lab.Mount(c.NewPod(h.Name()), export, corev1.VolumeMount{MountPath: "/data"})), "mkdir /data/from-a-pod")
	h.MustRun("ls", "/srv/export/from-a-pod")
}

const rawVolume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: raw}
spec:
  capacity: {storage: 64Mi}
  accessModes: [ReadWriteOnce]
  volumeMode: Block
  local: {path: /dev/disk/by-id/virtio-RAW}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: raw}
spec: {volumeName: raw, volumeMode: Block, accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}}
`

// mountDisk is what a CSI driver does to stage a volume. It takes its programs from the machine.
const mountDisk = `disk=/dev/disk/by-id/virtio-DATA
until [ -e $disk ]; do sleep 1; done
grep -q ID_SERIAL=DATA /run/udev/data/b$(cat /sys/block/$(basename $(readlink $disk))/dev)
nsenter -t 1 -m /usr/bin/sh -c "/usr/sbin/blkid $disk || /usr/sbin/mkfs.ext4 -q $disk"
mkdir -p /volumes/data
mount -t ext4 $disk /volumes/data`

// keepsDisksOverARepave also hands iscsid from the machine to the host in that repave.
func keepsDisksOverARepave(t *testing.T, h *lab.TestHost) {
	c := h.Cluster
	const volumes, target = "/var/lib/kubelet/plugins/lab", "iqn.2026-01.test.lab:disk"
	driver := lab.Privileged(c.NewPod(h.Name()))
	driver.Spec.HostPID = true
	lab.HostPath(lab.HostPath(driver, "/dev", "/dev", corev1.MountPropagationNone), "/run/udev", "/run/udev", corev1.MountPropagationNone)
	c.StartPod(t, lab.HostPath(driver, volumes, "/volumes", corev1.MountPropagationBidirectional))
	h.PlugInDisk("DATA", 64<<20)
	h.PlugInDisk("RAW", 64<<20)
	inPod(t, c, driver, mountDisk)

	h.MustRun("sh", "-ec", fmt.Sprintf(`truncate -s 64M /srv/lun; add() { tgtadm --lld iscsi --tid 1 "$@"; }
		add --op new --mode target -T %s; add --op new --mode logicalunit --lun 1 -b /srv/lun; add --op bind --mode target -I ALL`, target))
	c.Apply(t, rawVolume)
	user := lab.HostPath(c.NewPod(h.Name()), volumes, "/volumes", corev1.MountPropagationHostToContainer)
	lun := &corev1.ISCSIVolumeSource{TargetPortal: h.IP(), IQN: target, Lun: 1, FSType: "ext4"}
	lab.Mount(user, corev1.VolumeSource{ISCSI: lun}, corev1.VolumeMount{MountPath: "/iscsi"})
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "raw"}}
	user.Spec.Volumes = append(user.Spec.Volumes, corev1.Volume{Name: "raw", VolumeSource: claim})
	user.Spec.Containers[0].VolumeDevices = []corev1.VolumeDevice{{Name: "raw", DevicePath: "/dev/raw"}}
	inPod(t, c, c.StartPod(t, user), "grep /volumes/data /proc/mounts; for to in /volumes/data/file /iscsi/file /dev/raw; do echo kept >$to; done")
	iscsidIn := func() string {
		return h.MustRun("sh", "-c", "for pid in $(pidof iscsid); do cat /proc/$pid/cgroup; done | sort -u")
	}
	if got := iscsidIn(); !strings.Contains(got, "berth-machine") || strings.Count(got, "\n") != 1 {
		t.Errorf("iscsid runs in %s, want the machine", got)
	}
	h.AwaitMachine("the inventory to have the new disks, without that on iSCSI", func(m *v1alpha3.Machine) error {
		if disks := m.Status.Inventory.Disks; len(disks) != 3 || disks[1].Serial != "DATA" {
			return fmt.Errorf("it has %+v", disks)
		}
		return nil
	})

	op := newRepave(t, h, c.PushNodeImage(t, "next", lab.File{Path: "/etc/version", Content: "next"}))
	h.WriteFile("/etc/systemd/system/berth-machine.service.d/iscsi.conf", "[Service]\nExecStartPre=systemctl start iscsid.service\n", 0o644)
	h.MustRun("systemctl", "daemon-reload")
	create(t, c, op)
	awaitEnd(t, c, op, v1alpha3.OperationPhaseComplete, v1alpha3.ReasonSucceeded)
	awaitOutput(t, "the driver to mount the disk again", "mounted", func() lab.Result { return c.Exec(driver, "sh", "-ec", mountDisk+"; echo mounted") })
	awaitOutput(t, "the data", "kept\nkept\nkept\n", func() lab.Result {
		return c.Exec(user, "sh", "-ec", "cat /volumes/data/file /iscsi/file; head -n 1 /dev/raw")
	})
	if got := iscsidIn(); got != "0::/system.slice/iscsid.service\n" {
		t.Errorf("iscsid runs in %s, want only the host", got)
	}
	const name = "/etc/iscsi/initiatorname.iscsi"
	if got := h.Berth("shell", "sh", "-ec", "cat "+name+"; iscsiadm -m session"); !strings.HasPrefix(got.Stdout, h.ReadFile(name)) || !strings.Contains(got.Stdout, target) {
		t.Errorf("the machine does not share the host's name and sessions: %s", got)
	}
	const second = target + "2"
	h.MustRun("sh", "-ec", "tgtadm --lld iscsi --tid 2 --op new --mode target -T "+second+"; tgtadm --lld iscsi --tid 2 --op bind --mode target -I ALL")
	login := h.Berth("shell", "sh", "-ec", "iscsiadm -m discovery -t st -p "+h.IP()+" -o new; iscsiadm -m node -T "+second+" --login")
	if got := h.MustRun("iscsiadm", "-m", "session"); login.Code != 0 || !strings.Contains(got, second) {
		t.Errorf("after a login through the host's iscsid (%s), the sessions are:\n%s", login, got)
	}
}
