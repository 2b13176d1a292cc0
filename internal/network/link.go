package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/cidr"
)

// HoldAddresses makes a link that leads nowhere and has exactly these addresses.
func HoldAddresses(name string, addresses ...netip.Addr) error {
	link, err := FindLink(name)
	if err == nil && link == nil {
		link, err = addLink(name)
	}
	if err == nil {
		// Host scope keeps the kernel from using the address as the source of outgoing traffic.
		err = BringUp(link, netlink.SCOPE_HOST, addresses)
	}
	if err != nil {
		return fmt.Errorf("setting up link %s: %w", name, err)
	}
	return nil
}

// BringUp gives a link exactly these addresses, each without a subnet, and sets it up.
func BringUp(link netlink.Link, scope netlink.Scope, addresses []netip.Addr) error {
	if err := setAddresses(link, scope, addresses); err != nil || link.Attrs().Flags&net.FlagUp != 0 {
		return err
	}
	return netlink.LinkSetUp(link)
}

// Dump repeats a listing that a change has interrupted, as the end of a pod's network namespace does.
func Dump[T any](list func() ([]T, error)) (all []T, err error) {
	for range 10 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return all, err
}

// UnlessGone drops the error of removing something that has gone by itself.
func UnlessGone(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// AddrOf converts an address. It returns the zero Addr for none.
func AddrOf(ip net.IP) netip.Addr {
	a, _ := netip.AddrFromSlice(ip)
	return a.Unmap()
}

// IPNet converts a range.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// PrefixOf converts a range, or an address with its prefix length.
func PrefixOf(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	ones, _ := n.Mask.Size()
	return netip.PrefixFrom(AddrOf(n.IP), ones)
}

// DeleteLink removes a link, if it is there.
func DeleteLink(name string) error {
	link, err := FindLink(name)
	if link == nil {
		return err
	}
	return netlink.LinkDel(link)
}

// FindLink returns nil for a link that does not exist.
func FindLink(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil, nil
	}
	return link, err
}

func addLink(name string) (netlink.Link, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	err := netlink.LinkAdd(&netlink.Dummy{LinkAttrs: attrs})
	if errors.Is(err, unix.EOPNOTSUPP) {
		// Small kernels lack the dummy driver. A bridge with no ports does as well.
		err = netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs})
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, err
	}
	return netlink.LinkByName(name)
}

func setAddresses(link netlink.Link, scope netlink.Scope, want []netip.Addr) error {
	have, err := Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	if err != nil {
		return err
	}
	missing := slices.Clone(want)
	for _, a := range have {
		ip := AddrOf(a.IP)
		if i := slices.Index(missing, ip); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if ip.Is4() || !ip.IsLinkLocalUnicast() {
			if err := netlink.AddrDel(link, &a); err != nil {
				return err
			}
		}
	}
	for _, ip := range missing {
		addr := &netlink.Addr{IPNet: IPNet(cidr.Single(ip)), Scope: int(scope), Flags: unix.IFA_F_NODAD}
		if err := netlink.AddrReplace(link, addr); err != nil {
			return err
		}
	}
	return nil
}
