package oci

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/berth-project/berth/internal/fetch"
)

const acceptedManifests = types.OCIImageIndex + "," + types.OCIManifestSchema1 + "," +
	types.DockerManifestList + "," + types.DockerManifestSchema2

// repository reads from one repository of a registry. go-containerregistry logs in, and renews a token on any 401.
type repository struct {
	Client
	host, path string
	// mirrorOf is the registry that this one stands in for, if it does.
	mirrorOf string

	connecting sync.Once
	connectErr error
	name       name.Repository
	http       http.Client
	username   string
}

func (r *repository) String() string {
	if r.mirrorOf != "" {
		return "mirror " + r.host + "/" + r.path
	}
	return "the registry"
}

func (r *repository) remedy() string { return "push the image again, or check the registry's storage" }

// Repository names a repository for go-containerregistry, which tries plain HTTP only if the name allows it.
func (c Client) Repository(host, path string) (name.Repository, error) {
	var options []name.Option
	if c.PlainHTTP.Allow(host) {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(host, options...)
	return registry.Repo(path), err
}

// Login returns the login for a repository, and the user's name if it has one.
func (c Client) Login(ctx context.Context, repo name.Repository) (authn.Authenticator, string, error) {
	auth, err := authn.Resolve(ctx, c.Logins, repo)
	var login *authn.AuthConfig
	if err == nil {
		login, err = authn.Authorization(ctx, auth)
	}
	if err != nil {
		return nil, "", fmt.Errorf("reading the login for %s: %w", repo.RegistryStr(), err)
	}
	return auth, login.Username, nil
}

func (r *repository) connect(ctx context.Context) (err error) {
	if r.name, err = r.Repository(r.host, r.path); err != nil {
		return err
	}
	var auth authn.Authenticator
	if auth, r.username, err = r.Login(ctx, r.name); err != nil {
		return err
	}
	r.http.Transport, err = transport.NewWithContext(ctx, r.name.Registry, auth, r.Wire(), []string{r.name.Scope(transport.PullScope)})
	return r.Explain(r.host, r.username, err)
}

func (r *repository) get(ctx context.Context, kind kind, id string, header http.Header) (*http.Response, error) {
	if r.connecting.Do(func() { r.connectErr = r.connect(ctx) }); r.connectErr != nil {
		return nil, r.connectErr
	}
	// The transport changes the scheme if the registry turned out to speak plain HTTP.
	u := url.URL{Scheme: "https", Host: r.name.RegistryStr(), Path: "/v2/" + r.path + "/" + string(kind) + "/" + id}
	if r.mirrorOf != "" {
		u.RawQuery = url.Values{"ns": {r.mirrorOf}}.Encode() // By this, as from containerd, a cache of many registries tells which.
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	if maps.Copy(req.Header, header); kind == manifests {
		req.Header.Set("Accept", string(acceptedManifests))
	}
	resp, err := r.http.Do(req)
	if err == nil && !fetch.Answers(resp) {
		defer resp.Body.Close()
		err = transport.CheckError(resp)
	}
	if err != nil {
		return nil, r.Explain(r.host, r.username, fetch.WithoutURL(err))
	}
	return resp, nil
}

// Explain turns an error of go-containerregistry into one that says what to do. It returns nil for nil.
func (c Client) Explain(host, username string, err error) error {
	answer, answered := errors.AsType[*transport.Error](err)
	// A server whose certificate is not trusted may have been tried in plain HTTP too, and have answered that with 400.
	if !answered || errors.As(err, new(*tls.CertificateVerificationError)) {
		// For private addresses the library also tries plain HTTP. If that was refused, the first failure is the news.
		plain := c.PlainHTTP.Allow(host)
		if !plain {
			err = fetch.WithoutURL(err)
		}
		switch {
		case err == nil:
			return nil
		case !plain && errors.Is(err, http.ErrSchemeMismatch):
			return fmt.Errorf("%s does not answer in TLS; give it a certificate, or list it as a plain HTTP registry", host)
		case errors.As(err, new(*tls.CertificateVerificationError)):
			return fmt.Errorf("%s: %w; check this host's clock and its trusted CAs", host, err)
		}
		return fmt.Errorf("%s: %w", host, err)
	}
	status := fmt.Sprintf("%d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
	if len(answer.Errors) > 0 {
		status += fmt.Sprintf(" (%.200q)", answer.Errors[0].Message)
	}
	switch answer.StatusCode {
	case http.StatusNotFound:
		return fmt.Errorf("%w: %s answered %s; check the name and tag, and that the whole image was pushed", ErrNotFound, host, status)
	case http.StatusUnauthorized, http.StatusForbidden:
		if username == "" {
			return fmt.Errorf("%w: %s answered %s; check the name, or give credentials for this registry", ErrDenied, host, status)
		}
		return fmt.Errorf("%w: %s answered %s to user %q; check the name, the password and that user's rights", ErrDenied, host, status, username)
	}
	return fmt.Errorf("%s answered %s", host, status)
}
