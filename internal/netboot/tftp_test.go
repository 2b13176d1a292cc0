package netboot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// curl returns what it fetched, or else its error.
func curl(arguments ...string) string {
	var problem bytes.Buffer
	cmd := exec.Command("curl", append([]string{"-qsSf", "--noproxy", "*", "--path-as-is", "--max-time", "120"}, arguments...)...)
	cmd.Stderr = &problem
	out, err := cmd.Output()
	if err != nil {
		return fmt.Sprint(err, ": ", problem.String())
	}
	return string(out)
}

func tftpGet(t *testing.T, name string) string {
	t.Helper()
	got := curl("--tftp-blksize", "1468", "tftp://127.0.0.1/"+name)
	if strings.Contains(got, "curl: (") {
		t.Fatalf("%s: %s", name, got)
	}
	return got
}

// transfer is a TFTP read, packet by packet.
type transfer struct {
	t      *testing.T
	conn   net.PacketConn
	server net.Addr
	last   string
}

func (g *gate) count() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.total
}

func newTransfer(t *testing.T, from string) *transfer {
	conn, err := net.ListenPacket("udp4", from+":0")
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return &transfer{t: t, conn: conn, server: &net.UDPAddr{IP: net.IPv4(127, 0, 0, 9), Port: tftpPort}}
}

func startTransfer(t *testing.T, from, name string) (_ *transfer, options string) {
	tr := newTransfer(t, from)
	return tr, tr.exchange("\x00\x01" + name + "\x00octet\x00tsize\x000\x00blksize\x001468\x00")
}

func (tr *transfer) send(packet string) {
	_, err := tr.conn.WriteTo([]byte(packet), tr.server)
	must(tr.t, err)
}

// exchange skips the server's last packet, which it repeats to a slow client.
func (tr *transfer) exchange(packet string) string {
	must(tr.t, tr.conn.SetDeadline(time.Now().Add(30*time.Second)))
	tr.send(packet)
	for answer := make([]byte, 2000); ; {
		n, from, err := tr.conn.ReadFrom(answer)
		must(tr.t, err)
		if got := string(answer[:n]); got != tr.last {
			tr.server, tr.last = from, got
			return got
		}
	}
}

const cancelTransfer = "\x00\x05\x00\x08User aborted the transfer\x00"

func TestTFTP(t *testing.T) {
	s, b := serveLocally(t, Config{DHCP: Proxy, TFTPBlockSize: minBlockSize})
	shim, quiet := read(t, b.Dir, shimFile), func() bool { return s.transfers.count() == 0 }

	probe, options := startTransfer(t, "127.0.0.1", pathOf(b, "bootx64.efi"))
	contains(t, options, fmt.Sprintf("tsize\x00%d\x00", len(shim)), "blksize\x00544\x00")
	contains(t, probe.server.String(), "127.0.0.9:")
	probe.send(cancelTransfer)
	s.await("the probe's end", quiet)
	if got := s.saw() + s.logged(); got != "" {
		t.Errorf("asking for the size left a trace:\n%s", got)
	}

	if tftpGet(t, pathOf(b, "bootx64.efi")) != shim {
		t.Error("the first loader is not shim")
	}
	s.awaitEvent("LoaderSent: 127.0.0.1 fetched")

	large := strings.Repeat("thirteen byte", 66000*minBlockSize/13)
	write(t, filepath.Join(b.Dir, initrdFile), large)
	if tftpGet(t, pathOf(b, initrdFile)) != large {
		t.Error("a file of more than 65,535 blocks came damaged")
	}
	contains(t, curl("-T", filepath.Join(b.Dir, kernelFile), "tftp://127.0.0.1/"+pathOf(b, "bootx64.efi")), "curl: (")
	if read(t, b.Dir, shimFile) != shim {
		t.Error("a write changed the loader")
	}

	underWay, _ := startTransfer(t, "127.0.0.1", pathOf(b, kernelFile))
	s.withdraw()
	contains(t, underWay.exchange("\x00\x04\x00\x00"), "\x00\x05", errWithdrawn.Error())
	for _, name := range []string{pathOf(b, "bootx64.efi"), pathOf(b, kernelFile), pathOf(b, isoName), "grubx64.efi"} {
		contains(t, curl("tftp://127.0.0.1/"+name), "curl: (68)") // Its code for "not found".
	}
	for _, name := range []string{"/grub/grub.cfg", pathOf(b, configName)} {
		if got := tftpGet(t, name); !strings.HasSuffix(got, "\nreboot\nexit 1\n") || strings.Contains(got, "linux") {
			t.Errorf("%s does not send GRUB away:\n%s", name, got)
		}
	}
}

