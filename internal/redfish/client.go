package redfish

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	requestTimeout = 2 * time.Minute
	maxBody        = 4 << 20
	maxRedirects   = 3
)

// client makes single requests of one BMC, and of no other host.
type client struct {
	base      *url.URL
	transport *http.Transport
	secrets   *strings.Replacer
}

type request struct {
	method  string
	link    string
	body    any
	ifMatch string
}

type response struct {
	status int
	header http.Header
	body   []byte
}

// credential is one header. The zero value is no login.
type credential struct{ header, value string }

func (e Endpoint) basic() credential {
	return credential{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(e.Username+":"+e.Password))}
}

func newClient(e Endpoint) (*client, error) {
	base, err := parseBase(e.URL)
	if err != nil {
		return nil, err
	}
	if e.Username == "" || e.Password == "" {
		return nil, errors.New("the BMC's user name and password must not be empty")
	}
	if e.Fingerprint != "" {
		if e.Fingerprint, err = ParseFingerprint(e.Fingerprint); err != nil {
			return nil, err
		}
		if base.Scheme != "https" {
			return nil, errors.New("a pinned certificate needs a URL that starts with https://")
		}
	}
	escaped, _ := json.Marshal(e.Password)
	return &client{
		base:    base,
		secrets: strings.NewReplacer(e.basic().value, "[password]", string(escaped), "[password]", e.Password, "[password]"),
		// No proxy, and HTTP/1.1 only, over which Go never sends a POST or PATCH twice.
		transport: &http.Transport{
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, base) },
			DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				conn, err := e.handshake(ctx, base)
				if err != nil {
					return nil, err
				}
				return conn, nil
			},
			DisableCompression:     true,
			MaxConnsPerHost:        4,
			MaxResponseHeaderBytes: 64 << 10,
			// Sooner than BMCs hang up, because an order sent on a dying connection has an unknown outcome.
			IdleConnTimeout: 4 * time.Second,
		},
	}, nil
}

// resolve turns a link from the BMC into a URL below the base. Links may or may not include the base's path.
func (c *client) resolve(link string) (*url.URL, error) {
	u, err := url.Parse(link)
	if err != nil || !strings.HasPrefix(u.Path, "/") || slices.Contains(strings.Split(u.Path, "/"), "..") {
		return nil, fmt.Errorf("the BMC gave the unusable link %q", c.quote(link))
	}
	if u.Host != "" && (hostPort(u) != hostPort(c.base) || cmp.Or(u.Scheme, c.base.Scheme) != c.base.Scheme) {
		return nil, fmt.Errorf("the BMC points to another address (%s), where Berth does not send its login", c.quote(hostPort(u)))
	}
	target := url.URL{Scheme: c.base.Scheme, Host: c.base.Host, Path: u.Path, RawPath: u.RawPath, RawQuery: u.RawQuery}
	if !strings.HasPrefix(u.Path, c.base.Path+"/redfish/") {
		target.Path = c.base.Path + u.Path
	}
	return &target, nil
}

// same reports whether two links name one resource.
func (c *client) same(a, b string) bool {
	first, errA := c.resolve(a)
	second, errB := c.resolve(b)
	return errA == nil && errB == nil && strings.TrimRight(first.Path, "/") == strings.TrimRight(second.Path, "/")
}

// send makes a request once. Any answer but a success is an error.
func (c *client) send(ctx context.Context, r request, login credential) (*response, error) {
	what := r.method + " " + c.quote(r.link)
	for redirects := 0; ; redirects++ {
		answer, err := c.exchange(ctx, r, login)
		if err != nil {
			return nil, err
		}
		if answer.status/100 == 2 {
			return answer, nil
		}
		// After the other redirects a change may have been made already.
		repeat := r.method == http.MethodGet || answer.status == http.StatusTemporaryRedirect || answer.status == http.StatusPermanentRedirect
		if r.link = answer.header.Get("Location"); answer.status/100 == 3 && repeat && r.link != "" && redirects < maxRedirects {
			continue
		}
		failure := c.explain(fmt.Sprintf("%s gave %d %s", what, answer.status, http.StatusText(answer.status)), answer.status, messagesOf(answer.body))
		if failure.kind == nil && r.method == http.MethodGet && answer.status == http.StatusInternalServerError {
			failure.kind = ErrBusy
		}
		return nil, failure
	}
}

func (c *client) exchange(ctx context.Context, r request, login credential) (*response, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	req, err := c.build(httptrace.WithClientTrace(ctx, trace), r, login)
	if err != nil {
		return nil, err
	}
	what := r.method + " " + c.quote(req.URL.Path)

	var body []byte
	resp, err := c.transport.RoundTrip(req)
	if err == nil {
		defer resp.Body.Close()
		body, err = io.ReadAll(io.LimitReader(resp.Body, maxBody+1))
	}
	_, untrusted := errors.AsType[*CertificateError](err)
	switch {
	case err == nil && len(body) > maxBody:
		return nil, fmt.Errorf("the BMC's answer to %s is over the limit of %d MiB", what, maxBody>>20)
	case err == nil:
		return &response{status: resp.StatusCode, header: resp.Header, body: body}, nil
	case ctx.Err() != nil && !connected.Load():
		return nil, fmt.Errorf("%w: %s: %w", ErrUnreachable, c.base.Host, ctx.Err())
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%w: %s: %w", ErrNoAnswer, what, ctx.Err())
	case untrusted || !connected.Load():
		return nil, err // From dial or handshake, which give it its kind.
	}
	return nil, fmt.Errorf("%w: %s: %s", ErrNoAnswer, what, c.quote(err.Error()))
}

func (c *client) build(ctx context.Context, r request, login credential) (*http.Request, error) {
	target, err := c.resolve(r.link)
	if err != nil {
		return nil, err
	}
	var body []byte
	if r.body != nil {
		if body, err = json.Marshal(r.body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("the BMC gave the unusable link %q", c.quote(r.link))
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("Accept-Encoding", "identity")
	req.Header.Set("OData-Version", "4.0")
	req.Header.Set("User-Agent", "berth")
	if r.body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if r.ifMatch != "" {
		req.Header.Set("If-Match", r.ifMatch)
	}
	if login.header != "" {
		req.Header.Set(login.header, login.value)
	}
	return req, nil
}

// decode reads a resource. A property of the wrong type is left out, since Berth can do without most.
func (r *response) decode(into any) error {
	err := json.Unmarshal(bytes.TrimPrefix(r.body, []byte("\ufeff")), into)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); err == nil || ok && mistyped.Field != "" {
		return nil
	}
	return errors.New("the answer is not a JSON object")
}

// created returns the path of the session or task that a request made. A BMC behind address translation does not
// know its own address, so the host in the link is dropped.
func (r *response) created() string {
	var body struct {
		Path string `json:"@odata.id"`
	}
	_ = r.decode(&body) // The body is optional.
	u, err := url.Parse(cmp.Or(r.header.Get("Location"), body.Path))
	if err != nil {
		return ""
	}
	return u.EscapedPath()
}
