package installer

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/imaging"
)

func TestBringsUpTheTicketsCards(t *testing.T) {
	command(t, `link add static address 02:00:00:00:00:01 type veth peer name port1
link add leased address 02:00:00:00:00:02 type veth peer name port2
link add unplugged address 02:00:00:00:00:03 type veth peer name port3
link add other type veth peer name port4
link set port1 up
link set port2 up
link set port4 up
address add 192.0.2.1/32 dev port2
`, "ip", "-batch", "-")
	t.Cleanup(func() {
		command(t, "link delete static\nlink delete leased\nlink delete unplugged\nlink delete other\n", "ip", "-batch", "-")
	})
	server := must(server4.NewServer("port2", nil, func(conn net.PacketConn, peer net.Addr, request *dhcpv4.DHCPv4) {
		kind, router := dhcpv4.MessageTypeAck, net.IPv4(192, 0, 2, 1)
		if request.MessageType() == dhcpv4.MessageTypeDiscover {
			kind = dhcpv4.MessageTypeOffer
		}
		reply := must(dhcpv4.NewReplyFromRequest(request, dhcpv4.WithMessageType(kind), dhcpv4.WithYourIP(net.IPv4(192, 0, 2, 7)),
			dhcpv4.WithNetmask(net.CIDRMask(25, 32)), dhcpv4.WithRouter(router), dhcpv4.WithServerIP(router), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(router))))
		_, _ = conn.WriteTo(reply.ToBytes(), peer)
	}))
	defer server.Close()
	go func() { _ = server.Serve() }()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	links := []imaging.Link{
		{MAC: "02:00:00:00:00:03", Address: netip.MustParsePrefix("203.0.113.7/24"), Gateway: netip.MustParseAddr("203.0.113.1")},
		{MAC: "02:00:00:00:00:01", Address: netip.MustParsePrefix("198.51.100.7/32"), Gateway: netip.MustParseAddr("198.51.100.1")},
		{MAC: "02:00:00:00:00:02"},
		{MAC: "02:00:00:00:00:09"},
	}
	check(t, bringUp(ctx, links, slog.New(slog.DiscardHandler)))
	await := func(route string) (routes string) {
		t.Helper()
		for !strings.Contains(routes, route) {
			if routes = command(t, "", "ip", "route"); sleep(ctx, 20*time.Millisecond) != nil {
				t.Fatalf("%q is missing from:\n%s", route, routes)
			}
		}
		return routes
	}
	await("default via 198.51.100.1 dev static metric 101 onlink")
	await("192.0.2.0/25 dev leased proto kernel scope link src 192.0.2.7")
	if routes := await("default via 192.0.2.1 dev leased metric 102"); strings.Contains(routes, "unplugged") {
		t.Errorf("a card without a carrier has routes:\n%s", routes)
	}
	contains(t, describeCards(links), "02:00:00:00:00:09 is missing", "02:00:00:00:00:03 has no link", must(net.InterfaceByName("other")).HardwareAddr.String()+" is not in use")
	command(t, "", "ip", "link", "set", "port3", "up")
	await("default via 203.0.113.1 dev unplugged metric 100")
}

func TestTriesEachCardWhenTheFirstRouteLeadsNowhere(t *testing.T) {
	t.Parallel()
	command(t, `netns add far
link add storage type veth peer name deaf netns far
link add uplink type veth peer name router netns far
link set storage up
link set uplink up
address add 10.1.0.2/24 dev storage
address add 10.2.0.2/24 dev uplink
route add 10.3.0.0/24 via 10.1.0.1 metric 100
route add 10.3.0.0/24 via 10.2.0.1 metric 101
`, "ip", "-batch", "-")
	defer command(t, "link delete storage\nlink delete uplink\nnetns delete far\n", "ip", "-batch", "-")
	command(t, "link set deaf up\nlink set router up\naddress add 10.2.0.1/24 dev router\naddress add 10.3.0.1/32 dev router\n", "ip", "-netns", "far", "-batch", "-")
	// A namespace inherits the machine's filter, while the installer's kernel has none.
	for _, card := range []string{"all", "uplink"} {
		check(t, os.WriteFile("/proc/sys/net/ipv4/conf/"+card+"/rp_filter", []byte("0"), 0))
	}
	listening := make(chan net.Listener)
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine.
		far := must(os.Open("/run/netns/far"))
		defer far.Close()
		must(0, unix.Setns(int(far.Fd()), unix.CLONE_NEWNET))
		listening <- must(net.Listen("tcp", "10.3.0.1:0"))
	}()
	listener := <-listening
	defer listener.Close()

	conn, err := dial(t.Context(), listener.Addr().String(), []string{"uplink", "storage"})
	check(t, err)
	defer conn.Close()
	contains(t, conn.LocalAddr().String(), "10.2.0.2:")
}
