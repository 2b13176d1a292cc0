package order

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
)

const card = "52:54:00:ab:cd:ef"

func wantError(t *testing.T, name string, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("%s: the error is %v, want %q", name, err, want)
	}
}

func TestLinks(t *testing.T) {
	got, err := Links([]v1alpha3.DHCPLease{
		{MAC: " 52-54-00-AB-CD-EF\n", IPv4: "10.0.0.7", SubnetMask: "255.255.254.0", Gateway: "10.0.1.1", DNS: []string{"10.9.9.9"}},
		{MAC: "5254.0000.0001"},
	})
	want := []imaging.Link{
		{MAC: card, Address: netip.MustParsePrefix("10.0.0.7/23"), Gateway: netip.MustParseAddr("10.0.1.1"), DNS: []netip.Addr{netip.MustParseAddr("10.9.9.9")}},
		{MAC: "52:54:00:00:00:01"},
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})); err != nil || diff != "" {
		t.Errorf("error %v, difference:\n%s", err, diff)
	}

	_, err = Links([]v1alpha3.DHCPLease{
		{MAC: card, IPv4: "10.0.0.7", SubnetMask: "255.255.255.0", Gateway: "10.0.1.1"},
		{MAC: strings.ToUpper(card), IPv4: "10.0.0.7", SubnetMask: "255.255.255.0", DNS: []string{"dns.example.com"}},
		{MAC: "ff:ff:ff:ff:ff:ff", IPv4: "fd00::1", SubnetMask: "255.0.255.0"},
		{MAC: "00:00:00:00:00:00", Gateway: "10.0.0.1"},
	})
	for _, field := range []string{"0].gateway", "1].mac", "1].ipv4", "1].dns[0]", "2].mac", "2].ipv4", "2].subnetMask", "3].mac", "3].ipv4"} {
		wantError(t, field, err, "dhcpLeases["+field+": ")
	}
}

func machine() *v1alpha3.Machine {
	return &v1alpha3.Machine{ObjectMeta: metav1.ObjectMeta{Name: "rack-7"}, Spec: v1alpha3.MachineSpec{Host: &v1alpha3.HostSpec{
		Netboot: &v1alpha3.PXESpec{Image: "example.com/netboot-own", DHCPLeases: []v1alpha3.DHCPLease{{MAC: card}}},
	}}}
}

