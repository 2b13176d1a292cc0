// Package netboot leads a host's firmware to the installer, by DHCP, TFTP and HTTP. It knows no policy: a Directory
// says which hosts exist, and which of them are to start the installer now.
//
// None of these protocols is authenticated. Whoever can send DHCP with a host's MAC learns its Boot.ID, and with that
// its ticket. Neither appears in a log or in an event's detail.
package netboot

import (
	"net/netip"

	"github.com/berth-project/berth/internal/imaging"
)

// Host is one network card of a machine.
type Host struct {
	Name string
	Link imaging.Link
	// Boot is nil unless the host is to start the installer now. Without it, the host is offered only its address.
	Boot *Boot
}

// Boot is one attempt to start the installer.
type Boot struct {
	// ID is secret, safe in a URL, at most 64 bytes long, and fresh for each attempt.
	ID string
	// Architecture is amd64 or arm64.
	Architecture string
	// Dir holds the files of a netboot image, and ISO is the path of what BuildISO made of them.
	Dir, ISO string
	// Server is this machine's address, as the host reaches it.
	Server netip.Addr
	// Argument is the ticket, as imaging.Ticket.Argument gives it.
	Argument string
}

// Directory knows the hosts. Its methods are called concurrently and often, and must not block.
type Directory interface {
	// ByMAC takes lower case with colons. A card that it does not find gets no answer at all.
	ByMAC(mac string) (Host, bool)
	// ByID finds the host whose Boot has the ID.
	ByID(id string) (Host, bool)
	// Saw is told how a host fares. The detail is a sentence for people.
	Saw(h Host, e Event, detail string)
}

// Event is a step of a host towards the installer.
type Event string

// The events. Each may come many times.
const (
	// Discovered says that the firmware asked what to boot, and was told.
	Discovered Event = "Discovered"
	// LoaderSent says that the host took all of its first loader, or began to read the ISO.
	LoaderSent Event = "LoaderSent"
	// Trouble names what may keep the host from booting. It is a hint, and the host may boot all the same.
	Trouble Event = "Trouble"
)

// Mode says what the server does about DHCP.
type Mode string

// The modes.
const (
	// Full gives hosts their addresses, and tells them what to boot.
	Full Mode = "full"
	// Proxy leaves the addresses to another server.
	Proxy Mode = "proxy"
	// Off opens no port for DHCP or TFTP.
	Off Mode = "off"
)

// DefaultTFTPBlockSize leaves room in an Ethernet frame for a tunnel's headers.
const DefaultTFTPBlockSize = 1360

// Config says where to listen.
type Config struct {
	DHCP Mode
	// Address, if valid, names this server in DHCP answers, in place of the address at which the request arrived.
	Address netip.Addr
	// Interfaces confines DHCP and TFTP. Empty means all.
	Interfaces []string
	HTTPListen string
	// TFTPBlockSize is the largest block that a client is granted. Zero means DefaultTFTPBlockSize.
	TFTPBlockSize int
}
