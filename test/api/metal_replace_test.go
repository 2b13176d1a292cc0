package api_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/test/lab/bmcsim"
)

func wantConditions(t *testing.T, conditions []metav1.Condition, names ...string) {
	t.Helper()
	for _, name := range names {
		if !meta.IsStatusConditionTrue(conditions, name) {
			t.Errorf("%s is not True in %+v", name, conditions)
		}
	}
}

func (s *server) wantInstalled() (seed []byte) {
	s.t.Helper()
	seed, err := s.seed()
	if seed == nil {
		s.t.Fatalf("the disk does not hold the image (%v)", err)
	}
	return seed
}

func (r *rack) blankServerBecomesANode(t *testing.T) {
	const userData = "#cloud-config\npackages: [cowsay]\n"
	own := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: clusterconfig.MetalNamespace, Name: "first-boot"}, Data: map[string]string{"user-data": userData},
	}
	succeed(t, r.Client.Create(t.Context(), own))
	s := r.newServer(t, serverSpec{tpm: true, edit: func(m *v1alpha3.Machine) {
		n := m.Spec.Host.Netboot
		n.DHCPLeases[0].IPv4, n.DHCPLeases[0].SubnetMask = "192.0.2.7", "255.255.255.0"
		n.CloudInit = &v1alpha3.CloudInitSpec{UserDataConfigMapRef: &v1alpha3.ConfigMapKeySelector{Namespace: own.Namespace, Name: own.Name}}
	}})
	firmware, booted, joined := s.holdAt(inFirmware), s.holdAt(atFirstBoot), s.holdAt(whenJoined)
	op := s.order(replace)
	s.reaches(op, firmware, "Booting/WaitingRepave")
	firmware.release()

	t.Log("By the time that the new OS boots, nothing is left that could start the installer again.")
	s.reaches(op, booted, "Released/WaitingCloudInit")
	s.wantTidy()
	seed := s.wantInstalled()
	for _, text := range []string{userData, "192.0.2.7/24", s.mac, "local-hostname: " + s.name} {
		if !bytes.Contains(seed, []byte(text)) {
			t.Errorf("the seed lacks %q", text)
		}
	}
	if _, token := storedToken(t, r.ControlPlane, string(seededToken.Find(seed))); token.Spec.Machine != s.name || token.Spec.Uses != 1 || token.Spec.AllowKeyFile {
		t.Errorf("the seed's token allows %+v", token.Spec)
	}
	booted.release()

	s.reaches(op, joined, "Released/WaitingNode")
	joined.release()
	s.completes(op)
	s.wantOrders("Insert", "SetBoot Cd/Once", "Reset On", "Eject")
	r.wentThrough(t, op, "Preparing/RepaveRequested", "Attaching/PoweringOff", "Attaching/RepaveRequested", "Booting/PoweringOn", "Booting/WaitingOn",
		"Booting/WaitingRepave", "Installing/WaitingRepave", "Detaching/RestoringBoot", "Released/WaitingCloudInit", "Released/WaitingNode")
	wantConditions(t, op.Status.Conditions, v1alpha3.MachineOperationConditionBootLoaderDownloaded,
		v1alpha3.MachineOperationConditionBootImageWritten, v1alpha3.MachineOperationConditionCloudInitDone)
	if image := targetOf(op).Input.HostImage; !strings.Contains(image, "@sha256:") {
		t.Errorf("the image %s is not frozen by its digest", image)
	}
	if pin := readMachine(t, r.ControlPlane, s.name).Status.Identity; pin == nil || pin.KeyHash != string(s.identity.key) {
		t.Errorf("the Machine is pinned to %+v, want the TPM %s", pin, s.identity.key)
	}
	if logins := len(s.bmc.Requests(bmcsim.Login)); logins != 1 {
		t.Errorf("it took %d logins", logins)
	}
}

func (r *rack) reinstallNeedsThePinnedTPM(t *testing.T) {
	s := r.newServer(t, serverSpec{tpm: true})
	s.completes(s.order(replace))

	t.Log("The old Node is still Ready, which does not complete a second installation.")
	joined := s.holdAt(whenJoined)
	op := s.order(replace)
	s.await(op, "to see the enrolment", func() bool { return joined.isReached() == nil && strings.Contains(op.Status.Message, "has enrolled") })
	joined.release()
	s.completes(op)

	before, err := os.ReadFile(s.disks[0].Path)
	succeed(t, err)
	other := tpmHost(t, r.ControlPlane, s.name)
	s.setIdentity(other)
	s.fails(s.order(replace), "WrongHost", string(other.key), "No disk was touched")
	if after, err := os.ReadFile(s.disks[0].Path); err != nil || !bytes.Equal(before, after) {
		t.Errorf("the disk of a host with another TPM has changed (%v)", err)
	}
	s.wantPower(bmcsim.On)
	s.wantTidy()
}