func TestReplaceChoosesImageAndFormat(t *testing.T) {
	const cloudInit, ignition = v1alpha3.ProvisioningFormatCloudInit, v1alpha3.ProvisioningFormatIgnition
	type host = v1alpha3.MachineConfigurationHostSpec
	for name, c := range map[string]struct {
		own, shared host
		observed    v1alpha3.ProvisioningFormat
		want        host
		refusal     string
	}{
		"nothing stated":       {want: host{Image: "example.com/netboot-own", ProvisioningFormat: cloudInit}},
		"as it was installed":  {observed: ignition, want: host{Image: "example.com/netboot-own", ProvisioningFormat: ignition}},
		"the configuration's":  {shared: host{Image: "example.com/b", ProvisioningFormat: ignition}, want: host{Image: "example.com/b", ProvisioningFormat: ignition}},
		"a format for any":     {own: host{Image: "example.com/a"}, shared: host{ProvisioningFormat: ignition}, want: host{Image: "example.com/a", ProvisioningFormat: ignition}},
		"another one's format": {own: host{Image: "example.com/a"}, shared: host{Image: "example.com/b", ProvisioningFormat: ignition}, want: host{Image: "example.com/a", ProvisioningFormat: cloudInit}},
		"a new image's format": {own: host{Image: "example.com/a"}, observed: ignition, refusal: "set provisioningFormat"},
		"no reference":         {own: host{Image: "not an image"}, refusal: "image: "},
	} {
		m := machine()
		m.Spec.Host.Image, m.Spec.Host.ProvisioningFormat, m.Status.ObservedProvisioningFormat = c.own.Image, c.own.ProvisioningFormat, c.observed
		got, err := Replace(m, &c.shared, clusterconfig.Metal{NetbootImage: "example.com/netboot"})
		wantError(t, name, err, c.refusal)
		if got := (host{Image: got.Netboot.Image, ProvisioningFormat: got.Format}); err == nil && got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestReplaceTakesTheDefaultNetbootImageWithItsOwnLogin(t *testing.T) {
	m := machine()
	m.Spec.PXE, m.Spec.Host = m.Spec.Host.Netboot, nil
	m.Spec.PXE.NetbootPullSecretRef = &v1alpha3.NamespacedSecretReference{Namespace: "mine", Name: "unused"}
	got, err := Replace(m, nil, clusterconfig.Metal{NetbootImage: "example.com/netboot", NetbootPullSecret: "login"})
	if n := got.Netboot; err != nil || n.NetbootImage != "example.com/netboot" || n.NetbootPullSecretRef.Name != "login" || m.Spec.PXE.NetbootImage != "" {
		t.Errorf("got %+v, %v; the Machine has %+v", n, err, m.Spec.PXE)
	}
	_, err = Replace(m, nil, clusterconfig.Metal{})
	wantError(t, "no default", err, "--netboot-image")

	m.Spec.PXE.DHCPLeases = nil
	_, err = Replace(m, nil, clusterconfig.Metal{})
	wantError(t, "no card", err, "dhcpLeases")

	m.Status.Identity = &v1alpha3.IdentityStatus{KeyType: v1alpha3.KeyTypeKeyFile}
	_, err = Replace(m, nil, clusterconfig.Metal{})
	wantError(t, "a key file", err, "a reinstall would erase")
}

func TestCheckHost(t *testing.T) {
	own, other := enroll.HashKey([]byte("own")), enroll.HashKey([]byte("other"))
	for name, c := range map[string]struct {
		change      func(*imaging.Hello)
		identity    v1alpha3.IdentitySpec
		pin         enroll.Hash
		owners      []string
		wantRefusal string
	}{
		"a new host":             {},
		"pinned and listed":      {pin: own, identity: v1alpha3.IdentitySpec{EKHash: strings.ToUpper(string(own))}, owners: []string{"rack-7"}},
		"pinned to another":      {pin: other, wantRefusal: "bound to " + string(other)},
		"another is listed":      {identity: v1alpha3.IdentitySpec{EKHash: string(other)}, wantRefusal: "bound to " + string(other)},
		"a neighbour's host":     {owners: []string{"rack-8"}, wantRefusal: "Machine rack-8"},
		"other cards":            {change: func(h *imaging.Hello) { h.MACs = h.MACs[:1] }, wantRefusal: "none of the cards"},
		"another processor":      {change: func(h *imaging.Hello) { h.Architecture = "arm64" }, wantRefusal: "arm64"},
		"no TPM":                 {change: func(h *imaging.Hello) { h.EKHash = "" }, wantRefusal: "usable TPM"},
		"no TPM, and none asked": {change: func(h *imaging.Hello) { h.EKHash = "" }, identity: v1alpha3.IdentitySpec{AllowKeyFile: true}},
		"the pinned TPM is gone": {change: func(h *imaging.Hello) { h.EKHash = "" }, identity: v1alpha3.IdentitySpec{AllowKeyFile: true}, pin: own, wantRefusal: "usable TPM"},
	} {
		m, hello := machine(), imaging.Hello{Architecture: "amd64", MACs: []string{"52:54:00:00:00:01", card}, EKHash: own}
		m.Spec.Identity, m.Status.Identity = &c.identity, &v1alpha3.IdentityStatus{KeyHash: string(c.pin)}
		if c.change != nil {
			c.change(&hello)
		}
		wantError(t, name, CheckHost(hello, m, m.Spec.Netboot(), c.owners), c.wantRefusal)
	}
}
