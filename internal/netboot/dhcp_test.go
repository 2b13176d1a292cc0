package netboot

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/berth-project/berth/internal/isolated"
)

// wire makes a network namespace whose eth0 has the test host's MAC, and leads to the server's interface of that name.
func wire(t *testing.T, name, serverAddress string) {
	isolated.Shell(t, fmt.Sprintf(`ip netns add %[1]s
		ip link add %[1]s type veth peer name eth0 netns %[1]s address %[3]s
		ip address add %[2]s dev %[1]s; ip link set %[1]s up; ip -n %[1]s link set eth0 up`, name, serverAddress, testMAC))
	t.Cleanup(func() { isolated.Shell(t, "ip link delete "+name+"; ip netns delete "+name) })
}

// udhcpc asks as UEFI's PXE does, and returns the lease as its script sees it.
func udhcpc(t *testing.T, namespace string, tries int) string {
	script := filepath.Join(t.TempDir(), "script")
	write(t, script, "#!/bin/sh\n[ $1 != bound ] || env | grep -E '^(ip|mask|router|dns|serverid|siaddr|boot_?file)='\n")
	return isolated.Shell(t, fmt.Sprintf("chmod +x %s; ip netns exec %s busybox udhcpc -fnq -i eth0 -t %d -T 1 -V PXEClient -x 0x5d:0007 -s %[1]s || true", script, namespace, tries))
}

func TestLeaseOnTheWire(t *testing.T) {
	wire(t, "other", "10.1.0.2/24") // The routes prefer this one.
	wire(t, "rack", "10.1.0.1/24")
	s := serve(t, Config{DHCP: Full}, testHost())
	contains(t, udhcpc(t, "rack", 20), "ip=10.1.0.7\n", "mask=24\n", "router=10.1.0.254\n", "dns=10.0.0.53 10.0.1.53\n",
		"serverid=10.1.0.1\n", "siaddr=10.1.0.1\n", "boot_file="+loader+"\n", "bootfile="+loader+"\n")
	s.awaitEvent("rack-7 Discovered: PXE on " + testMAC)

	s.withdraw()
	if got := udhcpc(t, "rack", 20); !strings.Contains(got, "ip=10.1.0.7\n") || strings.Contains(got, "boot") {
		t.Errorf("want an address and no boot file:\n%s", got)
	}
}

func TestOnlyTheNamedInterfacesAreServed(t *testing.T) {
	wire(t, "rack", "10.1.0.1/24")
	wire(t, "office", "10.1.0.2/24")
	wire(t, "guests", "10.1.0.3/24")
	serve(t, Config{DHCP: Full, Interfaces: []string{"rack", "rack"}}, testHost())
	serve(t, Config{DHCP: Full, Interfaces: []string{"guests"}}, testHost())
	contains(t, udhcpc(t, "rack", 20), "serverid=10.1.0.1\n")
	contains(t, udhcpc(t, "guests", 20), "serverid=10.1.0.3\n")
	contains(t, udhcpc(t, "office", 1), "no lease")
}

func TestLeaseThroughARelay(t *testing.T) {
	wire(t, "router", "10.0.0.1/24")
	isolated.Shell(t, `ip netns add rack
		ip -n router link set eth0 address 02:00:00:00:00:01
		ip -n router link add down0 type veth peer name eth0 netns rack address `+testMAC+`
		ip -n router address add 10.0.0.2/24 dev eth0; ip -n router address add 10.1.0.254/24 dev down0
		ip -n router link set down0 up; ip -n rack link set eth0 up; ip route add 10.1.0.0/24 via 10.0.0.2`)
	t.Cleanup(func() { isolated.Shell(t, "ip netns delete rack") })
	relay := exec.Command("ip", "netns", "exec", "router", "dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--dhcp-relay=10.1.0.254,10.0.0.1")
	_, err := exec.LookPath("dnsmasq")
	must(t, err)
	must(t, relay.Start())
	t.Cleanup(func() { _, _ = relay.Process.Kill(), relay.Wait() })
	h := testHost()
	h.Boot.Server = addr("10.0.0.1")
	serve(t, Config{DHCP: Full}, h)
	contains(t, udhcpc(t, "rack", 20), "ip=10.1.0.7\n", "serverid=10.0.0.1\n", "siaddr=10.0.0.1\n", "boot_file="+loader+"\n")
}

