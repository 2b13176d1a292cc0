package api_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/installer"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/bmcsim"
)

const (
	powerOn    = v1alpha3.OperationHostPowerOn
	powerOff   = v1alpha3.OperationHostPowerOff
	hardReboot = v1alpha3.OperationHostHardReboot
	replace    = v1alpha3.OperationHostReplace
)

// serverSpec says how a server differs from one that is off, has one disk and no TPM, and boots from virtual media.
type serverSpec struct {
	bmc  bmcsim.Options
	tpm  bool
	site string
	// disks are sizes in MiB. The first is the one that it boots from.
	disks []int
	edit  func(*v1alpha3.Machine)
}

// server is a Machine with a simulated BMC, a scripted host and files for disks.
type server struct {
	script
	t         *testing.T
	rack      *rack
	name, mac string
	bmc       *bmcsim.BMC
	disks     []installer.Disk
	kubelet   client.Client
	// usedSeed is the last with which it has enrolled. Only the script touches it.
	usedSeed []byte
}

func oldDisk(size int64) []byte { return bytes.Repeat([]byte("old data"), int(size/8)) }

func (r *rack) newServer(t *testing.T, spec serverSpec) *server {
	t.Helper()
	mac := net.HardwareAddr{2, 0, 0, 0, 0, 0}
	rand.Read(mac[1:])
	s := &server{t: t, rack: r, name: freshName("rack"), mac: mac.String(), script: script{holds: map[moment]*hold{}}}
	s.kubelet = kubeletClient(t, r.ControlPlane, s.name)
	if spec.tpm {
		s.identity = tpmHost(t, r.ControlPlane, s.name)
	} else {
		s.identity = keyFileHost(t, r.ControlPlane, s.name)
	}
	if spec.disks == nil {
		spec.disks = []int{6}
	}
	for i, size := range spec.disks {
		disk := installer.Disk{
			Path: filepath.Join(t.TempDir(), "disk"), IDs: []string{fmt.Sprintf("/dev/disk/by-id/ata-%d", i)}, Size: int64(size) * mebibyte, Model: "Spinner",
		}
		succeed(t, os.WriteFile(disk.Path, oldDisk(disk.Size), 0o600))
		s.disks = append(s.disks, disk)
	}
	t.Cleanup(s.powerOff)
	spec.bmc.Host = bmcsim.Host{PowerOn: s.powerOn, PowerOff: s.powerOff}
	s.bmc = r.StartBMC(t, spec.bmc)

	secret := s.secret()
	secret.StringData = map[string]string{"password": s.bmc.Password + "\n"}
	succeed(t, r.Client.Create(t.Context(), secret))
	m := machineNamed(s.name)
	m.Spec.Host = &v1alpha3.HostSpec{Netboot: &v1alpha3.PXESpec{
		Image: r.hostImage, Architecture: runtime.GOARCH, BootProtocol: v1alpha3.PXEBootProtocolVirtualMedia,
		DHCPLeases: []v1alpha3.DHCPLease{{MAC: s.mac}},
		Redfish: &v1alpha3.RedfishSpec{
			URL: s.bmc.URL, Username: s.bmc.Username, PasswordRef: v1alpha3.RedfishPasswordSelector{Namespace: secret.Namespace, Name: secret.Name},
		},
	}}
	if !spec.tpm {
		m.Spec.Identity = &v1alpha3.IdentitySpec{AllowKeyFile: true}
	}
	if spec.site != "" {
		m.Labels = map[string]string{v1alpha3.MachineSiteLabelKey: spec.site}
	}
	if spec.edit != nil {
		spec.edit(m)
	}
	succeed(t, r.Client.Create(t.Context(), m))
	return s
}

func (s *server) secret() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: clusterconfig.MetalNamespace, Name: s.name}}
}

// order places an operation. Its parameters are written "bootTimeout=1s".
func (s *server) order(kind v1alpha3.OperationKind, parameters ...string) *v1alpha3.MachineOperation {
	s.t.Helper()
	spec := opSpec{MachineRef: s.name, OperationKind: kind, Parameters: map[string]string{}}
	for _, parameter := range parameters {
		key, value, _ := strings.Cut(parameter, "=")
		spec.Parameters[key] = value
	}
	return placeOrder(s.t, s.rack.ControlPlane, spec)
}

