package netboot

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
)

// address is not valid for an absent or zero IP.
func address(ip net.IP) netip.Addr {
	a, _ := netip.AddrFromSlice(ip.To4())
	if a.IsUnspecified() {
		return netip.Addr{}
	}
	return a
}

// reply starts an answer with what all have in common. The library writes option 82 last, as relays expect.
func (in arrival) reply(kind dhcpv4.MessageType, server netip.Addr) *dhcpv4.DHCPv4 {
	reply := &dhcpv4.DHCPv4{
		OpCode: dhcpv4.OpcodeBootReply, HWType: iana.HWTypeEthernet, ClientHWAddr: in.ClientHWAddr,
		TransactionID: in.TransactionID, Flags: in.Flags, GatewayIPAddr: in.GatewayIPAddr,
		Options: dhcpv4.OptionsFromList(dhcpv4.OptMessageType(kind), dhcpv4.OptServerIdentifier(server.AsSlice())),
	}
	for _, code := range quirks.echoed {
		if value := in.Options[code]; len(value) > 0 {
			reply.Options[code] = value
		}
	}
	return reply
}

// unicast reports whether the request was sent to this machine alone.
func (in arrival) unicast() bool {
	to := in.to.Addr()
	return to != broadcast && !slices.ContainsFunc(in.local, func(p netip.Prefix) bool {
		return p.Bits() < 31 && p.Contains(to) && !p.Contains(to.Next())
	})
}

// source is the address to answer from: the one that was asked, or else the interface's nearest to the host.
func (in arrival) source(h Host) netip.Addr {
	if in.unicast() {
		return in.to.Addr()
	}
	for _, p := range in.local {
		if h.Link.Address.Contains(p.Addr()) || !h.Link.Address.IsValid() && h.Boot != nil && h.Boot.Server == p.Addr() {
			return p.Addr()
		}
	}
	if len(in.local) > 0 {
		return in.local[0].Addr()
	}
	return netip.Addr{}
}

// destination follows RFC 2131, section 4.1. A client without an address is answered by broadcast, which needs no raw
// socket.
func (in arrival) destination(reply *dhcpv4.DHCPv4) netip.AddrPort {
	relay, held := address(in.GatewayIPAddr), address(in.ClientIPAddr)
	switch {
	case in.to.Port() == pxePort && !in.from.Addr().IsUnspecified():
		return in.from // No relay serves this port, whatever the client has copied from its offer.
	case relay.IsValid():
		return netip.AddrPortFrom(relay, dhcpv4.ServerPort)
	case held.IsValid() && reply.MessageType() == dhcpv4.MessageTypeAck:
		return netip.AddrPortFrom(held, dhcpv4.ClientPort)
	}
	return netip.AddrPortFrom(broadcast, dhcpv4.ClientPort)
}

// network reports whether the lease is of use where the client is, and says where that is.
func (in arrival) network(lease netip.Prefix) (where string, fits bool) {
	if relay := address(in.GatewayIPAddr); relay.IsValid() {
		// A relay that speaks from another address names the client's network apart (RFC 3527).
		if info := in.RelayAgentInfo(); info != nil {
			if link := address(info.Get(dhcpv4.LinkSelectionSubOption)); link.IsValid() {
				return fmt.Sprintf("on the network of %s, through the relay %s", link, relay), lease.Contains(link)
			}
		}
		return fmt.Sprintf("through the relay %s", relay), lease.Contains(relay)
	}
	if in.unicast() && address(in.ClientIPAddr).IsValid() && in.MessageType() != dhcpv4.MessageTypeDiscover {
		return "", true // A renewal, which routers may have carried.
	}
	return fmt.Sprintf("on the network of %v", in.local), slices.ContainsFunc(in.local, func(p netip.Prefix) bool {
		return lease.Contains(p.Addr())
	})
}