func (r *rack) olderFieldServesAQuirkyBMC(t *testing.T) {
	s := r.newServer(t, serverSpec{
		edit: func(m *v1alpha3.Machine) { m.Spec.PXE, m.Spec.Host = m.Spec.Host.Netboot, nil },
		bmc: bmcsim.Options{On: true, Faults: bmcsim.Faults{
			ETags: bmcsim.ETagRequired, NoIfMatchOnActions: true, PickyURL: true, InsertTask: 1, KeepImageName: true, RefuseDisabled: true, OnceSticks: true,
		}},
	})
	h := s.holdAt(whenWriting)
	op := s.order(replace)
	s.reaches(op, h, "Installing/WaitingRepave")
	s.bmc.ForgetSessions()
	h.release()
	s.completes(op)
	s.wantInstalled()
	s.wantTidy()
	wantConditions(t, targetOf(op).Conditions, v1alpha3.MachineOperationTargetConditionRedfishDisableBootOverrideUnsupported)
}

func (r *rack) inputIsFrozen(t *testing.T) {
	image := r.pushDisk(t, "moving", gzipped(t, newDisk))
	s := r.newServer(t, serverSpec{disks: []int{6, 6}, edit: func(m *v1alpha3.Machine) {
		m.Spec.Host.Netboot.Image, m.Spec.Host.Netboot.TargetDisk = image, "/dev/disk/by-id/ata-0"
	}})
	other := r.StartBMC(t, bmcsim.Options{})
	h := s.holdAt(inFirmware)
	op := s.order(replace)
	s.reaches(op, h, "Booting/WaitingRepave")

	r.pushDisk(t, "moving", []byte("no disk"))
	editMachine(t, r.ControlPlane, s.name, fmt.Sprintf(`{"metadata":{"labels":{%q:"elsewhere"}},"spec":{"host":{"netboot":{
		"image":%q,"targetDisk":"/dev/disk/by-id/ata-1","dhcpLeases":[{"mac":"02:00:00:00:00:01"}],"redfish":{"url":%q}}}}}`,
		v1alpha3.MachineSiteLabelKey, r.registry+"/host:missing", other.URL))
	h.release()
	s.completes(op)
	if !bytes.Contains(s.wantInstalled(), []byte(s.mac)) {
		t.Error("the seed does not have the card that was listed at the start")
	}
	s.wantUntouched(s.disks[1])
	s.wantTidy()
	if requests := other.Requests(); len(requests) > 0 {
		t.Errorf("the BMC that was named midway got %q", requests)
	}
}

func (r *rack) badImagesTouchNothing(t *testing.T) {
	whole := gzipped(t, newDisk)
	corrupt := slices.Clone(whole)
	corrupt[len(corrupt)/2] ^= 1
	for image, says := range map[string]string{
		r.pushDisk(t, "corrupt", corrupt):                          "damaged",
		r.pushDisk(t, "truncated", whole[:len(whole)/2]):           "cut short",
		r.pushDisk(t, "short", gzipped(t, newDisk[:3*mebibyte/2])): "cut short",
		r.registry + "/host:missing":                               "host:missing",
	} {
		s := r.newServer(t, serverSpec{bmc: bmcsim.Options{On: true}, edit: func(m *v1alpha3.Machine) { m.Spec.Host.Netboot.Image = image }})
		s.fails(s.order(replace), "ImageUnavailable", says, "No disk was touched")
		s.wantOrders()
		s.wantTidy()
	}
}

func (r *rack) smallDiskIsRefused(t *testing.T) {
	s := r.newServer(t, serverSpec{disks: []int{2}, bmc: bmcsim.Options{On: true}})
	s.fails(s.order(replace), "DiskTooSmall", "2.0 MiB", "No disk was touched")
	s.wantUntouched(s.disks...)
	s.wantPower(bmcsim.On)
	s.wantTidy()
}

