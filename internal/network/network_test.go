package network

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var ip = netip.MustParseAddr

// ownNetwork moves the test into an empty network namespace, which ends with it.
func ownNetwork(t *testing.T) {
	t.Helper()
	runtime.LockOSThread()
	must(t, unix.Unshare(unix.CLONE_NEWNET))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func addNetwork(t *testing.T, name, address string) {
	t.Helper()
	link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name, Flags: net.FlagUp, TxQLen: -1}, PeerName: name + "-peer"}
	must(t, netlink.LinkAdd(link))
	addr, err := netlink.ParseAddr(address)
	must(t, err)
	must(t, netlink.AddrAdd(link, addr))
}

func TestChooseNodeIP(t *testing.T) {
	ownNetwork(t)
	check := func(why, apiServer string, current, want netip.Addr) {
		t.Helper()
		if got, err := ChooseNodeIP(t.Context(), apiServer, current); got != want || err != nil {
			t.Errorf("%s: got %v, %v; want %v", why, got, err, want)
		}
	}
	var none netip.Addr
	check("no network", "https://10.2.0.1", none, none)

	addNetwork(t, "wan", "10.1.0.7/24")
	addNetwork(t, "vpn", "10.2.0.7/24")
	must(t, netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP("10.1.0.1")}))
	check("the route to the API server", "https://10.2.0.1:6443", none, ip("10.2.0.7"))
	check("an API server behind a local proxy", "https://127.0.0.1:6443", none, ip("10.1.0.7"))
	check("an address that the host still has", "https://10.2.0.1", ip("10.1.0.7"), ip("10.1.0.7"))
	check("an address that the host has lost", "https://10.2.0.1", ip("10.3.0.7"), ip("10.2.0.7"))
}

func TestHoldAddresses(t *testing.T) {
	ownNetwork(t)
	must(t, HoldAddresses(DNSLink, ip("169.254.10.10"), ip("169.254.10.11")))
	must(t, HoldAddresses(DNSLink, ip("169.254.10.11"), ip("169.254.10.12")))
	held, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	must(t, err)
	var got []string
	for _, a := range held {
		got = append(got, a.IPNet.String())
	}
	if want := []string{"169.254.10.11/32", "169.254.10.12/32"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	must(t, DeleteLink(DNSLink))
	must(t, DeleteLink(DNSLink))
	if link, _ := FindLink(DNSLink); link != nil {
		t.Error("the link is still there")
	}
}

func TestResolvers(t *testing.T) {
	for _, c := range []struct {
		files []string
		want  string
	}{
		{[]string{"# x\r\nnameserver 10.0.0.1 ; y\nnameserver 10.0.0.1\nnameserver ::1\nsearch a.example .\n"}, "{[10.0.0.1] [a.example] false}"},
		{[]string{"nameserver 127.0.0.53", "nameserver 10.0.0.2\nnameserver fe80::1%eth0"}, "{[10.0.0.2] [] false}"},
		{[]string{"nameserver 127.0.0.1"}, "{[] [] true}"},
		{[]string{"nameserver 169.254.10.10", "nameserver 169.254.10.10\nnameserver 10.0.0.2"}, "{[10.0.0.2] [] false}"},
		{nil, "{[] [] false}"},
	} {
		paths := []string{filepath.Join(t.TempDir(), "stub"), filepath.Join(t.TempDir(), "real")}
		for i, text := range c.files {
			must(t, os.WriteFile(paths[i], []byte(text), 0o644))
		}
		if got, err := readResolvers(paths, []netip.Addr{ip("169.254.10.10")}); fmt.Sprint(got) != c.want || err != nil {
			t.Errorf("%q: got %v, %v; want %s", c.files, got, err, c.want)
		}
	}
}
