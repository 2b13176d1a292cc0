package order

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/imaging"
)

// MAC returns a hardware address in lower case with colons, however it was spelt.
func MAC(text string) (string, error) {
	raw, err := hex.DecodeString(strings.NewReplacer(":", "", "-", "", ".", "").Replace(strings.TrimSpace(text)))
	if err != nil || len(raw) != 6 || raw[0]&1 != 0 || slices.Max(raw) == 0 {
		return "", fmt.Errorf("%.40q is no card's address, such as 52:54:00:12:34:56", text)
	}
	return net.HardwareAddr(raw).String(), nil
}

// Links reads a Machine's leases, and names every mistake by its path from dhcpLeases on.
func Links(leases []v1alpha3.DHCPLease) ([]imaging.Link, error) {
	var links []imaging.Link
	var wrong []string
	for i, lease := range leases {
		refuse := func(field, format string, args ...any) {
			wrong = append(wrong, fmt.Sprintf("dhcpLeases[%d].%s: %s", i, field, fmt.Sprintf(format, args...)))
		}
		link := readLease(lease, refuse)
		for _, earlier := range links {
			if link.MAC != "" && earlier.MAC == link.MAC {
				refuse("mac", "%s is listed twice", link.MAC)
			}
			if link.Address.IsValid() && earlier.Address.Addr() == link.Address.Addr() {
				refuse("ipv4", "%s is listed twice", link.Address.Addr())
			}
		}
		links = append(links, link)
	}
	if len(wrong) > 0 {
		return nil, errors.New(strings.Join(wrong, "; "))
	}
	return links, nil
}

func readLease(lease v1alpha3.DHCPLease, refuse func(field, format string, args ...any)) (link imaging.Link) {
	address := func(field, text string) netip.Addr {
		a, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil || !a.Is4() || a.IsUnspecified() || a.IsMulticast() {
			refuse(field, "%.40q is no IPv4 address of a host", text)
			return netip.Addr{}
		}
		return a
	}
	var err error
	if link.MAC, err = MAC(lease.MAC); err != nil {
		refuse("mac", "%v", err)
	}
	for i, server := range lease.DNS {
		link.DNS = append(link.DNS, address(fmt.Sprintf("dns[%d]", i), server))
	}
	if lease.IPv4 == "" {
		if lease.SubnetMask != "" || lease.Gateway != "" {
			refuse("ipv4", "is needed with subnetMask and gateway")
		}
		return link
	}
	bits := 0
	if mask, err := netip.ParseAddr(strings.TrimSpace(lease.SubnetMask)); err == nil && mask.Is4() {
		bits, _ = net.IPMask(mask.AsSlice()).Size()
	}
	if own := address("ipv4", lease.IPv4); bits == 0 {
		refuse("subnetMask", "%.40q is no mask, such as 255.255.255.0", lease.SubnetMask)
	} else {
		link.Address = netip.PrefixFrom(own, bits)
	}
	if lease.Gateway != "" {
		link.Gateway = address("gateway", lease.Gateway)
		if link.Gateway.IsValid() && link.Address.IsValid() && (!link.Address.Contains(link.Gateway) || link.Gateway == link.Address.Addr()) {
			refuse("gateway", "%s is not another address in %s", link.Gateway, link.Address.Masked())
		}
	}
	return link
}