func firmwareRequest(t *testing.T, mac string, kind dhcpv4.MessageType) *dhcpv4.DHCPv4 {
	hardware, _ := net.ParseMAC(mac)
	packet, err := dhcpv4.New(dhcpv4.WithHwAddr(hardware), dhcpv4.WithMessageType(kind))
	must(t, err)
	pxe(&scene{in: arrival{DHCPv4: packet}})
	return packet
}

func dialUDP(t *testing.T, to string) net.Conn {
	conn, err := net.Dial("udp4", to)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	return conn
}

func TestStrangersAndNoiseGetNoAnswer(t *testing.T) {
	s := serve(t, Config{DHCP: Proxy}, testHost())
	conn := dialUDP(t, "127.0.0.9:4011") // It takes an answer only from the address that it asked.
	known := firmwareRequest(t, testMAC, request)
	for _, packet := range [][]byte{{}, []byte("noise"), known.ToBytes()[:241], firmwareRequest(t, "02:00:00:00:00:08", request).ToBytes(), known.ToBytes()} {
		_, err := conn.Write(packet)
		must(t, err)
	}
	packet := make([]byte, 1500)
	n, err := conn.Read(packet)
	must(t, err)
	first, err := dhcpv4.FromBytes(packet[:n])
	must(t, err)
	if first.TransactionID != known.TransactionID || first.BootFileName != loader || strings.Contains(s.logged(), "00:08") {
		t.Errorf("the first answer:\n%s\nthe log:\n%s", first.Summary(), s.logged())
	}
}

func TestFruitlessOffersAreReported(t *testing.T) {
	s, b := serveLocally(t, Config{DHCP: Proxy})
	conn, asked := dialUDP(t, "127.0.0.1:67"), 0
	ask := func(times int) {
		for range times {
			_, err := conn.Write(firmwareRequest(t, testMAC, discover).ToBytes())
			must(t, err)
		}
		asked += times
		s.await("the offers", func() bool { return strings.Count(s.saw(), "what to boot") == asked })
	}
	ask(quirks.fruitlessOffers - 1)
	tftpGet(t, pathOf(b, "bootx64.efi"))
	ask(quirks.fruitlessOffers - 1)
	if strings.Contains(s.saw(), string(Trouble)) {
		t.Fatalf("too early:\n%s", s.saw())
	}
	ask(1)
	contains(t, s.saw(), "Trouble: PXE on "+testMAC+" keeps asking", "some firmware cannot use proxyDHCP")
}

func TestListenOpensAllPortsOrNone(t *testing.T) {
	taken, err := net.ListenPacket("udp4", ":69")
	must(t, err)
	defer taken.Close()
	for want, c := range map[string]Config{
		"use full, proxy or off":      {DHCP: "on"},
		"give an IPv4 address":        {DHCP: Full, Address: addr("fd00::1")},
		"cannot send hosts to 0.0.0":  {DHCP: Full, Address: netip.IPv4Unspecified()},
		"use 544 to 65464":            {DHCP: Full, TFTPBlockSize: 100},
		`no network interface "eth9"`: {DHCP: Full, Interfaces: []string{"eth9"}},
		"another DHCP or TFTP server": {DHCP: Full},
		"the port for HTTP boot":      {DHCP: Off, HTTPListen: "8880"},
	} {
		_, err := Listen(c, nil, slog.Default())
		contains(t, fmt.Sprint(err), want)
	}
	serve(t, Config{DHCP: Off}, testHost())
	if open := isolated.Shell(t, "ss -Hlnut"); strings.Count(open, "tcp") != 1 || strings.Contains(open, ":67 ") || strings.Contains(open, ":4011 ") {
		t.Errorf("want only the last server's HTTP port:\n%s", open)
	}
}
