// Package redfish controls a host through its BMC: power, the boot override and virtual media.
//
// The vocabulary of the standard comes from gofish, but requests are made with net/http. gofish's client keeps one
// context for its whole life, so it can neither bound a call nor log out after a cancellation. It also chooses by
// itself where If-Match goes, and its errors cannot tell a request that was never sent from one whose answer was lost.
//
// What BMCs do differently from the standard, and from each other, is listed in the table quirks.
package redfish

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	serviceRoot    = "/redfish/v1"
	connectTimeout = 20 * time.Second
)

// Endpoint is a BMC and an account on it.
type Endpoint struct {
	// URL is the address up to /redfish/v1. It may have a path, as in https://manager:8080/7.
	URL      string
	Username string
	Password string
	// Fingerprint pins the certificate, in any form that ParseFingerprint takes. It is checked in every handshake.
	// If it is empty the system's CAs decide, unless Insecure is set.
	Fingerprint string
	Insecure    bool
	// LegacyTLS also offers the suites with RSA key exchange.
	LegacyTLS bool
}

// ParseURL checks a BMC's address and returns it in one spelling, without /redfish/v1.
func ParseURL(text string) (string, error) {
	base, err := parseBase(text)
	if err != nil {
		return "", err
	}
	return base.String(), nil
}

// parseBase never quotes its input, which may hold a password.
func parseBase(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return nil, errors.New("the BMC's URL must have the form https://HOST[:PORT]")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the BMC's URL must hold no login, query or fragment")
	case u.Scheme == "http" && u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback():
		return nil, errors.New("the BMC's URL must start with https://, since http:// would expose the password")
	}
	prefix, rest, _ := strings.Cut(strings.TrimRight(u.Path, "/"), serviceRoot)
	if rest != "" {
		return nil, errors.New("the BMC's URL must end before " + serviceRoot + "; give the system's ID separately")
	}
	host := strings.TrimSuffix(strings.ToLower(u.Host), ":"+defaultPort(u))
	return &url.URL{Scheme: u.Scheme, Host: host, Path: strings.TrimRight(prefix, "/")}, nil
}

func defaultPort(u *url.URL) string {
	if u.Scheme == "http" {
		return "80"
	}
	return "443"
}

func hostPort(u *url.URL) string {
	return net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), defaultPort(u)))
}

// ParseFingerprint returns a SHA-256 fingerprint as "sha256:" and lower-case digits. It takes any letter case, with
// or without the prefix and colons.
func ParseFingerprint(text string) (string, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "sha256:")
	digits = strings.ReplaceAll(digits, ":", "")
	if sum, err := hex.DecodeString(digits); err != nil || len(sum) != sha256.Size {
		return "", fmt.Errorf("%q is no fingerprint: it must be sha256: followed by 64 hexadecimal digits", clip(text))
	}
	return "sha256:" + digits, nil
}

func fingerprintOf(der []byte) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(der))
}

// Fingerprint returns the fingerprint of the certificate that a BMC presents, after a handshake and nothing more.
// It is empty for plain HTTP, which only loopback addresses may use.
func Fingerprint(ctx context.Context, address string, legacyTLS bool) (string, error) {
	return Endpoint{URL: address, Insecure: true, LegacyTLS: legacyTLS}.Identify(ctx)
}

// Identify is Fingerprint for a certificate that the endpoint trusts. e.Fingerprint must be parsed already.
func (e Endpoint) Identify(ctx context.Context) (string, error) {
	base, err := parseBase(e.URL)
	if err != nil || base.Scheme == "http" {
		return "", err
	}
	conn, err := e.handshake(ctx, base)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return fingerprintOf(conn.ConnectionState().PeerCertificates[0].Raw), nil
}

func dial(ctx context.Context, base *url.URL) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", hostPort(base))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return conn, nil
}

// handshake returns a connection only if its certificate is trusted. e.Fingerprint must be parsed already.
func (e Endpoint) handshake(ctx context.Context, base *url.URL) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	plain, err := dial(ctx, base)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(plain, e.tlsConfig(base.Hostname()))
	if err := conn.HandshakeContext(ctx); err != nil {
		plain.Close()
		return nil, e.explainHandshake(err)
	}
	return conn, nil
}

func (e Endpoint) tlsConfig(host string) *tls.Config {
	config := &tls.Config{ServerName: host, InsecureSkipVerify: e.Insecure || e.Fingerprint != ""}
	if e.Fingerprint != "" {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if presented := fingerprintOf(state.PeerCertificates[0].Raw); presented != e.Fingerprint {
				return &CertificateError{Pinned: e.Fingerprint, Presented: presented}
			}
			return nil
		}
	}
	if e.LegacyTLS {
		for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
			if !suite.Insecure || strings.HasPrefix(suite.Name, "TLS_RSA_WITH_AES_") {
				config.CipherSuites = append(config.CipherSuites, suite.ID)
			}
		}
	}
	return config
}

func (e Endpoint) explainHandshake(err error) error {
	if changed, ok := errors.AsType[*CertificateError](err); ok {
		return changed
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &CertificateError{Presented: fingerprintOf(untrusted.UnverifiedCertificates[0].Raw), why: clip(untrusted.Err.Error())}
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errors.New("the BMC does not speak TLS on this port; check its URL")
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return fmt.Errorf("%w: TLS handshake: %w", ErrUnreachable, err)
	}
	text := clip(err.Error())
	if !e.LegacyTLS {
		text += " (if it is an old BMC that has only RSA key exchange, turn on legacyTLS)"
	}
	// A BMC that hangs up may be starting. One that disagrees will disagree again.
	if strings.Contains(text, "tls: ") && !strings.Contains(text, "internal error") {
		return fmt.Errorf("the TLS handshake with the BMC failed: %s", text)
	}
	return fmt.Errorf("%w: TLS handshake: %s", ErrUnreachable, text)
}
