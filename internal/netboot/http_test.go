package netboot

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// connection is one TCP connection, as firmware keeps it.
type connection struct {
	net.Conn
	t  *testing.T
	in *bufio.Reader
}

func (s *site) connect(from string) connection {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", fmt.Sprintf("127.0.0.1:%d", s.policy.urls.port))
	must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	must(s.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return connection{conn, s.t, bufio.NewReader(conn)}
}

type response struct {
	status int
	length int64
	header http.Header
	body   string
	err    error
}

// ask calls midway between the header and the body.
func (c connection) ask(method, path, header string, midway ...func()) response {
	c.t.Helper()
	fmt.Fprintf(c, "%s %s HTTP/1.1\r\nHost: berth\r\n%s\r\n", method, path, header)
	r, err := http.ReadResponse(c.in, &http.Request{Method: method})
	must(c.t, err)
	defer r.Body.Close()
	for _, f := range midway {
		f()
	}
	body, err := io.ReadAll(r.Body)
	return response{r.StatusCode, r.ContentLength, r.Header, string(body), err}
}

func TestHTTPOnOneConnection(t *testing.T) {
	s, b := serveLocally(t, Config{DHCP: Off})
	c, iso := s.connect("127.0.0.1"), "/"+pathOf(b, isoName)

	head := c.ask("HEAD", iso, "")
	if head.status != 200 || head.header.Get("Accept-Ranges") != "bytes" || head.header.Get("Content-Type") != "application/vnd.efi-iso" || s.saw() != "" {
		t.Errorf("HEAD gives %+v, and the events %q", head, s.saw())
	}
	all := c.ask("GET", iso, "").body
	at := strings.Index(all, testTicket)
	if int64(len(all)) != head.length || at < 0 {
		t.Fatalf("the ISO has %d of %d bytes, and its ticket at %d", len(all), head.length, at)
	}
	for _, r := range [][2]int{{0, 0}, {at - 3000, at + 4}, {at + 1, at + 2}, {at, at + 2*configSize}, {len(all) - 9, len(all) - 1}} {
		if got := c.ask("GET", iso, fmt.Sprintf("Range: bytes=%d-%d\r\n", r[0], r[1])); got.status != 206 || got.body != all[r[0]:r[1]+1] {
			t.Errorf("the range %v gives status %d and %.40q", r, got.status, got.body)
		}
	}
	if want := "rack-7 LoaderSent: 127.0.0.1 began to read the ISO\n"; s.saw() != want {
		t.Errorf("got the events %q, want %q", s.saw(), want)
	}
	if got := c.ask("GET", "//berth/"+testID+"//grubx64.efi", ""); got.body != read(t, b.Dir, netGRUBFile) {
		t.Errorf("double slashes give status %d", got.status)
	}
	for _, bad := range []struct {
		method, path, header string
		want                 int
	}{
		{"GET", iso, "Range: bytes=999999999-\r\n", 416},
		{"GET", "/berth/guess/" + isoName, "", 404},
		{"GET", "/" + isoName, "", 404},
		{"GET", "/grub/" + configName, "", 404},
		{"PUT", iso, "", 405},
	} {
		if got := c.ask(bad.method, bad.path, bad.header); got.status != bad.want {
			t.Errorf("%+v gives %d", bad, got.status)
		}
	}

	if d, err := s.openTFTP(t.Context(), addr("127.0.0.1"), configName); err != nil || d.host.Boot != nil {
		t.Errorf("having read the ISO, an address gets the ticket by TFTP without the ID, or the error %v", err)
	}

	must(t, os.Truncate(filepath.Join(b.Dir, initrdFile), 1<<30))
	if got := c.ask("GET", "/"+pathOf(b, initrdFile), "", s.withdraw); got.err == nil {
		t.Error("a download outlived its boot")
	}
	if got := s.connect("127.0.0.1").ask("HEAD", iso, ""); got.status != 404 {
		t.Errorf("a withdrawn ISO gives %d", got.status)
	}
}

func TestOneClientCannotTakeAllConnections(t *testing.T) {
	s, b := serveLocally(t, Config{DHCP: Off})
	status := func(c connection) int { return c.ask("HEAD", "/"+pathOf(b, kernelFile), "").status }
	var last connection
	for i := range maxConnectionsEach {
		if last = s.connect("127.0.0.2"); status(last) != 200 {
			t.Fatalf("connection %d is refused", i)
		}
	}
	if got, _ := s.connect("127.0.0.2").in.ReadString('\n'); !strings.Contains(got, " 503 ") {
		t.Errorf("one more gets %q", got)
	}
	if got := status(s.connect("127.0.0.3")); got != 200 {
		t.Errorf("another client gets %d", got)
	}
	last.Close()
	s.await("room for a connection", func() bool {
		return strings.HasPrefix(curl("--interface", "127.0.0.2", "-I", s.ISOURL(b)), "HTTP/1.1 200")
	})
}
