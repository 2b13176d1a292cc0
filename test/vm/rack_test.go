package vm

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/test/lab"
)

const (
	systemDisk = "/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_" + lab.SystemDiskSerial
	dataDisk   = "/dev/disk/by-id/ata-QEMU_HARDDISK_" + lab.DataDiskSerial

	writtenFile = "/etc/rack"
	commandLog  = "/var/log/rack"
	// cloudConfig has the two keys that would replace Berth's own, were those in a #cloud-config too.
	cloudConfig = `#cloud-config
write_files:
  - {path: ` + writtenFile + `, content: row 7}
runcmd:
  - echo ran >>` + commandLog + "\n"
)

// rack is a blank server that is off, in a cluster of its own that has the images for it.
type rack struct {
	*lab.Server
	t         *testing.T
	hostImage lab.Image
	dataSum   string
}

func newRack(t *testing.T, name string, firmware lab.Firmware) *rack {
	c := lab.NewCluster(t, lab.Kubernetes)
	c.InstallMetal(t, "--netboot-image", c.PushNetbootImage(t).Ref)
	r := &rack{Server: c.NewServer(t, name, firmware), t: t, hostImage: c.PushHostImage(t)}
	r.dataSum = r.DataDiskSum()
	r.create(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: clusterconfig.MetalNamespace, Name: "bmc"},
		StringData: map[string]string{"password": r.BMC.Password},
	})
	r.setUserData(cloudConfig)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.TryKubectl("", "get", "machineoperations", "--output=yaml"), r.BMC.Orders())
		}
	})
	return r
}

func (r *rack) startMetal(flags ...string) { r.Cluster.StartMetal(r.t, "", flags...) }

func (r *rack) create(object client.Object) {
	r.t.Helper()
	if err := r.Cluster.Client.Create(r.t.Context(), object); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rack) patch(format string, args ...any) {
	r.t.Helper()
	r.Cluster.Kubectl(r.t, "patch", "machine", r.Name(), "--type=merge", "--patch", fmt.Sprintf(format, args...))
}

func (r *rack) setUserData(text string) {
	r.t.Helper()
	r.Cluster.Apply(r.t, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: rack}, data: {user-data: %q}}",
		clusterconfig.MetalNamespace, text))
}

func (r *rack) machine(protocol string) *v1alpha3.Machine {
	m := &v1alpha3.Machine{ObjectMeta: metav1.ObjectMeta{Name: r.Name()}}
	m.Spec.Host = &v1alpha3.HostSpec{Netboot: &v1alpha3.PXESpec{
		Image: r.hostImage.Ref, BootProtocol: protocol, TargetDisk: systemDisk,
		DHCPLeases: []v1alpha3.DHCPLease{{MAC: r.MAC(), IPv4: r.IP(), SubnetMask: "255.255.0.0", Gateway: lab.Gateway, DNS: []string{lab.Gateway}}},
		Redfish: &v1alpha3.RedfishSpec{
			URL: r.BMC.URL, Username: r.BMC.Username,
			PasswordRef: v1alpha3.RedfishPasswordSelector{Namespace: clusterconfig.MetalNamespace, Name: "bmc"},
		},
		CloudInit: &v1alpha3.CloudInitSpec{UserDataConfigMapRef: &v1alpha3.ConfigMapKeySelector{Namespace: clusterconfig.MetalNamespace, Name: "rack"}},
	}}
	return m
}

func (r *rack) replace(want v1alpha3.OperationPhase) *v1alpha3.MachineOperation {
	r.t.Helper()
	return r.finish(r.startReplace(), want)
}

func (r *rack) startReplace() *lab.Process {
	return r.Cluster.StartPlugin(r.t, "replace", r.Name(), "--yes", "--timeout", "30m")
}

