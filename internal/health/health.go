// Package health answers and asks the probes of a controller's pods.
package health

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Add serves /healthz and /readyz. An absolute path is a Unix socket, which the manager's own server lacks.
func Add(mgr ctrl.Manager, address string, ready healthz.Checker) error {
	if address == "" {
		return nil
	}
	network := "tcp"
	if filepath.IsAbs(address) {
		network = "unix"
		// A container that was killed leaves its socket to the next.
		if info, err := os.Lstat(address); err == nil && info.Mode().Type() == fs.ModeSocket {
			_ = os.Remove(address) // If it stays, Listen says so.
		}
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return fmt.Errorf("--health-listen: %w", err)
	}
	routes := http.NewServeMux()
	for path, check := range map[string]healthz.Checker{"/healthz": healthz.Ping, "/readyz": ready} {
		routes.Handle(path, http.StripPrefix(path, &healthz.Handler{Checks: map[string]healthz.Checker{"controller": check}}))
	}
	return mgr.Add(&manager.Server{Name: "health", Listener: listener, Server: &http.Server{Handler: routes, ReadHeaderTimeout: 15 * time.Second}})
}

// Probe asks the replica behind a Unix socket for /healthz or /readyz.
func Probe(ctx context.Context, socket, path string) error {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+path, nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	body, err := io.ReadAll(response.Body)
	return errors.Join(fmt.Errorf("%s: %s", response.Status, body), err)
}
