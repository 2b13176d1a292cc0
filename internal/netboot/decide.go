package netboot

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
)

const (
	pxePort  = 4011
	pxeClass = "PXEClient"
	// leaseTime lets a running host keep its address through a long absence of the controller.
	leaseTime = 7 * 24 * time.Hour
)

var broadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// arrival is a DHCP request, and the way that it came.
type arrival struct {
	*dhcpv4.DHCPv4
	from netip.AddrPort
	// to is the packet's destination, which may be a broadcast address.
	to netip.AddrPort
	// local holds the addresses of the interface that took it in.
	local []netip.Prefix
}

// answer is what to do about an arrival.
type answer struct {
	// reply is nil for silence.
	reply *dhcpv4.DHCPv4
	// from is not valid where the kernel is to choose.
	from netip.Addr
	to   netip.AddrPort
	// offered names the firmware, if the reply offers it something to boot.
	offered string
	trouble string
}

// policy is all that decides on an answer, apart from the request and its host.
type policy struct {
	mode    Mode
	address netip.Addr
	urls    urls
}

// decide answers a request from a known host.
func (p policy) decide(in arrival, h Host) answer {
	if in.OpCode != dhcpv4.OpcodeBootRequest {
		return answer{}
	}
	from := in.source(h)
	server := p.address
	if !server.IsValid() {
		server = from
	}
	if !server.IsValid() {
		return answer{trouble: "its DHCP request arrived on an interface that has no IPv4 address"}
	}
	var a answer
	if p.mode == Full && h.Link.Address.IsValid() && in.to.Port() != pxePort {
		a = p.lease(in, h, server)
	} else {
		a = p.proxy(in, h, server)
	}
	if a.reply != nil {
		a.from, a.to = from, in.destination(a.reply)
	}
	return a
}

// lease answers as the host's own DHCP server.
func (p policy) lease(in arrival, h Host, server netip.Addr) answer {
	lease, held := h.Link.Address, address(in.ClientIPAddr)
	kind := dhcpv4.MessageTypeAck
	switch in.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case dhcpv4.MessageTypeRequest:
		if chosen := address(in.ServerIdentifier()); chosen.IsValid() && chosen != server {
			return answer{trouble: ifBooting(h, "it took the offer of another DHCP server, %s; if that one is to stay, use proxy mode", chosen)}
		}
	case dhcpv4.MessageTypeInform:
		if held != lease.Addr() {
			return answer{}
		}
	case dhcpv4.MessageTypeDecline:
		if address(in.ServerIdentifier()) != server {
			return answer{}
		}
		return answer{trouble: fmt.Sprintf("it declined %s, because another device on its network uses that address", lease.Addr())}
	default:
		return answer{}
	}
	if network, fits := in.network(lease); !fits {
		return answer{trouble: fmt.Sprintf("it asks for an address %s, where its lease %s does not belong; check dhcpLeases and the switch port's VLAN", network, lease)}
	}
	wanted := address(in.RequestedIPAddress())
	if !wanted.IsValid() {
		wanted = held
	}
	if in.MessageType() == dhcpv4.MessageTypeRequest && wanted != lease.Addr() {
		nak := in.reply(dhcpv4.MessageTypeNak, server)
		nak.SetBroadcast() // A relay could not reach the client at an address that is wrong.
		return answer{reply: nak}
	}

	reply := in.reply(kind, server)
	if kind == dhcpv4.MessageTypeAck {
		reply.ClientIPAddr = in.ClientIPAddr
	}
	if in.MessageType() != dhcpv4.MessageTypeInform {
		reply.YourIPAddr = lease.Addr().AsSlice()
		reply.UpdateOption(dhcpv4.OptIPAddressLeaseTime(leaseTime))
	}
	reply.UpdateOption(dhcpv4.OptSubnetMask(net.CIDRMask(lease.Bits(), 32)))
	if h.Link.Gateway.Is4() {
		reply.UpdateOption(dhcpv4.OptRouter(h.Link.Gateway.AsSlice()))
	}
	var resolvers []net.IP
	for _, a := range h.Link.DNS {
		if a.Is4() {
			resolvers = append(resolvers, a.AsSlice())
		}
	}
	if len(resolvers) > 0 {
		reply.UpdateOption(dhcpv4.OptDNS(resolvers...))
	}
	a := p.addBootFile(in, h.Boot, reply)
	a.reply = reply
	return a
}

