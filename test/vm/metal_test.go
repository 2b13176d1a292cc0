package vm

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/test/lab"
)

func TestPXEWithSecureBoot(t *testing.T) {
	r := newRack(t, "pxe-1", lab.SecureBoot)
	r.startMetal()
	machine := r.machine(v1alpha3.PXEBootProtocolPXE)
	machine.Spec.Host.Netboot.TargetDisk = ""
	r.create(machine)

	refused := r.replace(v1alpha3.OperationPhaseFailed)
	if got := completion(refused).Reason; got != string(imaging.ReasonNoDisk) {
		t.Fatalf("with two disks and no targetDisk, the reason is %s: %s", got, refused.Status.Message)
	}
	for _, disk := range []string{systemDisk + ` \(10.0 GiB, QEMU NVMe Ctrl\)`, dataDisk + ` \(1.0 GiB, .*QEMU HARDDISK\)`} {
		if !regexp.MustCompile(disk).MatchString(refused.Status.Message) {
			t.Errorf("the refusal does not list %s: %s", disk, refused.Status.Message)
		}
	}
	if !r.SystemDiskBlank() {
		t.Error("the installer refused, and yet wrote to the system disk")
	}
	r.checkReleased()

	r.patch(`{"spec": {"host": {"netboot": {"targetDisk": %q}}}}`, systemDisk)
	r.checkInstalled(r.replace(v1alpha3.OperationPhaseComplete))
	r.checkBoots("Pxe", "Pxe", "")
	r.checkCloudInit()
	// The variable's first four bytes are its attributes.
	const secureBoot = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
	if got := r.ReadFile(secureBoot); got[4:] != "\x01" {
		t.Errorf("the firmware's SecureBoot is %q", got)
	}
	if boot := r.Cluster.Kubectl(t, "get", "machine", "pxe-1", "-o", "jsonpath={.status.tpm.boot['eventLog', 'secureBoot']}"); boot != "Verified Enabled" {
		t.Errorf("the controller found the event log and Secure Boot to be %q", boot)
	}
	if got := strings.Count(r.Console(), "UEFI Secure Boot is enabled"); got != 3 {
		t.Errorf("%d kernels found Secure Boot on, want both installers' and the host's", got)
	}
	r.checkStrayBoot(lab.BootPXE, "Start PXE over IPv4")
}

func TestHTTPBoot(t *testing.T) {
	r := newRack(t, "http-1", lab.AnyLoader)
	r.startMetal()
	r.create(r.machine(v1alpha3.PXEBootProtocolHTTP))
	r.checkInstalled(r.replace(v1alpha3.OperationPhaseComplete))
	r.checkBoots("UefiHttp", "")
	r.checkCloudInit()
	r.checkStrayBoot(lab.BootHTTP, "Start HTTP Boot over IPv4")
}

// TestVirtualMedia has nobody answer DHCP. It goes on to replace the running node, with an OS that uses Ignition.
func TestVirtualMedia(t *testing.T) {
	r := newRack(t, "media-1", lab.AnyLoader)
	r.startMetal("--dhcp", "off")
	r.create(r.machine(v1alpha3.PXEBootProtocolVirtualMedia))
	r.checkInstalled(r.replace(v1alpha3.OperationPhaseComplete))
	r.checkBoots("Cd", "")
	r.checkCloudInit()

	node, identity := r.Node(), r.Machine().Status.Identity
	r.setUserData(fmt.Sprintf(`{"ignition": {"version": "3.0.0"}, "storage": {"files": [{"path": %q, "contents": {"source": "data:,ignited"}}]}}`, writtenFile))
	r.patch(`{"spec": {"host": {"image": %q, "provisioningFormat": "Ignition"}}}`, r.Cluster.PushIgnitionHostImage(t).Ref)
	before := len(r.BMC.Orders())
	r.checkInstalled(r.replace(v1alpha3.OperationPhaseComplete))
	r.checkBoots("Cd", "", "Cd", "")
	if orders := r.BMC.Orders()[before:]; orders[0] != "Reset GracefulShutdown" || slices.Contains(orders, "Reset ForceOff") {
		t.Errorf("the running host was not shut down by its power button alone: %q", orders)
	}
	if got := r.Node().UID; got != node.UID {
		t.Errorf("the Node's UID went from %s to %s", node.UID, got)
	}
	if got := r.Machine().Status.Identity; got.KeyHash != identity.KeyHash || !got.PinnedAt.Equal(identity.PinnedAt) {
		t.Errorf("the pinned TPM went from %+v to %+v", identity, got)
	}
	awaitFormat(r.TestHost, v1alpha3.ProvisioningFormatIgnition)
	if got := r.ReadFile(writtenFile); got != "ignited" {
		t.Errorf("the user's Ignition config left %q", got)
	}
	if r.Run("test", "-e", commandLog).Code != 1 {
		t.Error("a file of the former OS is still there")
	}
	r.checkStrayBoot(lab.BootPXE, "Start PXE over IPv4")
}

// TestProxyDHCPWithoutBMC is a shop's machine: the router gives out addresses, and a person presses the button.
func TestProxyDHCPWithoutBMC(t *testing.T) {
	r := newRack(t, "shop-1", lab.AnyLoader)
	r.StartSiteDHCP()
	r.startMetal("--dhcp", "proxy")
	machine := r.machine(v1alpha3.PXEBootProtocolPXE)
	machine.Spec.Host.Netboot.Redfish = nil
	machine.Spec.Host.Netboot.DHCPLeases = []v1alpha3.DHCPLease{{MAC: r.MAC()}}
	r.create(machine)

	command := r.startReplace()
	awaitOutput(t, "the operation to wait for the host", v1alpha3.BootMediaBooting, func() lab.Result {
		return r.Cluster.TryKubectl("", "get", "machineoperations", "--field-selector=spec.machineRef="+r.Name(),
			"--output=jsonpath={.items[*].status.targets[0].bootMedia.phase}")
	})
	r.SwitchOn()
	r.checkInstalled(r.finish(command, v1alpha3.OperationPhaseComplete))
	r.checkCloudInit()
	if requests := r.BMC.Requests(); len(requests) > 0 {
		t.Errorf("a BMC that the Machine does not name got %v", requests)
	}
}