func (r *rack) severalDisksNeedATarget(t *testing.T) {
	s := r.newServer(t, serverSpec{disks: []int{6, 7}})
	s.fails(s.order(replace), "NoDisk", "targetDisk", "/dev/disk/by-id/ata-0 (6.0 MiB, Spinner)", "/dev/disk/by-id/ata-1 (7.0 MiB, Spinner)")
	s.wantUntouched(s.disks...)
	s.wantPower(bmcsim.Off)
	s.wantTidy()
}

func (r *rack) hostThatNeverBootsFails(t *testing.T) {
	s := r.newServer(t, serverSpec{})
	s.holdAt(inFirmware)
	s.fails(s.order(replace, "bootTimeout=1s"), "NeverBooted", "3 boots", "No disk was touched")
	urls := map[string]bool{}
	for _, boot := range s.bmc.Boots() {
		if boot.FromDisc {
			urls[boot.Disc.URL] = true
		}
	}
	if len(urls) != 3 || len(s.bmc.Boots()) != 3 {
		t.Errorf("want three boots, each from a fresh URL; got %d, from %v", len(s.bmc.Boots()), urls)
	}
	s.wantPower(bmcsim.Off)
	s.wantTidy()
}

func (r *rack) stalledInstallerFails(t *testing.T) {
	s := r.newServer(t, serverSpec{bmc: bmcsim.Options{On: true}})
	s.holdAt(whenWriting)
	s.fails(s.order(replace, "stallTimeout=1s"), "InstallerStalled", "no progress", "partly overwritten")
	s.wantPower(bmcsim.Off)
	s.wantTidy()
}

func (r *rack) hostThatNeverJoinsFails(t *testing.T) {
	s := r.newServer(t, serverSpec{})
	s.holdAt(atFirstBoot)
	s.fails(s.order(replace, "joinTimeout=2s"), "NodeNotReady", "The image is on /dev/disk/by-id/ata-0")
	s.wantPower(bmcsim.On)
	s.wantTidy()
}

func (r *rack) cancellingCleansUp(t *testing.T) {
	t.Log("A host whose disk is whole runs again. One that was being written to stays off.")
	for _, c := range []struct {
		at    moment
		step  string
		power bmcsim.PowerState
	}{{inFirmware, "Booting/WaitingRepave", bmcsim.On}, {whenWriting, "Installing/WaitingRepave", bmcsim.Off}} {
		s := r.newServer(t, serverSpec{bmc: bmcsim.Options{On: true}})
		h := s.holdAt(c.at)
		op := s.order(replace)
		s.reaches(op, h, c.step)
		succeed(t, r.Client.Delete(t.Context(), op))
		awaitGone(t, r.ControlPlane, op)
		s.wantPower(c.power)
		s.wantTidy()
		if c.at == inFirmware {
			s.wantUntouched(s.disks...)
		}
	}
}

func (r *rack) deletingTheMachineCleansUp(t *testing.T) {
	s := r.newServer(t, serverSpec{})
	h := s.holdAt(inFirmware)
	op := s.order(replace)
	s.reaches(op, h, "Booting/WaitingRepave")
	succeed(t, r.Client.Delete(t.Context(), s.secret()))
	succeed(t, r.Client.Delete(t.Context(), machineNamed(s.name)))
	s.fails(op, "MachineDeleted", "No disk was touched")
	awaitGone(t, r.ControlPlane, machineNamed(s.name))
	s.wantPower(bmcsim.Off)
	s.wantTidy()
}

func (r *rack) deadBMCBlocksNoDeletion(t *testing.T) {
	s := r.newServer(t, serverSpec{})
	h := s.holdAt(inFirmware)
	op := s.order(replace, "bmcTimeout=2s")
	s.reaches(op, h, "Booting/WaitingRepave")
	s.bmc.SetFaults(func(f *bmcsim.Faults) { f.Dead = true })
	succeed(t, r.Client.Delete(t.Context(), machineNamed(s.name)))
	s.fails(op, "MachineDeleted", "by hand", "eject")
	awaitGone(t, r.ControlPlane, machineNamed(s.name))
	s.wantNothingServed()
	succeed(t, r.Client.Delete(t.Context(), op))
	awaitGone(t, r.ControlPlane, op)
	awaitEvent(t, r.ControlPlane, op.Name, "CleanupFailed")
}
