package netboot

import (
	"bytes"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
)

// FuzzRequests covers DHCP packets, and the file names of TFTP and HTTP.
func FuzzRequests(f *testing.F) {
	for i, kind := range []dhcpv4.MessageType{discover, request, dhcpv4.MessageTypeInform, dhcpv4.MessageTypeDecline} {
		packet, err := dhcpv4.New(dhcpv4.WithMessageType(kind), dhcpv4.WithGatewayIP(net.IPv4(10, 1, 0, 254)),
			dhcpv4.WithClientIP(net.IPv4(10, 1, 0, 7)), dhcpv4.WithOption(dhcpv4.OptClassIdentifier("PXEClient")),
			dhcpv4.WithOption(dhcpv4.OptClientArch(7)), dhcpv4.WithGeneric(dhcpv4.OptionRelayAgentInformation, []byte{5, 4, 10, 1, 0, 1}))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(packet.ToBytes(), []string{loader, `\berth\x\..\..\etc\passwd`, "//grub.cfg\xff", "berth"}[i], i%2 == 0, i > 1)
	}
	f.Fuzz(func(t *testing.T, packet []byte, asked string, booting, proxy bool) {
		if id, name := parseName(asked); strings.ContainsAny(id+name, `/\`) || !strings.Contains(asked, id) {
			t.Errorf("%q is read as the file %q of %q", asked, name, id)
		}
		parsed, err := dhcpv4.FromBytes(packet)
		if err != nil {
			return
		}
		for _, port := range []uint16{dhcpv4.ServerPort, pxePort} {
			s := scene{policy{mode: Full, urls: urls{8880}}, arrival{
				parsed, netip.MustParseAddrPort("0.0.0.0:68"), netip.AddrPortFrom(broadcast, port), []netip.Prefix{netip.MustParsePrefix("10.1.0.1/24")},
			}, testHost()}
			if proxy {
				asProxy(&s)
			}
			if !booting {
				idle(&s)
			}
			a := s.decide(s.in, s.host)
			if strings.ContainsFunc(a.trouble, func(r rune) bool { return r < ' ' }) {
				t.Errorf("the trouble is %q", a.trouble)
			}
			if a.reply == nil {
				continue
			}
			reply, err := dhcpv4.FromBytes(a.reply.ToBytes())
			must(t, err)
			given := address(reply.YourIPAddr)
			if given.IsValid() && (proxy || given != s.host.Link.Address.Addr()) || !booting && reply.BootFileName != "" ||
				reply.TransactionID != parsed.TransactionID || !bytes.Equal(reply.ClientHWAddr, parsed.ClientHWAddr) {
				t.Errorf("%s\nis answered with %s", parsed.Summary(), reply.Summary())
			}
		}
	})
}