func TestMalformedTFTPStopsOnlyItsTransfer(t *testing.T) {
	s, b := serveLocally(t, Config{DHCP: Proxy})
	for _, packet := range []string{"", "\x00", "\x00\x01", "\x00\x01name", "\x00\x04\x00\x01", "\x00\x09noise", "\x00\x01" + strings.Repeat("x", 2000)} {
		newTransfer(t, "127.0.0.1").send(packet)
	}
	must(t, os.Truncate(filepath.Join(b.Dir, initrdFile), 64<<20))
	tr := newTransfer(t, "127.0.0.1")
	data := tr.exchange("\x00\x01" + pathOf(b, initrdFile) + "\x00octet\x00")
	for data[2:4] != "\x00\x00" {
		data = tr.exchange("\x00\x04" + data[2:4])
	}
	tr.send("\x00\x06blksize\x009000\x00")
	s.awaitEvent("the client broke the protocol")
	if tftpGet(t, pathOf(b, kernelFile)) != read(t, b.Dir, kernelFile) {
		t.Error("the next transfer came damaged")
	}
}

func TestIdleClientsCannotTakeAllTransfers(t *testing.T) {
	s, b := serveLocally(t, Config{DHCP: Proxy})
	start := func(from, name, want string) {
		t.Helper()
		tr, answer := startTransfer(t, from, name)
		t.Cleanup(func() { tr.send(cancelTransfer) })
		contains(t, answer, want)
	}
	for i := range maxDismissals {
		start(fmt.Sprintf("127.0.1.%d", i+1), configName, "tsize")
	}
	start("127.0.2.1", configName, "too many transfers")
	for range maxTransfersEach {
		start("127.0.0.2", pathOf(b, kernelFile), "tsize")
	}
	start("127.0.0.2", pathOf(b, kernelFile), "too many transfers")
	contains(t, s.saw(), "Trouble: TFTP of vmlinuz to 127.0.0.2 was refused")
	start("127.0.0.3", pathOf(b, kernelFile), "tsize")
}

func TestOneMachineCannotFillTheLog(t *testing.T) {
	s := serve(t, Config{DHCP: Off}, testHost())
	for i := range 10 * logBurst {
		_, _ = s.openTFTP(t.Context(), addr("10.1.0.7"), fmt.Sprintf("berth/%s/stray-%d", testID, i))
	}
	s.trouble(Host{Name: "rack-8"}, "it is another")
	if lines := strings.Count(s.logged(), "stray-"); lines < logBurst || lines > 2*logBurst {
		t.Errorf("%d lines are logged", lines)
	}
	contains(t, s.logged(), "machine=rack-8")
	contains(t, s.saw(), fmt.Sprint("stray-", 10*logBurst-1))
}

func TestNamesAsFirmwareSpellsThem(t *testing.T) {
	s, b := serveLocally(t, Config{DHCP: Off})
	write(t, filepath.Join(b.Dir, "..", "outside"), "private")
	get := func(client, name string) string {
		d, err := s.openTFTP(context.Background(), addr(client), strings.ReplaceAll(name, "ID", testID))
		if errors.Is(err, errNotFound) {
			return ""
		}
		defer d.close()
		data, err := io.ReadAll(io.NewSectionReader(d, 0, d.size))
		must(t, err)
		return string(data)
	}
	shim, grub := read(t, b.Dir, shimFile), read(t, b.Dir, netGRUBFile)
	config, err := netConfig(b, s.policy.urls)
	must(t, err)
	// The host has its address from another server, and a stranger has the one in its lease.
	const host, stranger = "10.1.0.99", "10.1.0.7"
	for _, step := range []struct{ client, name, want string }{
		{host, "grubx64.efi", ""},
		{host, "berth/ID/bootx64.efi\xff", shim},
		{host, `\berth\ID\grubx64.efi`, grub},
		{host, "berth/ID//grubx64.efi", grub},
		{host, "//grubx64.efi", grub},
		{host, "/grub/grub.cfg", string(config)},
		{host, "berth/ID/revocations.efi", ""},
		{host, "/grub/x86_64-efi/command.lst", ""},
		{stranger, "grubx64.efi", ""},
		{stranger, "/grub/grub.cfg", string(leaveConfig)},
		{stranger, "berth/guess/vmlinuz", ""},
		{stranger, "ID", ""},
	} {
		if got := get(step.client, step.name); got != step.want {
			t.Errorf("%s asks for %q, and gets %.40q, not %.40q", step.client, step.name, got, step.want)
		}
	}
	contains(t, s.logged(), "file=revocations.efi", "file=command.lst")
	if s.saw() != "" {
		t.Errorf("none of that is worth an event:\n%s", s.saw())
	}

	for _, name := range []string{"berth/ID/Onboard NIC.efi", "berth/ID/../outside", "../outside", "berth/ID/cmdline", "berth/ID/bootaa64.efi", "berth/ID", "/ID", "vmlinuz", ""} {
		if got := get(host, name); got != "" {
			t.Errorf("%q gives %.40q", name, got)
		}
	}
	contains(t, s.saw(), `Trouble: it asked for "Onboard NIC.efi"`)

	must(t, os.Remove(filepath.Join(b.Dir, shimFile)))
	if get(host, "berth/ID/bootx64.efi") != grub {
		t.Error("without shim, the first loader is not GRUB")
	}
	must(t, os.Remove(filepath.Join(b.Dir, kernelFile)))
	must(t, os.Symlink("../outside", filepath.Join(b.Dir, kernelFile)))
	if get(host, "berth/ID/vmlinuz") != "" {
		t.Error("a link led out of the image")
	}
	contains(t, s.saw(), "Trouble: vmlinuz cannot be served")
}
