package controllerlink

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/enroll"
)

// The ways in which an enrolment fails before the controller has a say. Its own "no" is an *enroll.Refusal.
var (
	ErrControllerUnreachable = errors.New("the controller cannot be reached")
	ErrControllerUntrusted   = errors.New("the controller is not trusted")
	ErrClock                 = errors.New("the host's clock may be wrong")
)

// Controller is the controller's address and one of the two means to recognise it.
type Controller struct {
	URL string
	// CAHash is the hash of the CA's public key. The controller sends that CA along with its certificate.
	CAHash string
	// CA is a PEM bundle.
	CA string
	// Proxy is the host's. It is used only if it says so, and then for the API server too.
	Proxy egress.Proxy
}

// Probe checks that the controller can be reached and is the one expected. It sends nothing about the host.
func (c Controller) Probe(ctx context.Context) error {
	s := c.newSession()
	defer s.close()
	response, err := s.send(ctx, http.MethodHead, "/", nil)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// exchange proves the key. request lacks only the proof.
func (c Controller) exchange(ctx context.Context, name string, k key, request enroll.GrantRequest) (enroll.Grant, error) {
	s := c.newSession()
	defer s.close()
	opening := enroll.ChallengeRequest{Name: name}
	k.introduce(&opening)
	challenge, err := post[enroll.Challenge](ctx, s, enroll.ChallengePath, opening)
	if err != nil {
		return enroll.Grant{}, err
	}
	request.Sealed, request.CAHash = challenge.Sealed, s.verifiedBy
	if err := k.prove(challenge, enroll.Binding(challenge.Nonce, name, request.CAHash), &request); err != nil {
		return enroll.Grant{}, err
	}
	return post[enroll.Grant](ctx, s, enroll.GrantPath, request)
}

// session is the connection of one exchange.
type session struct {
	Controller
	client *http.Client
	// token, if set, makes it the session of a member that sends an archive.
	token string
	// verifiedBy is the CA that vouched for the last answer.
	verifiedBy enroll.Hash
}

func (c Controller) newSession() *session {
	return &session{Controller: c, client: &http.Client{
		Timeout:       time.Minute,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy:               c.Proxy.ForCluster,
			DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSHandshakeTimeout: 20 * time.Second,
			TLSClientConfig: &tls.Config{
				NextProtos: c.protocols(),
				// The root may be known only by its hash, so VerifyConnection does all the verifying.
				InsecureSkipVerify: true,
				VerifyConnection: func(cs tls.ConnectionState) error {
					_, err := c.verify(cs.PeerCertificates, time.Now())
					return err
				},
			},
		},
	}}
}

// protocols names the CA that the host trusts. A controller that also has a certificate of the user's chooses by that.
func (c Controller) protocols() []string {
	protocols := []string{"http/1.1"}
	if c.CAHash != "" {
		protocols = append(protocols, enroll.Hash(c.CAHash).Protocol())
	}
	if first := firstCA(c.CA); first != "" {
		protocols = append(protocols, first.Protocol())
	}
	return protocols
}

// firstCA is the hash of Berth's own CA, which comes first in the bundle that the controller publishes.
func firstCA(bundle string) enroll.Hash {
	if block, _ := pem.Decode([]byte(bundle)); block != nil {
		if first, err := x509.ParseCertificate(block.Bytes); err == nil {
			return enroll.HashKey(first.RawSubjectPublicKeyInfo)
		}
	}
	return ""
}

func (s *session) close() { s.client.CloseIdleConnections() }

// verify returns the hash of the CA that vouches for a chain.
func (c Controller) verify(chain []*x509.Certificate, now time.Time) (enroll.Hash, error) {
	u, err := url.Parse(c.URL)
	if err != nil {
		return "", err
	}
	opts := x509.VerifyOptions{DNSName: u.Hostname(), CurrentTime: now, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	anchored := opts.Roots.AppendCertsFromPEM([]byte(c.CA))
	for _, cert := range chain {
		opts.Intermediates.AddCert(cert)
		if cert.IsCA && enroll.HashKey(cert.RawSubjectPublicKeyInfo) == enroll.Hash(c.CAHash) {
			opts.Roots.AddCert(cert)
			anchored = true
		}
	}
	if !anchored {
		// The hash that it did show is left out, so that nobody is tempted to paste it.
		return "", fmt.Errorf("%w: the CA hash %s is not that of the server at %s", ErrControllerUntrusted, c.CAHash, c.URL)
	}
	verified, err := chain[0].Verify(opts)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return "", fmt.Errorf("%w: it says %s, and the controller's certificate is valid from %s to %s", ErrClock,
			now.UTC().Format(time.RFC3339), invalid.Cert.NotBefore.Format(time.RFC3339), invalid.Cert.NotAfter.Format(time.RFC3339))
	}
	if err != nil {
		return "", fmt.Errorf("%w: %s: %w", ErrControllerUntrusted, c.URL, err)
	}
	return enroll.HashKey(verified[0][len(verified[0])-1].RawSubjectPublicKeyInfo), nil
}

func (s *session) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", userAgent())
	if s.token != "" {
		request.Header.Set("Content-Type", "application/gzip")
		request.Header.Set("Authorization", "Bearer "+s.token)
	}
	response, err := s.client.Do(request)
	if err == nil {
		return response, nil
	}
	if err = errors.Unwrap(err); errors.Is(err, ErrClock) {
		return nil, s.compareClocks(ctx, err)
	} else if errors.Is(err, ErrControllerUntrusted) {
		return nil, err
	}
	return nil, fmt.Errorf("%w at %s: %w%s", ErrControllerUnreachable, s.URL, err, proxyHint(s.Proxy, request))
}

// compareClocks puts the controller's own time into the error for a certificate that seems out of date. It sends
// nothing about the host, and the answer is only shown.
func (c Controller) compareClocks(ctx context.Context, cause error) error {
	s := c.newSession()
	defer s.close()
	s.client.Transport.(*http.Transport).TLSClientConfig.VerifyConnection = func(cs tls.ConnectionState) error {
		leaf := cs.PeerCertificates[0]
		_, err := c.verify(cs.PeerCertificates, leaf.NotAfter)
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, c.URL, nil)
	if err != nil {
		return cause
	}
	response, err := s.client.Do(request)
	if err != nil {
		return cause
	}
	defer response.Body.Close()
	theirs, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil || time.Since(theirs).Abs() < time.Minute {
		return cause
	}
	const toTheMinute = "2006-01-02 15:04 UTC"
	return fmt.Errorf("%w: it says %s, and the controller's says %s", ErrClock, time.Now().UTC().Format(toTheMinute), theirs.Format(toTheMinute))
}

// proxyHint says which way a request went, on a host that has two.
func proxyHint(p egress.Proxy, request *http.Request) string {
	if via, _ := p.ForCluster(request); via != nil {
		return " (through the proxy " + via.Host + ")"
	}
	if p.Set() && !p.Cluster {
		return " (not through the proxy; if that is the only way out, join with --proxy-cluster)"
	}
	return ""
}

func post[Answer, Request any](ctx context.Context, s *session, path string, request Request) (answer Answer, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	response, err := s.send(ctx, http.MethodPost, path, body)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if s.verifiedBy, err = s.verify(response.TLS.PeerCertificates, time.Now()); err != nil {
		return answer, err
	}
	if response.StatusCode != http.StatusOK {
		return answer, s.refusal(response)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, enroll.MaxBody)).Decode(&answer); err != nil {
		return answer, fmt.Errorf("%w at %s: reading its answer: %w", ErrControllerUnreachable, s.URL, err)
	}
	return answer, nil
}
