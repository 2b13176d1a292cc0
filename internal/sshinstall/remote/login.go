// Package remote logs in to hosts over SSH, directly or through a bastion, and runs scripts there as root. Every wait
// has a deadline. It knows nothing of Kubernetes: the caller says which host key to expect, and keeps the one it saw.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// ErrLoginRefused is wrapped by the error of a server that was reached and trusted, but did not let the user in.
var ErrLoginRefused = errors.New("refused the login")

// Login is an account on a server.
type Login struct {
	// Address comes from ParseAddress.
	Address string
	User    string
	Key     Key
	// Expect is the fingerprint of the server's host key. If it is empty, any key will do.
	Expect string
}

// KeyChangedError tells of a server that has none of the expected host keys.
type KeyChangedError struct {
	Address, Expected, Shown string
}

func (e *KeyChangedError) Error() string {
	return fmt.Sprintf("%s shows the host key %s, not %s", e.Address, e.Shown, e.Expected)
}

var (
	hostName    = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$`)
	fingerprint = regexp.MustCompile(`^(?i:sha256):([A-Za-z0-9+/]{43})=?$`)
)

// ParseAddress turns a name or an IP address, with or without a port, into HOST:PORT.
func ParseAddress(text string) (string, error) {
	text = strings.TrimSpace(text)
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), "22"
	}
	_, notIP := netip.ParseAddr(host)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || (notIP != nil && !hostName.MatchString(host)) {
		return "", fmt.Errorf("%.80q is not a name or address with an optional port, such as 10.0.0.7, rack-7:2222 or [fd00::7]:22", text)
	}
	return net.JoinHostPort(host, port), nil
}

// ParseFingerprint returns a host key's fingerprint in the one spelling by which it can be compared.
func ParseFingerprint(text string) (string, error) {
	m := fingerprint.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		return "", fmt.Errorf("%.80q is not SHA256: followed by 43 characters of base64, as `ssh-keygen -l` prints it", text)
	}
	return "SHA256:" + m[1], nil
}

// hostKeyAlgorithms are in OpenSSH's order, so that the key that gets pinned is the one that `ssh` would show.
var hostKeyAlgorithms = []string{
	ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256,
}

var (
	errOtherKey = errors.New("not the expected host key")
	errDropped  = errors.New("closed the connection before it showed a host key; it may be busy (MaxStartups), or not an SSH server")
)

// maxDrops is how often a server may hang up at once, as sshd does at random when it is past its MaxStartups.
const maxDrops = 3

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// open logs in. A server shows one host key for each connection, so if that is not the expected one, open asks for
// each other type in turn: the server may merely have gained a key.
func (l Login) open(ctx context.Context, dial dialFunc, timeout time.Duration) (*Conn, error) {
	algorithms := slices.Clone(hostKeyAlgorithms)
	var changed *KeyChangedError
	for drops := 0; ; {
		conn, shown, err := l.try(ctx, dial, algorithms, timeout)
		_, noneLeft := errors.AsType[*ssh.AlgorithmNegotiationError](err)
		switch {
		case errors.Is(err, errOtherKey):
			changed = cmp.Or(changed, &KeyChangedError{Address: l.Address, Expected: l.Expect, Shown: ssh.FingerprintSHA256(shown)})
			algorithms = slices.DeleteFunc(algorithms, func(a string) bool {
				return a == shown.Type() || shown.Type() == ssh.KeyAlgoRSA && strings.HasPrefix(a, "rsa-")
			})
			if len(algorithms) == 0 {
				return nil, changed
			}
		case noneLeft && changed != nil:
			return nil, changed
		case errors.Is(err, errDropped) && drops < maxDrops:
			drops++
			select {
			case <-ctx.Done():
			case <-time.After((100*time.Millisecond + rand.N(200*time.Millisecond)) << drops):
			}
		default:
			return conn, err
		}
	}
}

// try makes one connection. It also returns the host key, if it got that far.
func (l Login) try(ctx context.Context, dial dialFunc, algorithms []string, timeout time.Duration) (*Conn, ssh.PublicKey, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %s", timeout))
	defer cancel()
	signers, err := l.Key.signers(ctx)
	if err != nil {
		return nil, nil, err
	}
	wire, err := dial(ctx, "tcp", l.Address)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot connect to %s: %w", l.Address, plain(ctx, err))
	}
	disarm := context.AfterFunc(ctx, func() { wire.Close() })

	// The library calls this again whenever the session's keys are renewed.
	first := make(chan ssh.PublicKey, 1)
	var trusted string
	check := func(_ string, _ net.Addr, key ssh.PublicKey) error {
		shown := ssh.FingerprintSHA256(key)
		if trusted == "" {
			first <- key
			if l.Expect == "" || shown == l.Expect {
				trusted = shown
			}
		}
		if shown != trusted {
			return errOtherKey
		}
		return nil
	}
	conn, channels, requests, err := ssh.NewClientConn(wire, l.Address, &ssh.ClientConfig{
		User: l.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(signers...)}, HostKeyAlgorithms: algorithms, HostKeyCallback: check,
	})
	var shown ssh.PublicKey
	select {
	case shown = <-first:
	default:
	}
	_, broken := errors.AsType[*net.OpError](err)
	broken = broken || errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe)
	switch {
	case !disarm():
		err = fmt.Errorf("cannot log in to %s: %w", l.Address, context.Cause(ctx))
	case err == nil:
		return newConn(ssh.NewClient(conn, channels, requests), wire, ssh.FingerprintSHA256(shown), timeout), shown, nil
	case errors.Is(err, errOtherKey):
	case shown == nil && broken:
		err = fmt.Errorf("%s %w", l.Address, errDropped)
	case shown == nil || broken:
		err = fmt.Errorf("cannot log in to %s: %w", l.Address, plain(ctx, err))
	case strings.Contains(err.Error(), "Too many authentication failures"):
		err = fmt.Errorf("%s %w of %s before it had seen all of %s; keep fewer keys there", l.Address, ErrLoginRefused, l.User, l.Key.name)
	case strings.Contains(err.Error(), "unable to authenticate"):
		err = fmt.Errorf("%s %w of %s with %s; check the username and the account's authorized_keys", l.Address, ErrLoginRefused, l.User, l.Key.name)
	default:
		err = fmt.Errorf("%s %w of %s with %s: %w", l.Address, ErrLoginRefused, l.User, l.Key.name, err)
	}
	return nil, shown, err
}

// plain gives the cause of a network error without the local port, with which each try would read differently.
func plain(ctx context.Context, err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return errors.New("no such host")
	} else if ok {
		return errors.New("its name cannot be looked up just now")
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done() // A socket notices the deadline a moment before the context does.
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
