package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// DNSLink carries the addresses on which the machine's CoreDNS listens.
const DNSLink = "berth-dns"

// HoldAddresses makes a link that leads nowhere and has exactly these addresses.
func HoldAddresses(name string, addresses ...netip.Addr) error {
	link, err := findLink(name)
	if err == nil && link == nil {
		link, err = addLink(name)
	}
	if err == nil {
		err = setAddresses(link, addresses)
	}
	if err == nil && link.Attrs().Flags&net.FlagUp == 0 {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("setting up link %s: %w", name, err)
	}
	return nil
}

// DeleteLink removes a link, if it is there.
func DeleteLink(name string) error {
	link, err := findLink(name)
	if link == nil {
		return err
	}
	return netlink.LinkDel(link)
}

func findLink(name string) (netlink.Link, error) {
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

func setAddresses(link netlink.Link, want []netip.Addr) error {
	have, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	missing := slices.Clone(want)
	for _, a := range have {
		ip, _ := netip.AddrFromSlice(a.IP)
		ip = ip.Unmap()
		if i := slices.Index(missing, ip); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if ip.Is4() || !ip.IsLinkLocalUnicast() {
			if err := netlink.AddrDel(link, &a); err != nil {
				return err
			}
		}
	}
	for _, ip := range missing {
		single := &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(ip.BitLen(), ip.BitLen())}
		// Host scope keeps the kernel from using the address as the source of outgoing traffic.
		addr := &netlink.Addr{IPNet: single, Scope: unix.RT_SCOPE_HOST, Flags: unix.IFA_F_NODAD}
		if err := netlink.AddrReplace(link, addr); err != nil {
			return err
		}
	}
	return nil
}
