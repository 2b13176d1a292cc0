package api_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/seed"
	"github.com/berth-project/berth/test/lab/rig"
)

func TestSeedPassesItsReadersChecks(t *testing.T) {
	t.Parallel()
	in := seed.Input{
		InstanceID: "1", Hostname: "rack-7", Reporter: imaging.Reporter{Server: "https://192.0.2.9", Pin: enroll.HashKey(nil), Secret: "s"},
		Links: []imaging.Link{
			{MAC: "52:54:00:12:34:56", Address: netip.MustParsePrefix("192.0.2.7/24"), Gateway: netip.MustParseAddr("192.0.2.1")},
			{MAC: "52:54:00:12:34:58", Address: netip.MustParsePrefix("198.51.100.7/24"), Gateway: netip.MustParseAddr("198.51.100.1")},
			{MAC: "52:54:00:12:34:57"},
		},
	}
	in.Install.Config = config.New()
	in.Install.Config.Controller = config.Controller{URL: "https://berth.test", CAHash: string(enroll.HashKey(nil))}
	reads := func(text []byte, command string, parts ...string) {
		t.Helper()
		out, err := rig.CheckUserData(t.Context(), command, string(text))
		for _, part := range parts {
			if err != nil || !strings.Contains(string(out), part) {
				t.Fatalf("%s: want %q, got %v\n%s", command, part, err, out)
			}
		}
	}

	noCloud, err := seed.Render(in)
	succeed(t, err)
	reads(noCloud.NoCloud[1].Content, "cloud-init schema --config-file /tmp/user-data", "Valid")
	reads(noCloud.NoCloud[3].Content, `cloud-init devel net-convert -p /tmp/user-data -k yaml -D debian -O networkd -d /tmp/out &&
		cat /tmp/out/etc/systemd/network/* | grep -E '^(MAC|Address|Gateway|DHCP=ipv4)' | xargs`,
		"Address=192.0.2.7/24 MACAddress=52:54:00:12:34:56 Gateway=192.0.2.1 Address=198.51.100.7/24 MACAddress=52:54:00:12:34:58 MACAddress=52:54:00:12:34:57 DHCP=ipv4")

	in.Format = v1alpha3.ProvisioningFormatIgnition
	in.UserData = []byte(`{"ignition": {"version": "3.1.0"}, "storage": {"files": [{"path": "/etc/hostname", "contents": {"source": "data:,my-own"}}]}}`)
	ignition, err := seed.Render(in)
	succeed(t, err)
	reads(ignition.Ignition, `ignition-validate /tmp/user-data && mount -t tmpfs tmpfs /proc && touch /proc/cmdline &&
		cd /tmp && mkdir -p root/etc/selinux && echo SELINUXTYPE=x >root/etc/selinux/config &&
		ln -s /bin/true setfiles && for stage in fetch-offline files; do PATH=/tmp:$PATH IGNITION_CONFIG_FILE=user-data \
		$(find /usr/lib -type f -name ignition) -platform file -root /tmp/root -stage $stage -log-to-stdout -config-cache cache -state-file state >log || cat log; done &&
		grep -r . root/etc/hostname root/etc/systemd/system-preset root/etc/systemd/network`,
		"hostname:my-own", "enable berth-first-boot.service", "enable berth-report.service", "Address=192.0.2.7/24")
}