// finish waits for a replace command, and returns its operation.
func (r *rack) finish(command *lab.Process, want v1alpha3.OperationPhase) *v1alpha3.MachineOperation {
	r.t.Helper()
	// The command ends by itself, at its --timeout if not before.
	<-command.Done()
	result := command.Wait()
	var all v1alpha3.MachineOperationList
	if err := r.Cluster.Client.List(r.t.Context(), &all); err != nil || len(all.Items) == 0 {
		r.t.Fatalf("no operation (%v) after %s", err, result)
	}
	op := slices.MaxFunc(all.Items, func(a, b v1alpha3.MachineOperation) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	if op.Status.Phase != want || (result.Code == 0) != (want == v1alpha3.OperationPhaseComplete) {
		r.t.Fatalf("the operation is %s and the command's exit code %d, want %s: %s", op.Status.Phase, result.Code, want, op.Status.Message)
	}
	return &op
}

func completion(op *v1alpha3.MachineOperation) *metav1.Condition {
	return meta.FindStatusCondition(op.Status.Conditions, v1alpha3.MachineOperationConditionCompleted)
}

// checkInstalled takes the operation at its word: once it is complete, nothing is waited for.
func (r *rack) checkInstalled(op *v1alpha3.MachineOperation) {
	t := r.t
	t.Helper()
	for _, condition := range []string{
		v1alpha3.MachineOperationConditionBootLoaderDownloaded, v1alpha3.MachineOperationConditionBootImageWritten,
		v1alpha3.MachineOperationConditionCloudInitDone, v1alpha3.MachineOperationConditionCompleted,
	} {
		if !meta.IsStatusConditionTrue(op.Status.Conditions, condition) {
			t.Errorf("%s is not True: %+v", condition, op.Status.Conditions)
		}
	}
	node := r.Node()
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	// The machine has a boot ID of its own.
	if !ready || node.Status.NodeInfo.BootID+"\n" != r.MustRun("/var/lib/berth/bin/berth", "shell", "cat", "/proc/sys/kernel/random/boot_id") {
		t.Errorf("the operation is complete, but the Node is not Ready in this boot: %+v", node.Status)
	}
	awaitRealNode(t, r.TestHost)
	if got := r.MustRun("uname", "--nodename"); got != r.Name()+"\n" {
		t.Errorf("the host's name is %q", got)
	}
	// The installer has no udev, and yet its names for the disks must be udev's.
	if root, want := r.MustRun("findmnt", "--noheadings", "--output=SOURCE", "/"), r.MustRun("realpath", "-e", systemDisk+"-part2"); root != want {
		t.Errorf("the root is %s, want %s", root, want)
	}
	r.MustRun("test", "-b", dataDisk)
	r.checkReleased()
}

// checkReleased checks that nothing is left on the BMC, and nothing changed on the data disk.
func (r *rack) checkReleased() {
	r.t.Helper()
	if mounted, override := r.BMC.Mounted(), r.BMC.Override(); len(mounted) > 0 || override.Active() {
		r.t.Errorf("the BMC is left with the media %q and the override %+v", mounted, override)
	}
	lab.Await(r.t, "the BMC's sessions to be closed", func() error {
		if open := r.BMC.Sessions(); len(open) > 0 {
			return fmt.Errorf("it has %q", open)
		}
		return nil
	})
	if r.DataDiskSum() != r.dataSum {
		r.t.Error("the data disk has changed")
	}
}

// checkBoots takes the override of each boot so far, with "" for none.
func (r *rack) checkBoots(want ...string) {
	r.t.Helper()
	var got []string
	for _, boot := range r.BMC.Boots() {
		got = append(got, boot.Target)
		if boot.Target == "" && boot.Disc != nil {
			r.t.Error("the host was let boot its disk with the media still in")
		}
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the host booted from %q, want %q", got, want)
	}
}

// checkCloudInit checks the first boot of the example image.
func (r *rack) checkCloudInit() {
	t := r.t
	t.Helper()
	var result struct{ V1 struct{ Errors []string } }
	const resultFile = "/run/cloud-init/result.json"
	awaitOutput(t, "cloud-init to end", "NoCloud", func() lab.Result { return r.Run("cat", resultFile) })
	if err := json.Unmarshal([]byte(r.ReadFile(resultFile)), &result); err != nil || len(result.V1.Errors) > 0 {
		t.Errorf("cloud-init ended with %q (%v)", result.V1.Errors, err)
	}
	awaitFormat(r.TestHost, v1alpha3.ProvisioningFormatCloudInit)
	if got := r.MustRun("cat", writtenFile, commandLog); got != "row 7ran\n" {
		t.Errorf("the user's write_files and runcmd left %q", got)
	}
	if failed := r.MustRun("systemctl", "list-units", "--failed", "--no-legend"); failed != "" {
		t.Errorf("units have failed:\n%s", failed)
	}
	size := r.MustRun("findmnt", "--noheadings", "--bytes", "--output=SIZE", "/")
	if bytes, _ := strconv.ParseInt(strings.TrimSpace(size), 10, 64); bytes < 9<<30 {
		t.Errorf("the root has %s bytes, and has not grown to fill the disk", size)
	}
	if got := r.MustRun("getent", "hosts", lab.SiteName); !strings.HasPrefix(got, lab.Gateway) {
		t.Errorf("the resolver answers %q", got)
	}
}

// checkStrayBoot has the installed host try the network first. firmwareSays proves that it did.
func (r *rack) checkStrayBoot(device lab.BootDevice, firmwareSays string) {
	t := r.t
	t.Helper()
	r.WriteFile("/root/kept", "kept", 0o600)
	before := len(r.Console())
	r.RebootFrom(device)
	if console := r.Console()[before:]; !strings.Contains(console, firmwareSays) || strings.Contains(console, "berth-installer") {
		t.Errorf("want %q and no installer on the console:\n%s", firmwareSays, console)
	}
	if got := r.ReadFile("/root/kept"); got != "kept" {
		t.Errorf("a file holds %q after the stray boot", got)
	}
	r.AwaitReady()
	r.checkReleased()
}
