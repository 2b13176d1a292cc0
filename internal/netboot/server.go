package netboot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"syscall"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Server holds the sockets.
type Server struct {
	hosts     Directory
	log       *slog.Logger
	policy    policy
	blockSize int
	memory    memory
	// Anyone may ask TFTP to send a GRUB away, so dismissals are counted apart from the transfers of hosts.
	connections, transfers, dismissals gate

	http       net.Listener
	dhcp, tftp []*net.UDPConn
}

// Listen opens all ports or none. They stay open until Serve returns. It needs no privilege but that of binding a low port.
func Listen(c Config, hosts Directory, log *slog.Logger) (*Server, error) {
	s := &Server{
		hosts: hosts, log: log, policy: policy{mode: c.DHCP, address: c.Address.Unmap()},
		blockSize: cmp.Or(c.TFTPBlockSize, DefaultTFTPBlockSize),
	}
	switch {
	case c.DHCP != Full && c.DHCP != Proxy && c.DHCP != Off:
		return nil, fmt.Errorf("the DHCP mode is %q; use %s, %s or %s", c.DHCP, Full, Proxy, Off)
	case c.DHCP != Off && c.Address.IsValid() && address(c.Address.AsSlice()) != s.policy.address:
		return nil, fmt.Errorf("DHCP cannot send hosts to %s; give an IPv4 address that they can reach", c.Address)
	case s.blockSize < minBlockSize || s.blockSize > maxBlockSize:
		return nil, fmt.Errorf("the TFTP block size is %d; use %d to %d", s.blockSize, minBlockSize, maxBlockSize)
	}
	var err error
	if s.http, err = net.Listen("tcp", c.HTTPListen); err != nil {
		return nil, fmt.Errorf("opening the port for HTTP boot: %w", err)
	}
	s.policy.urls.port = s.http.Addr().(*net.TCPAddr).AddrPort().Port()
	if c.DHCP == Off {
		return s, nil
	}
	interfaces := slices.Compact(slices.Sorted(slices.Values(c.Interfaces)))
	if len(interfaces) == 0 {
		interfaces = []string{""}
	}
	for _, name := range interfaces {
		for _, port := range []int{dhcpv4.ServerPort, pxePort, tftpPort} {
			socket, err := listenUDP(name, port)
			switch {
			case err != nil:
				s.close()
				return nil, err
			case port == tftpPort:
				s.tftp = append(s.tftp, socket)
			default:
				s.dhcp = append(s.dhcp, socket)
			}
		}
	}
	return s, nil
}

// listenUDP binds to one interface, if named, so that another server may have the same port on the others.
func listenUDP(device string, port int) (*net.UDPConn, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var err error
		return cmp.Or(raw.Control(func(fd uintptr) {
			// From the first packet on, each must say at which address and interface it arrived.
			err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
			if err == nil && device != "" {
				err = unix.BindToDevice(int(fd), device)
			}
		}), err)
	}}
	socket, err := config.ListenPacket(context.Background(), "udp4", fmt.Sprintf(":%d", port))
	switch {
	case err == nil:
		return socket.(*net.UDPConn), nil
	case errors.Is(err, unix.ENODEV):
		return nil, fmt.Errorf("this machine has no network interface %q", device)
	case errors.Is(err, unix.EADDRINUSE):
		return nil, fmt.Errorf("%w; another DHCP or TFTP server runs on this machine: stop it, or confine each to interfaces of its own", err)
	case errors.Is(err, unix.EACCES):
		return nil, fmt.Errorf("%w; the port needs the capability NET_BIND_SERVICE", err)
	case errors.Is(err, unix.EPERM):
		return nil, fmt.Errorf("%w; before Linux 5.7, choosing an interface needs the capability NET_RAW", err)
	}
	return nil, err
}

// Serve answers until the context ends, which is no error, or a socket fails. It breaks off transfers under way.
func (s *Server) Serve(ctx context.Context) error {
	defer s.close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.serveHTTP(ctx) })
	for _, socket := range s.dhcp {
		context.AfterFunc(ctx, func() { socket.Close() })
		group.Go(func() error { return s.serveDHCP(socket) })
	}
	for _, socket := range s.tftp {
		group.Go(func() error { return s.serveTFTP(ctx, socket) })
	}
	return group.Wait()
}

// ISOURL is where the boot's ISO is, for virtual media and for UEFI HTTP boot alike. It is as secret as the ID.
func (s *Server) ISOURL(b Boot) string { return s.policy.urls.of(b, isoName) }

func (s *Server) close() {
	s.http.Close()
	for _, socket := range slices.Concat(s.dhcp, s.tftp) {
		socket.Close()
	}
}

func (s *Server) trouble(h Host, detail string) {
	s.note(slog.LevelWarn, h, "a host has trouble with the network boot", "detail", detail)
	s.hosts.Saw(h, Trouble, detail)
}

// note logs what a client can cause at will, within its machine's share of the log.
func (s *Server) note(level slog.Level, h Host, message string, args ...any) {
	if s.memory.mayLog(h.Name) {
		s.log.With("machine", h.Name).Log(context.Background(), level, message, args...)
	}
}
