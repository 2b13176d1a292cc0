package netboot

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
)

const (
	discover = dhcpv4.MessageTypeDiscover
	request  = dhcpv4.MessageTypeRequest
	loader   = "berth/" + testID + "/bootx64.efi"
)

// scene is a broadcast from the test host, which a change turns into a case.
type scene struct {
	policy
	in   arrival
	host Host
}

type change func(*scene)

func play(t *testing.T, kind dhcpv4.MessageType, changes ...change) answer {
	t.Helper()
	mac, _ := net.ParseMAC(testMAC)
	packet, err := dhcpv4.New(dhcpv4.WithHwAddr(mac), dhcpv4.WithMessageType(kind))
	must(t, err)
	s := scene{policy{mode: Full, urls: urls{8880}}, arrival{
		packet, netip.MustParseAddrPort("0.0.0.0:68"), netip.AddrPortFrom(broadcast, 67),
		[]netip.Prefix{netip.MustParsePrefix("192.168.0.1/24"), netip.MustParsePrefix("10.1.0.1/24")},
	}, testHost()}
	for _, c := range changes {
		c(&s)
	}
	return s.decide(s.in, s.host)
}

func option(code uint8, value string) change {
	return func(s *scene) { s.in.Options[code] = []byte(value) }
}

func ipOption(code uint8, ip string) change { return option(code, string(addr(ip).AsSlice())) }

func rom(class string, codes ...iana.Arch) change {
	return func(s *scene) {
		s.in.UpdateOption(dhcpv4.OptClassIdentifier(class + ":Arch:00000:UNDI:003016"))
		if len(codes) > 0 {
			s.in.UpdateOption(dhcpv4.OptClientArch(codes...))
		}
	}
}

func sent(from, to string) change {
	return func(s *scene) { s.in.from, s.in.to = netip.MustParseAddrPort(from), netip.MustParseAddrPort(to) }
}

func relayedBy(relay string) change {
	return func(s *scene) {
		s.in.GatewayIPAddr = net.ParseIP(relay)
		sent(relay+":67", "192.168.0.1:67")(s)
	}
}

func holding(ip string) change { return func(s *scene) { s.in.ClientIPAddr = net.ParseIP(ip) } }
func idle(s *scene)            { s.host.Boot = nil }
func asProxy(s *scene)         { s.mode = Proxy }
func arm(s *scene)             { s.host.Boot.Architecture = "arm64" }
func unleased(s *scene)        { s.host.Link.Address = netip.Prefix{} }
func elsewhere(s *scene)       { s.in.local = s.in.local[:1] }

var pxe = rom("PXEClient", 7)

// outline gives an answer in one line.
func outline(a answer) string {
	if a.reply == nil {
		return "silence"
	}
	line := fmt.Sprintf("%s %s>%s", a.reply.MessageType(), a.from, a.to)
	if given := address(a.reply.YourIPAddr); given.IsValid() {
		line += " gives " + given.String()
	}
	return strings.Join(strings.Fields(line+" "+a.reply.ClassIdentifier()+" "+a.reply.BootFileName), " ")
}

type exchange struct {
	name          string
	kind          dhcpv4.MessageType
	changes       []change
	want, trouble string
}

func check(t *testing.T, exchanges []exchange) {
	t.Helper()
	for _, e := range exchanges {
		a := play(t, e.kind, e.changes...)
		if got := outline(a); got != e.want {
			t.Errorf("%s:\n got %s\nwant %s", e.name, got, e.want)
		}
		if !strings.Contains(a.trouble, e.trouble) || e.trouble == "" && a.trouble != "" {
			t.Errorf("%s: the trouble is %q, want %q", e.name, a.trouble, e.trouble)
		}
	}
}

const (
	toAll = " 10.1.0.1>255.255.255.255:68"
	offer = "OFFER" + toAll + " gives 10.1.0.7"
)

