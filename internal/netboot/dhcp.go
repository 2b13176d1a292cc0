package netboot

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/net/ipv4"
)

// serveDHCP answers on port 67 or 4011 until the socket is closed.
func (s *Server) serveDHCP(socket *net.UDPConn) error {
	conn, port := ipv4.NewPacketConn(socket), socket.LocalAddr().(*net.UDPAddr).AddrPort().Port()
	if err := conn.SetControlMessage(ipv4.FlagDst|ipv4.FlagInterface, true); err != nil && !errors.Is(err, net.ErrClosed) {
		return fmt.Errorf("preparing UDP port %d: %w", port, err)
	}
	packet := make([]byte, 4096)
	for {
		n, via, from, err := conn.ReadFrom(packet)
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading UDP port %d: %w", port, err)
		}
		request, err := dhcpv4.FromBytes(packet[:n])
		if err != nil || via == nil {
			continue
		}
		h, known := s.hosts.ByMAC(request.ClientHWAddr.String())
		if !known {
			continue
		}
		in := arrival{DHCPv4: request, from: from.(*net.UDPAddr).AddrPort(), to: netip.AddrPortFrom(address(via.Dst), port)}
		if in.local, err = addressesOf(via.IfIndex); err == nil {
			err = s.answerDHCP(conn, via.IfIndex, in, h)
		}
		if err != nil {
			s.trouble(h, "its DHCP request could not be answered: "+err.Error())
		}
	}
}

func (s *Server) answerDHCP(conn *ipv4.PacketConn, ifIndex int, in arrival, h Host) error {
	a := s.policy.decide(in, h)
	if a.reply != nil {
		via := &ipv4.ControlMessage{Src: a.from.AsSlice()}
		if a.to.Addr() == broadcast {
			via.IfIndex = ifIndex // All else follows the routes.
		}
		if _, err := conn.WriteTo(a.reply.ToBytes(), via, net.UDPAddrFromAddrPort(a.to)); err != nil {
			return err
		}
		s.log.Debug("answered DHCP", "machine", h.Name, "mac", h.Link.MAC, "request", in.MessageType(), "reply", a.reply.MessageType(), "to", a.to)
	}
	if a.offered != "" && in.MessageType() == dhcpv4.MessageTypeDiscover {
		s.offered(h, a.offered)
	}
	if a.trouble != "" {
		s.trouble(h, a.trouble)
	}
	return nil
}

func (s *Server) offered(h Host, firmware string) {
	if s.memory.offered(h.Boot.ID) < quirks.fruitlessOffers {
		s.hosts.Saw(h, Discovered, fmt.Sprintf("%s on %s asked what to boot", firmware, h.Link.MAC))
		return
	}
	advice := "check that answers reach it, and that no firewall keeps it from " + h.Boot.Server.String()
	if s.policy.mode == Proxy || !h.Link.Address.IsValid() {
		advice = "check that another DHCP server gives it an address and no boot file; some firmware cannot use proxyDHCP, and needs a lease in full mode"
	}
	s.trouble(h, fmt.Sprintf("%s on %s keeps asking what to boot, and fetches nothing; %s", firmware, h.Link.MAC, advice))
}

// addressesOf reads an interface's IPv4 addresses anew each time, since they change while the server runs.
func addressesOf(ifIndex int) (local []netip.Prefix, err error) {
	all, err := (&net.Interface{Index: ifIndex}).Addrs()
	for _, a := range all {
		if p, err := netip.ParsePrefix(a.String()); err == nil && p.Addr().Is4() {
			local = append(local, p)
		}
	}
	return local, err
}
