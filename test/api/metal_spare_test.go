package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab/bmcsim"
)

func (r *rack) hopelessReplaceStopsNoHost(t *testing.T) {
	running := bmcsim.Options{On: true}
	unlicensed := r.newServer(t, serverSpec{bmc: bmcsim.Options{On: true, Faults: bmcsim.Faults{Unlicensed: "VirtualMedia"}}})
	unlicensed.fails(unlicensed.order(replace), "BMCRefused", "licence", "No disk was touched")

	pxe := r.newServer(t, serverSpec{bmc: running, edit: func(m *v1alpha3.Machine) { m.Spec.Host.Netboot.BootProtocol = v1alpha3.PXEBootProtocolPXE }})
	pxe.fails(pxe.order(replace), "InvalidSpec", "--dhcp off")

	crowded := r.newServer(t, serverSpec{bmc: running, edit: func(m *v1alpha3.Machine) {
		for i := range 15 {
			m.Spec.Host.Netboot.DHCPLeases = append(m.Spec.Host.Netboot.DHCPLeases, v1alpha3.DHCPLease{
				MAC: fmt.Sprintf("02:ff:00:00:00:%02x", i), IPv4: fmt.Sprint("198.51.100.", 100+i), SubnetMask: "255.255.255.0", Gateway: "198.51.100.1",
			})
		}
	}})
	crowded.fails(crowded.order(replace), "InvalidSpec", "dhcpLeases", "command line")

	neighbour := r.newServer(t, serverSpec{bmc: running})
	copied := r.newServer(t, serverSpec{edit: func(m *v1alpha3.Machine) { m.Spec.Host.Netboot.Redfish.URL = neighbour.bmc.URL + "/redfish/v1/" }})
	copied.fails(copied.order(replace), "InvalidSpec", neighbour.name, neighbour.bmc.URL)

	for _, s := range []*server{unlicensed, pxe, crowded, neighbour} {
		s.wantOrders()
	}
}

func (r *rack) strandedHostIsRestarted(t *testing.T) {
	s := r.newServer(t, serverSpec{bmc: bmcsim.Options{On: true}})
	h := s.holdAt(inFirmware)
	op := s.order(replace)
	s.reaches(op, h, "Booting/WaitingRepave")
	succeed(t, r.Client.Delete(t.Context(), op))
	awaitGone(t, r.ControlPlane, op)
	if got, want := s.resets(), []string{"GracefulShutdown", "On", "GracefulShutdown", "On"}; !slices.Equal(got, want) {
		t.Errorf("the resets were %q, want %q", got, want)
	}
	if boots := s.bmc.Boots(); boots[len(boots)-1].FromDisc {
		t.Error("the last boot was the installer's")
	}
}

func (r *rack) refusedCertificateIsForgotten(t *testing.T) {
	s := r.newServer(t, serverSpec{edit: func(m *v1alpha3.Machine) { m.Spec.Host.Netboot.Redfish.CertFingerprint = strings.Repeat("0", 64) }})
	s.fails(s.order(powerOn), "BMCCertificateChanged")
	editMachine(t, r.ControlPlane, s.name, fmt.Sprintf(`{"spec":{"host":{"netboot":{"redfish":{"certFingerprint":%q}}}}}`, s.bmc.Fingerprint()))
	s.completes(s.order(powerOn))
	if pins := readMachine(t, r.ControlPlane, s.name).Status.Redfish; pins != nil && pins.RefusedFingerprint != "" {
		t.Errorf("the BMC shows the pinned certificate, and the Machine still has %+v", pins)
	}
}