// await waits until something holds of an operation, and updates op. It gives up if the operation ends first.
func (s *server) await(op *v1alpha3.MachineOperation, what string, holds func() bool) {
	s.t.Helper()
	lab.Await(s.t, op.Name+" "+what, func() error {
		var now v1alpha3.MachineOperation
		if err := s.rack.Client.Get(s.t.Context(), client.ObjectKeyFromObject(op), &now); err != nil {
			return err
		}
		if *op = now; !holds() && !op.Status.IsTerminal() {
			return fmt.Errorf("it is %s at %s, after the orders %q: %s", op.Status.Phase, stepOf(op), s.bmc.Orders(), op.Status.Message)
		}
		return nil
	})
	if !holds() {
		s.t.Fatalf("waited for %s %s, but it is %s at %s, after the orders %q: %s", op.Name, what, op.Status.Phase, stepOf(op), s.bmc.Orders(), op.Status.Message)
	}
}

func (s *server) reaches(op *v1alpha3.MachineOperation, h *hold, step string) {
	s.t.Helper()
	s.await(op, "to be held at "+step, func() bool { return h.isReached() == nil && stepOf(op) == step })
}

func (s *server) completes(op *v1alpha3.MachineOperation) {
	s.t.Helper()
	s.await(op, "to complete", func() bool { return op.Status.Phase == opComplete })
}

func (s *server) fails(op *v1alpha3.MachineOperation, reason string, says ...string) {
	s.t.Helper()
	s.await(op, "to fail", func() bool { return op.Status.Phase == opFailed })
	got := meta.FindStatusCondition(op.Status.Conditions, v1alpha3.MachineOperationConditionCompleted)
	s.t.Logf("%s: %s", got.Reason, got.Message)
	if got.Reason != reason || slices.ContainsFunc(says, func(phrase string) bool { return !strings.Contains(got.Message, phrase) }) {
		s.t.Errorf("want the reason %s, and the words %q", reason, says)
	}
}

func (s *server) wantOrders(want ...string) {
	s.t.Helper()
	if got := s.bmc.Orders(); !slices.Equal(got, want) {
		s.t.Errorf("the BMC took the orders %q, want %q", got, want)
	}
}

func (s *server) wantPower(want bmcsim.PowerState) {
	s.t.Helper()
	if got := s.bmc.Power(); got != want {
		s.t.Errorf("the power is %s, want %s", got, want)
	}
}

func (s *server) wantUntouched(disks ...installer.Disk) {
	s.t.Helper()
	for _, disk := range disks {
		if content, err := os.ReadFile(disk.Path); err != nil || !bytes.Equal(content, oldDisk(disk.Size)) {
			s.t.Errorf("%s has changed (%v)", disk.IDs[0], err)
		}
	}
}

// wantTidy checks what holds after any operation, however it has ended.
func (s *server) wantTidy() {
	s.t.Helper()
	if media, override, sessions := s.bmc.Mounted(), s.bmc.Override(), s.bmc.Sessions(); len(media)+len(sessions) > 0 || override.Active() && override.Target != "Hdd" {
		s.t.Errorf("the BMC is left with the media %q, the override %+v and the sessions %q", media, override, sessions)
	}
	s.wantNothingServed()
}

// wantNothingServed tries every ISO and ticket that the server was ever given.
func (s *server) wantNothingServed() {
	s.t.Helper()
	refused := func(method, url, secret, body string) {
		s.t.Helper()
		if status, err := askMetal(s.t.Context(), method, url, secret, body); status/100 != 4 {
			s.t.Errorf("%s %s still gives %d (%v)", method, url, status, err)
		}
	}
	for _, insert := range s.bmc.Requests(bmcsim.Insert) {
		refused(http.MethodGet, insert.Detail, "", "")
	}
	for _, ticket := range s.ticketsSeen() {
		refused(http.MethodGet, ticket.Server+imaging.PathDisk, ticket.Secret, "")
		refused(http.MethodPost, ticket.Server+imaging.PathClaim, ticket.Secret, `{"bootID":"stray","disk":"/dev/sda"}`)
	}
}
