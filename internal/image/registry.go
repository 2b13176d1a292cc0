package image

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

func parseReference(ref string) (name.Reference, error) {
	clean := strings.TrimSpace(ref)
	if repo, digest, ok := strings.Cut(clean, "@"); ok {
		clean = repo + "@" + strings.ToLower(digest)
	}
	parsed, err := name.ParseReference(clean)
	if err != nil || strings.Contains(clean, "://") {
		return nil, fmt.Errorf("%q is not an image reference; write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:HEX, "+
			"with NAME in lower case and no scheme", ref)
	}
	return parsed, nil
}

// repository reads from one repository of a registry. go-containerregistry logs in, and renews a token on any 401.
type repository struct {
	name     name.Repository
	client   http.Client
	username string
}

func connect(ctx context.Context, repo name.Repository, w *wire, credentials []Credential) (*repository, error) {
	r := &repository{name: repo}
	auth := authn.Anonymous
	for _, c := range credentials {
		if registryHost(c.Registry) == registryHost(repo.RegistryStr()) {
			auth, r.username = &authn.Basic{Username: c.Username, Password: c.Password}, c.Username
			break
		}
	}
	registry, plain := repo.Registry, w.plain.allow(repo.RegistryStr())
	var err error
	if plain {
		if registry, err = name.NewRegistry(repo.RegistryStr(), name.Insecure); err != nil {
			return nil, err
		}
	}
	r.client.Transport, err = transport.NewWithContext(ctx, registry, auth, w, []string{repo.Scope(transport.PullScope)})
	if err == nil {
		return r, nil
	}
	// For private addresses the library also tries plain HTTP. That was refused, and the first failure is the news.
	if first := new(url.Error); !plain && !errors.As(err, new(*transport.Error)) && errors.As(err, &first) {
		err = first
	}
	if !plain && errors.Is(err, http.ErrSchemeMismatch) {
		return nil, fmt.Errorf("%s does not answer in TLS; give it a certificate, or list it as a plain HTTP registry", registry)
	}
	return nil, r.explain(err)
}

// registryHost reduces the spellings of a registry to one.
func registryHost(s string) string {
	if _, rest, ok := strings.Cut(s, "://"); ok {
		s = rest
	}
	s, _, _ = strings.Cut(strings.ToLower(strings.TrimSpace(s)), "/")
	if registry, err := name.NewRegistry(s); s != "" && err == nil {
		s = registry.RegistryStr()
	}
	return strings.TrimSuffix(s, ":443")
}

// get opens a manifest or a blob. The caller verifies it.
func (r *repository) get(ctx context.Context, kind, id string) (io.ReadCloser, error) {
	// The transport changes the scheme if the registry turned out to speak plain HTTP.
	u := url.URL{Scheme: "https", Host: r.name.RegistryStr(), Path: "/v2/" + r.name.RepositoryStr() + "/" + kind + "/" + id}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	if kind == "manifests" {
		req.Header.Set("Accept", string(acceptedManifests))
	}
	resp, err := r.client.Do(req)
	if err != nil {
		// The URL adds nothing, and after a redirect it may hold a signature.
		if failed := new(url.Error); errors.As(err, &failed) {
			err = failed.Err
		}
		return nil, r.explain(err)
	}
	if err := transport.CheckError(resp, http.StatusOK); err != nil {
		resp.Body.Close()
		return nil, r.explain(err)
	}
	return resp.Body, nil
}

func (r *repository) explain(err error) error {
	host := r.name.RegistryStr()
	var answer *transport.Error
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return fmt.Errorf("registry %s: %w; check this host's clock and its trusted CAs", host, err)
	}
	if !errors.As(err, &answer) {
		return fmt.Errorf("registry %s: %w", host, err)
	}
	status := fmt.Sprintf("%d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
	if len(answer.Errors) > 0 {
		status += fmt.Sprintf(" (%.200q)", answer.Errors[0].Message)
	}
	switch answer.StatusCode {
	case http.StatusNotFound:
		return fmt.Errorf("%w: %s answered %s; check the name and tag, and that the whole image was pushed", ErrNotFound, host, status)
	case http.StatusUnauthorized, http.StatusForbidden:
		if r.username == "" {
			return fmt.Errorf("%w: %s answered %s; check the name, or give credentials for this registry", ErrDenied, host, status)
		}
		return fmt.Errorf("%w: %s answered %s to user %q; check the name, the password and that user's rights", ErrDenied, host, status, r.username)
	}
	return fmt.Errorf("registry %s answered %s", host, status)
}
