package installer

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
)

const (
	// patience is how long the server may be away, as during a failover or the repair of a switch.
	patience = 30 * time.Minute
	// stall is how long a connection may be silent before it counts as broken.
	stall       = 45 * time.Second
	dialTimeout = 10 * time.Second
	maxAnswer   = 32 << 20
)

var errWrongServer = errors.New("the server's key is not the one that the ticket names")

type client struct {
	ticket imaging.Ticket
	http   *http.Client
	log    *slog.Logger
}

func newClient(ticket imaging.Ticket, cards []string, log *slog.Logger) *client {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address, cards) },
		TLSClientConfig: &tls.Config{
			MinVersion:         tls.VersionTLS13,
			InsecureSkipVerify: true, // The pin stands in for the chain, the name and the dates.
			VerifyConnection: func(state tls.ConnectionState) error {
				if key := enroll.HashKey(state.PeerCertificates[0].RawSubjectPublicKeyInfo); key != ticket.Pin {
					return fmt.Errorf("%w: it has %s, not %s", errWrongServer, key, ticket.Pin)
				}
				return nil
			},
		},
		DisableCompression: true,
		IdleConnTimeout:    stall / 3,
	}
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &client{ticket, &http.Client{Transport: transport, CheckRedirect: stay}, log}
}

// dial follows the routes, and then tries each card: of several default routes, perhaps only one leads to the server.
func dial(ctx context.Context, address string, cards []string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err == nil {
		return watchedConn{conn}, nil
	}
	if len(cards) < 2 || errors.Is(err, unix.ECONNREFUSED) {
		return nil, err
	}
	for _, card := range cards {
		dialer.Control = func(_, _ string, raw syscall.RawConn) (err error) {
			controlErr := raw.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), card) })
			return errors.Join(controlErr, err)
		}
		if conn, err := dialer.DialContext(ctx, "tcp", address); err == nil {
			return watchedConn{conn}, nil
		}
	}
	return nil, err
}

// watchedConn fails when its peer falls silent.
type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(stall)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// persist repeats try until it succeeds or fails for good, or until patience has passed.
func (c *client) persist(ctx context.Context, try func() error) error {
	start, pause := time.Now(), 100*time.Millisecond
	var logged time.Time
	for {
		err := try()
		_, refused := errors.AsType[*imaging.Refusal](err)
		_, failed := errors.AsType[*failure](err)
		switch {
		case err == nil, refused, failed, errors.Is(err, errWrongServer):
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case time.Since(start) > patience:
			return fmt.Errorf("%s has not answered for %v: %w", c.ticket.Server, patience, err)
		case time.Since(logged) > 30*time.Second:
			logged = time.Now()
			c.log.Warn("waiting for the server", "error", err)
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
		pause = min(2*pause, 3*time.Second)
	}
}

func (c *client) request(ctx context.Context, method, path string, body []byte) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.ticket.Server+path, bytes.NewReader(body))
	if err != nil {
		return nil, fail(imaging.ReasonInstallFailed, "the ticket's server: %w", err)
	}
	request.Header.Set("Authorization", "Bearer "+c.ticket.Secret)
	return request, nil
}

// post sends a message, and decodes the answer unless that is nil.
func (c *client) post(ctx context.Context, path string, message, answer any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return c.persist(ctx, func() error {
		request, err := c.request(ctx, http.MethodPost, path, body)
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/json")
		response, err := c.http.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if err := statusError(response); err != nil {
			return err
		}
		text, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
		if err != nil || answer == nil {
			return err
		}
		if err := json.Unmarshal(text, answer); err != nil {
			return fail(imaging.ReasonInstallFailed, "the answer to %s is not JSON of at most %s: %w", path, formatSize(maxAnswer), err)
		}
		return nil
	})
}

// statusError is nil for a success, and an *imaging.Refusal unless the request is worth repeating.
func statusError(response *http.Response) error {
	code := response.StatusCode
	if code/100 == 2 {
		return nil
	}
	var refusal imaging.Refusal
	if json.NewDecoder(io.LimitReader(response.Body, imaging.MaxRequest)).Decode(&refusal) != nil || refusal.Message == "" {
		refusal.Message = response.Status
	}
	if code/100 == 5 || code == http.StatusTooManyRequests {
		return fmt.Errorf("%s: %s", response.Request.URL.Path, refusal.Message)
	}
	return fmt.Errorf("the server refused: %w", &refusal)
}
