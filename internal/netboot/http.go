package netboot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"
)

const (
	maxConnections, maxConnectionsEach = 2048, 128
	requestTimeout                     = 20 * time.Second
	// stallTimeout is for each write, so a slow BMC may take as long as it needs.
	stallTimeout = 2 * time.Minute
	// idleTimeout lets a BMC keep its connection while the host tests its memory.
	idleTimeout = 15 * time.Minute
)

func (s *Server) serveHTTP(ctx context.Context) error {
	server := &http.Server{
		// No ServeMux: it would redirect the double slashes of shim, which follows no redirect.
		Handler:     http.HandlerFunc(s.sendHTTP),
		ReadTimeout: requestTimeout, WriteTimeout: stallTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: 8 << 10,
		ConnState: s.admit,
		ErrorLog:  slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.Serve(s.http); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving HTTP boot: %w", err)
	}
	return nil
}

func (s *Server) sendHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "only GET and HEAD are served", http.StatusMethodNotAllowed)
		return
	}
	client := clientOf(r.RemoteAddr)
	id, name := parseName(r.URL.Path)
	// Not the request's context, which ends when a client that is still reading closes its sending side.
	d, err := s.open(context.Background(), id, name)
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	defer d.close()
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Type", "application/octet-stream")
	if d.name == isoName {
		w.Header().Set("Content-Type", "application/vnd.efi-iso")
	}
	if r.Method == http.MethodGet {
		s.log.Debug("sending a file by HTTP", "machine", d.host.Name, "file", d.name, "range", r.Header.Get("Range") != "")
		switch {
		case d.name == isoName && s.memory.firstReadOfISO(d.host.Boot.ID):
			s.hosts.Saw(d.host, LoaderSent, fmt.Sprintf("%s began to read the ISO", client))
		case d.name == scriptName:
			s.hosts.Saw(d.host, LoaderSent, fmt.Sprintf("%s fetched the script for iPXE", client))
		}
	}
	http.ServeContent(paced{w}, r, "", time.Time{}, io.NewSectionReader(d, 0, d.size))
}

func clientOf(remote string) netip.Addr {
	client, _ := netip.ParseAddrPort(remote)
	return client.Addr().Unmap()
}

// paced gives each write its own deadline.
type paced struct{ http.ResponseWriter }

func (p paced) Write(b []byte) (int, error) {
	if err := http.NewResponseController(p.ResponseWriter).SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return p.ResponseWriter.Write(b)
}

// admit turns away the connections that are past the limits.
func (s *Server) admit(conn net.Conn, state http.ConnState) {
	switch client := clientOf(conn.RemoteAddr().String()); state {
	case http.StateNew:
		if !s.connections.enter(client, maxConnections, maxConnectionsEach) {
			// A new connection's buffer is empty, so this does not block.
			_, _ = io.WriteString(conn, "HTTP/1.1 503 Too Many Connections\r\nRetry-After: 5\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
			conn.Close()
		}
	case http.StateClosed:
		s.connections.leave(client)
	}
}