func TestLeases(t *testing.T) {
	ours, unicast := ipOption(54, "10.1.0.1"), sent("10.1.0.7:68", "10.1.0.1:67")
	check(t, []exchange{
		{"an OS gets no boot file", discover, nil, offer, ""},
		{"firmware", discover, []change{pxe}, offer + " " + loader, ""},
		{"firmware of an installed host", discover, []change{pxe, idle}, offer, ""},
		{"a wish for another address", discover, []change{ipOption(50, "10.1.0.9")}, offer, ""},
		{"the subnet's broadcast", discover, []change{sent("0.0.0.0:68", "10.1.0.255:67")}, offer, ""},
		{"selecting", request, []change{pxe, ours, ipOption(50, "10.1.0.7")}, "ACK" + toAll + " gives 10.1.0.7 " + loader, ""},
		{"rebooting", request, []change{ipOption(50, "10.1.0.7")}, "ACK" + toAll + " gives 10.1.0.7", ""},
		{"rebooting with an old address", request, []change{ipOption(50, "10.1.0.9")}, "NAK" + toAll, ""},
		{"renewing", request, []change{unicast, holding("10.1.0.7")}, "ACK 10.1.0.1>10.1.0.7:68 gives 10.1.0.7", ""},
		{"rebinding", request, []change{holding("10.1.0.7")}, "ACK 10.1.0.1>10.1.0.7:68 gives 10.1.0.7", ""},
		{"renewing an old address", request, []change{unicast, holding("10.1.0.9")}, "NAK" + toAll, ""},
		{"another server chosen", request, []change{idle, ipOption(54, "10.1.0.2"), ipOption(50, "10.1.0.9")}, "silence", ""},
		{"another server chosen by firmware", request, []change{pxe, ipOption(54, "10.1.0.2")}, "silence", "10.1.0.2; if that one is to stay, use proxy mode"},
		{"asking for settings only", dhcpv4.MessageTypeInform, []change{holding("10.1.0.7")}, "ACK 10.1.0.1>10.1.0.7:68", ""},
		{"an address in use", dhcpv4.MessageTypeDecline, []change{ours}, "silence", "another device on its network uses"},
		{"leaving", dhcpv4.MessageTypeRelease, []change{ours}, "silence", ""},
		{"a reply", discover, []change{func(s *scene) { s.in.OpCode = dhcpv4.OpcodeBootReply }}, "silence", ""},
		{"the wrong VLAN", discover, []change{elsewhere}, "silence", "10.1.0.7/24 does not belong"},
		{"renewing across a router", request, []change{sent("10.1.0.7:68", "192.168.0.1:67"), holding("10.1.0.7"), elsewhere}, "ACK 192.168.0.1>10.1.0.7:68 gives 10.1.0.7", ""},
		{"asking the server alone, on another network", discover, []change{pxe, sent("192.168.0.9:68", "192.168.0.1:67"), holding("192.168.0.9"), elsewhere}, "silence", "does not belong"},
		{"selecting so", request, []change{pxe, sent("192.168.0.9:68", "192.168.0.1:67"), ipOption(50, "10.1.0.7"), elsewhere}, "silence", "does not belong"},
		{"an interface without an address", discover, []change{func(s *scene) { s.in.local = nil }}, "silence", "no IPv4 address"},
	})
	reply := play(t, discover, func(s *scene) { s.address = addr("10.1.0.3") }).reply
	got := fmt.Sprint(reply.ServerIdentifier(), reply.SubnetMask(), reply.Router(), reply.DNS(), reply.IPAddressLeaseTime(0))
	if want := "10.1.0.3 ffffff00 [10.1.0.254] [10.0.0.53 10.0.1.53] 168h0m0s"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFirmwareGetsItsLoader(t *testing.T) {
	amd64, arm64 := offer+" "+loader, offer+" berth/"+testID+"/bootaa64.efi"
	check(t, []exchange{
		{"7", discover, []change{rom("PXEClient", 7)}, amd64, ""},
		{"9", discover, []change{rom("PXEClient", 9)}, amd64, ""},
		{"11", discover, []change{rom("PXEClient", 11), arm}, arm64, ""},
		{"a list", discover, []change{rom("PXEClient", 0, 7)}, amd64, ""},
		{"BIOS", discover, []change{rom("PXEClient", 0)}, offer, "legacy BIOS mode; set its firmware to UEFI"},
		{"BIOS of an installed host", discover, []change{rom("PXEClient", 0), idle}, offer, ""},
		{"a Raspberry Pi", discover, []change{rom("PXEClient", 0), arm}, arm64, "code 0"},
		{"Arm for amd64", discover, []change{rom("PXEClient", 11)}, offer, "is arm64 UEFI, but the Machine's architecture is amd64"},
		{"x86 for arm64", discover, []change{pxe, arm}, offer, "is amd64 UEFI, but"},
		{"32 bits", discover, []change{rom("PXEClient", 6)}, offer, "32-bit x86 UEFI (code 6)"},
		{"an unknown code", discover, []change{rom("PXEClient", 999), arm}, arm64, "code 999"},
		{"no code", discover, []change{rom("PXEClient")}, amd64, "names no architecture"},
	})
}

func TestIPXEGetsAScript(t *testing.T) {
	script, ipxe := " http://10.1.0.1:8880/berth/"+testID+"/boot.ipxe", option(77, "iPXE")
	check(t, []exchange{
		{"7", discover, []change{pxe, ipxe}, offer + script, ""},
		{"9, with the class as RFC 3004 has it", discover, []change{rom("PXEClient", 9), option(77, "\x04iPXE")}, offer + script, ""},
		{"11", discover, []change{rom("PXEClient", 11), ipxe, arm}, offer + script, ""},
		{"by proxy", discover, []change{pxe, ipxe, asProxy}, "OFFER" + toAll + " PXEClient" + script, ""},
		{"BIOS, which could not boot the new disk", discover, []change{rom("PXEClient", 0), ipxe}, offer, "legacy BIOS"},
		{"an installed host", discover, []change{pxe, ipxe, idle}, offer, ""},
	})
}

func TestHTTPBootGetsAURL(t *testing.T) {
	iso := " HTTPClient http://10.1.0.1:8880/berth/" + testID + "/berth-installer.iso"
	check(t, []exchange{
		{"amd64", discover, []change{rom("HTTPClient", 16)}, offer + iso, ""},
		{"arm64", discover, []change{rom("HTTPClient", 19), arm}, offer + iso, ""},
		{"by proxy", discover, []change{rom("HTTPClient", 16), asProxy}, "OFFER" + toAll + iso, ""},
		{"an installed host", discover, []change{rom("HTTPClient", 16), idle}, offer, ""},
	})
}

func TestProxyAnswers(t *testing.T) {
	boot, direct := " PXEClient "+loader, sent("10.1.0.99:4011", "10.1.0.1:4011")
	check(t, []exchange{
		{"proxy mode", discover, []change{pxe, asProxy}, "OFFER" + toAll + boot, ""},
		{"full mode, without a lease", discover, []change{pxe, unleased}, "OFFER" + toAll + boot, ""},
		{"port 4011", request, []change{pxe, asProxy, direct, holding("10.1.0.99")}, "ACK 10.1.0.1>10.1.0.99:4011" + boot, ""},
		{"port 4011 in full mode", request, []change{pxe, direct}, "ACK 10.1.0.1>10.1.0.99:4011" + boot, ""},
		{"port 4011, naming the offer's relay", request, []change{pxe, asProxy, relayedBy("10.1.0.254"), direct}, "ACK 10.1.0.1>10.1.0.99:4011" + boot, ""},
		{"through a relay", discover, []change{pxe, asProxy, relayedBy("10.7.0.1")}, "OFFER 192.168.0.1>10.7.0.1:67" + boot, ""},
		{"the other server's request", request, []change{pxe, asProxy, ipOption(50, "10.1.0.99")}, "silence", ""},
		{"a request without a lease", request, []change{pxe, unleased, ipOption(50, "10.1.0.99")}, "silence", ""},
		{"an OS", discover, []change{asProxy}, "silence", ""},
		{"an installed host", discover, []change{pxe, asProxy, idle}, "silence", ""},
		{"an installed host on port 4011", request, []change{pxe, direct, idle}, "silence", ""},
		{"BIOS", discover, []change{rom("PXEClient", 0), asProxy}, "silence", "legacy BIOS"},
	})
	const uuid = "\x000123456789abcdef"
	got := play(t, discover, pxe, asProxy, option(97, uuid)).reply
	if string(got.Options[97]) != uuid || got.Options[43] != nil || got.Options[1] != nil || got.Options[51] != nil {
		t.Errorf("want option 97 back, and neither option 43 nor a lease's:\n%s", got.Summary())
	}
}

func TestRelayedAnswers(t *testing.T) {
	relay, toRelay := relayedBy("10.1.0.254"), " 192.168.0.1>10.1.0.254:67"
	check(t, []exchange{
		{"an offer", discover, []change{pxe, relay}, "OFFER" + toRelay + " gives 10.1.0.7 " + loader, ""},
		{"a refusal", request, []change{relay, ipOption(50, "10.1.0.9")}, "NAK" + toRelay, ""},
		{"another network", discover, []change{relayedBy("10.2.0.254")}, "silence", "through the relay 10.2.0.254"},
		{"link selection", discover, []change{relayedBy("10.2.0.254"), option(82, "\x05\x04\x0a\x01\x00\x00")}, "OFFER 192.168.0.1>10.2.0.254:67 gives 10.1.0.7", ""},
	})
	const port = "\x01\x05Gi0/7"
	for _, a := range []answer{
		play(t, discover, pxe, relay, option(82, port), option(97, "uuid")),
		play(t, discover, pxe, relay, option(82, port), asProxy),
		play(t, request, relay, option(82, port), ipOption(50, "10.1.0.9")),
	} {
		if !bytes.HasSuffix(bytes.TrimRight(a.reply.ToBytes(), "\x00"), []byte("\x52\x07"+port+"\xff")) || address(a.reply.GatewayIPAddr) != addr("10.1.0.254") {
			t.Errorf("want the relay's address, and option 82 last:\n%s", a.reply.Summary())
		}
		if !address(a.reply.YourIPAddr).IsValid() && !a.reply.IsBroadcast() {
			t.Errorf("the relay cannot deliver:\n%s", a.reply.Summary())
		}
	}
}

func TestBootFileIsNamedTwice(t *testing.T) {
	reply := play(t, discover, pxe).reply
	packet := reply.ToBytes()
	nextServer, file := net.IP(packet[20:24]), string(packet[108:236])
	if nextServer.String() != "10.1.0.1" || !strings.HasPrefix(file, loader+"\x00") || string(reply.Options[67]) != loader+"\x00" {
		t.Errorf("the next server is %s, the file %q, and option 67 %q", nextServer, file, reply.Options[67])
	}
}
