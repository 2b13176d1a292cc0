package netboot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pin/tftp/v3"
)

const (
	tftpPort = 69
	// minBlockSize fills the smallest packet that IPv4 must carry, and maxBlockSize is RFC 2348's limit.
	minBlockSize, maxBlockSize                    = 544, 65464
	maxTransfers, maxDismissals, maxTransfersEach = 512, 64, 16
	// A block is sent again each second. GRUB leaves one unanswered for as long as it checks a signature.
	tftpTimeout, tftpRetries = time.Second, 20
)

// serveTFTP serves reads. The library answers from the address that was asked, and wraps the block number.
func (s *Server) serveTFTP(ctx context.Context, socket *net.UDPConn) error {
	server := tftp.NewServer(func(name string, to io.ReaderFrom) error { return s.sendTFTP(ctx, name, to) }, nil)
	server.SetBlockSize(s.blockSize)
	server.SetTimeout(tftpTimeout)
	server.SetRetries(tftpRetries)
	server.SetBackoff(func(int) time.Duration { return 0 })
	context.AfterFunc(ctx, func() {
		socket.Close() // Shutdown misses the socket of a Serve that is only just starting.
		server.Shutdown()
	})
	return server.Serve(socket)
}

func (s *Server) sendTFTP(ctx context.Context, asked string, to io.ReaderFrom) error {
	client := address(to.(tftp.OutgoingTransfer).RemoteAddr().IP)
	d, err := s.openTFTP(ctx, client, asked)
	if err != nil {
		return err
	}
	defer d.close()
	gate, limit := &s.transfers, maxTransfers
	if d.host.Boot == nil {
		gate, limit = &s.dismissals, maxDismissals
	}
	defer gate.leave(client)
	if !gate.enter(client, limit, maxTransfersEach) {
		if d.host.Boot != nil {
			s.trouble(d.host, fmt.Sprintf("TFTP of %s to %s was refused: too many transfers are under way (the limits are %d, and %d to one address)", d.name, client, limit, maxTransfersEach))
		}
		return errors.New("too many transfers; try again")
	}
	sent, err := transmit(to, d.content)
	var silence net.Error
	switch {
	case d.host.Boot == nil, errors.Is(err, errWithdrawn):
	case err == nil:
		s.log.Debug("sent a file by TFTP", "machine", d.host.Name, "file", d.name)
		if d.name == loaders[d.host.Boot.Architecture].first {
			s.hosts.Saw(d.host, LoaderSent, fmt.Sprintf("%s fetched the boot loader by TFTP", client))
		}
	case errors.As(err, &silence):
		s.trouble(d.host, fmt.Sprintf("TFTP of %s to %s stalled at byte %d of %d; check firewalls and NAT on the way, or lower the block size from %d", d.name, client, sent, d.size, s.blockSize))
	case strings.Contains(err.Error(), quirks.sizeProbe), d.name == configName:
		// GRUB, too, opens its configuration only to see that it is there.
	default:
		cause := strings.ReplaceAll(strings.TrimRight(err.Error(), "\x00"), d.host.Boot.ID, "ID")
		s.trouble(d.host, fmt.Sprintf("TFTP of %s to %s broke off: %.120q", d.name, client, cause))
	}
	return nil // The library has told the client all there is to tell.
}

// transmit keeps a panic of the library to one transfer. A client causes one by sending options in place of the
// acknowledgement at which the block number wraps.
func transmit(to io.ReaderFrom, c content) (sent int64, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the client broke the protocol: %v", cause)
		}
	}()
	return to.ReadFrom(io.NewSectionReader(c, 0, c.size))
}

// openTFTP also finds what shim and GRUB ask for without an ID, by the client's address. HTTP does no such thing: no
// loader needs it there, and a BMC may share its address with strangers behind a proxy.
func (s *Server) openTFTP(ctx context.Context, client netip.Addr, asked string) (download, error) {
	id, name := parseName(asked)
	named := id != ""
	if !named {
		id = s.memory.lastID(client)
	}
	switch h, live := s.live(id); {
	case !live && name == configName:
		c, err := text(leaveConfig, nil)
		return download{content: c, name: name}, err
	case !live:
		// The name may hold another boot's ID, misplaced.
		s.log.Debug("refused a file to a client that is not to be installed", "client", client)
		return download{}, errNotFound
	case named:
		s.memory.asked(client, id)
	case !slices.Contains(quirks.servedAtRoot, name):
		s.missed(h, name, errNotFound)
		return download{}, errNotFound
	}
	return s.open(ctx, id, name)
}