// proxy tells firmware what to boot, and leaves its address to another server.
func (p policy) proxy(in arrival, h Host, server netip.Addr) answer {
	var reply *dhcpv4.DHCPv4
	switch kind, direct := in.MessageType(), in.to.Port() == pxePort; {
	case !direct && kind == dhcpv4.MessageTypeDiscover:
		reply = in.reply(dhcpv4.MessageTypeOffer, server)
		reply.SetBroadcast() // There is no address at which a relay could reach the client.
	case direct && (kind == dhcpv4.MessageTypeRequest || kind == dhcpv4.MessageTypeInform):
		reply = in.reply(dhcpv4.MessageTypeAck, server)
		reply.ClientIPAddr = in.ClientIPAddr
	default:
		return answer{}
	}
	reply.UpdateOption(dhcpv4.OptClassIdentifier(pxeClass))
	a := p.addBootFile(in, h.Boot, reply)
	if a.offered != "" {
		a.reply = reply
	}
	return a
}

// addBootFile names the installer in a reply, if the client is firmware that can start it.
func (p policy) addBootFile(in arrival, b *Boot, reply *dhcpv4.DHCPv4) (a answer) {
	script := slices.ContainsFunc(quirks.scriptClasses, func(class string) bool {
		return bytes.Contains(in.Options.Get(dhcpv4.OptionUserClassInformation), []byte(class))
	})
	byHTTP := strings.HasPrefix(in.ClassIdentifier(), quirks.httpClass)
	if b == nil || !script && !byHTTP && !strings.HasPrefix(in.ClassIdentifier(), pxeClass) {
		return a
	}
	var fits bool
	if fits, a.trouble = in.runs(b.Architecture); !fits {
		return a
	}
	var file string
	switch {
	case script:
		a.offered, file = "iPXE", p.urls.of(*b, scriptName)
	case byHTTP:
		a.offered, file = "UEFI HTTP boot", p.urls.of(*b, isoName)
	default:
		a.offered, file = "PXE", pathOf(*b, loaders[b.Architecture].first)
	}
	if byHTTP {
		reply.UpdateOption(dhcpv4.OptClassIdentifier(quirks.httpClass))
	}
	reply.ServerIPAddr, reply.BootFileName = b.Server.AsSlice(), file
	reply.UpdateOption(dhcpv4.OptBootFileName(file + quirks.nameEnd))
	return a
}

// runs reports whether the client can run the architecture's loader. Where its code tells nothing, the Machine's word
// stands.
func (in arrival) runs(architecture string) (fits bool, trouble string) {
	codes := in.ClientArch()
	if len(codes) == 0 {
		return true, fmt.Sprintf("its firmware names no architecture, and is offered the %s UEFI loader, as the Machine says", architecture)
	}
	for _, code := range codes {
		if quirks.firmware[code].architecture == architecture {
			return true, ""
		}
	}
	switch f, known := quirks.firmware[codes[0]]; {
	case !known, f == bios && architecture == quirks.poseAsBIOS:
		return true, fmt.Sprintf("its firmware sends the architecture code %d, which does not tell what it runs, and is offered the %s UEFI loader, as the Machine says", codes[0], architecture)
	case f == bios:
		return false, "it boots in legacy BIOS mode; set its firmware to UEFI"
	case f.architecture == "":
		return false, fmt.Sprintf("its firmware is %s (code %d); only amd64 and arm64 UEFI can start the installer", f.name, codes[0])
	default:
		return false, fmt.Sprintf("its firmware is %s, but the Machine's architecture is %s; correct the Machine", f.name, architecture)
	}
}

func ifBooting(h Host, format string, server netip.Addr) string {
	if h.Boot == nil {
		return ""
	}
	return fmt.Sprintf(format, server)
}
