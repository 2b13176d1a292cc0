package enrolment

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Port is where a replica takes connections.
type Port struct {
	Address string
	// Shared lets other replicas of the same user listen there too. The kernel deals the connections out among them.
	Shared bool
}

// listener serves on every replica, once the manager's caches are filled.
type listener struct {
	port   Port
	server *server
	http   *http.Server

	open, wasReady atomic.Bool
}

func (*listener) NeedLeaderElection() bool { return false }

func (l *listener) Start(ctx context.Context) error {
	var config net.ListenConfig
	if l.port.Shared {
		config.Control = reusePort
		// No Service keeps connections from an unready replica here, so it must not take its share of them.
		able := func(ctx context.Context) (bool, error) { return l.able(ctx) == nil, nil }
		if wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, able) != nil {
			return nil // The replica is stopping.
		}
	}
	socket, err := config.Listen(ctx, "tcp", l.port.Address)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	l.open.Store(true)
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: l.server.certificateFor}
	serving := manager.Server{
		Name: "enrolment", Server: l.http, ShutdownTimeout: new(workTimeout),
		Listener: tls.NewListener(netutil.LimitListener(socket, maxConnections), tlsConfig),
	}
	return serving.Start(ctx)
}

func reusePort(_, _ string, conn syscall.RawConn) (err error) {
	failure := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	return errors.Join(failure, err)
}

// able waits for the policy only at the start. Later a host learns more from a refusal than from a closed port.
func (l *listener) able(ctx context.Context) error {
	_, err := l.server.certificate(ctx)
	if err == nil && !l.wasReady.Load() {
		err = l.server.policy.check(ctx)
	}
	if err == nil {
		l.wasReady.Store(true)
	}
	return err
}

func (l *listener) ready(r *http.Request) error {
	err := l.able(r.Context())
	if err == nil && !l.open.Load() {
		err = errors.New("the port is not open yet")
	}
	if err != nil {
		l.server.report.note("not ready", "cause", err.Error())
	}
	return err
}
