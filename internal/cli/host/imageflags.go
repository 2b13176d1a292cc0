package host

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/textfile"
)

// imageSource holds the flags that both image commands take.
type imageSource struct {
	flags                                      *pflag.FlagSet
	stateDir, bundle, proxy, extraCA, authFile string
	plainHTTP, mirrors, noProxy                []string
}

func addImageFlags(cmd *cobra.Command) *imageSource {
	s, f := &imageSource{flags: cmd.Flags()}, cmd.Flags()
	f.StringVar(&s.stateDir, "state-dir", string(hostpath.DefaultState), "the `folder` that holds Berth's state; on a joined host, by default the agent's")
	f.StringVar(&s.bundle, "bundle", "", "the `path` of a saved bundle or OCI layout to look in before any registry is asked")
	f.StringSliceVar(&s.plainHTTP, "plain-http-registry", nil, "a registry, as `HOST` or HOST:PORT, that needs no TLS (repeatable)")
	f.StringSliceVar(&s.mirrors, "registry-mirror", nil, "a mirror to ask first, as `REGISTRY=URL`, with * for any registry (repeatable)")
	f.StringVar(&s.proxy, "proxy", "", "the `URL` of an HTTP proxy (default: $HTTPS_PROXY and $HTTP_PROXY)")
	f.StringSliceVar(&s.noProxy, "no-proxy", nil, "more `names`, domains and ranges to reach without the proxy")
	f.StringVar(&s.extraCA, "extra-ca", "", "a PEM `file` of more CAs to trust")
	f.StringVar(&s.authFile, "auth-file", "", "a `file` of logins, in the format of Docker's config.json and of pull secrets")
	return s
}

func (s *imageSource) open() (*image.Store, error) {
	if !s.flags.Changed("state-dir") {
		s.stateDir = string(installedState())
	} else if s.stateDir == "" {
		return nil, errors.New("--state-dir is empty; name a folder, or leave the flag out")
	}
	return image.Open(hostpath.State(s.stateDir).Store())
}

func (s *imageSource) pull(cmd *cobra.Command, store *image.Store, ref string) (image.Image, error) {
	opts, err := s.options()
	if err != nil {
		return image.Image{}, err
	}
	progress := imageProgress{w: cmd.ErrOrStderr(), terminal: isTerminal(cmd.ErrOrStderr())}
	defer progress.clear()
	opts.Progress = progress.show
	return store.Pull(cmd.Context(), ref, opts)
}

func (s *imageSource) options() (image.PullOptions, error) {
	o := image.PullOptions{Bundle: s.bundle, PlainHTTP: s.plainHTTP, Ahead: true}
	var faults []error
	check := func(flag string, err error) {
		if err != nil {
			faults = append(faults, fmt.Errorf("--%s: %w", flag, err))
		}
	}
	if s.bundle != "" {
		_, err := os.Stat(s.bundle)
		check("bundle", err)
	}
	for _, text := range s.mirrors {
		mirror, err := egress.ParseMirror(text)
		check("registry-mirror", err)
		o.Mirrors = append(o.Mirrors, mirror)
	}
	proxy := egress.ProxyFromEnvironment()
	if s.proxy != "" {
		address, err := egress.CleanProxyURL(s.proxy)
		check("proxy", err)
		proxy = egress.Proxy{HTTP: address, HTTPS: address}
	}
	for _, entry := range s.noProxy {
		check("no-proxy", egress.CheckNoProxy(entry))
	}
	o.Route.Proxy = proxy.Except(s.noProxy...)
	if s.extraCA != "" {
		pem, err := textfile.Read(s.extraCA)
		if err == nil && !x509.NewCertPool().AppendCertsFromPEM(pem) {
			err = fmt.Errorf("%s holds no PEM certificate", s.extraCA)
		}
		check("extra-ca", err)
		o.Route.ExtraCA = string(pem)
	}
	if s.authFile != "" {
		var err error
		o.Credentials, err = readLogins(s.authFile)
		check("auth-file", err)
	}
	return o, errors.Join(faults...)
}

const loginsForm = `write {"auths": {"HOST": {"username": "…", "password": "…"}}}`

func readLogins(path string) (logins []image.Credential, err error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	var file struct {
		Auths map[string]authn.AuthConfig `json:"auths"`
	}
	// The parser's error is left out, since it may quote a password.
	if json.Unmarshal(text, &file) != nil {
		return nil, fmt.Errorf("%s is not valid JSON, or an auth in it is not USER:PASSWORD in base64; %s", path, loginsForm)
	}
	for _, registry := range slices.Sorted(maps.Keys(file.Auths)) {
		if auth := file.Auths[registry]; auth.Username != "" {
			logins = append(logins, image.Credential{Registry: registry, Username: auth.Username, Password: auth.Password})
		}
	}
	if len(logins) == 0 {
		return nil, fmt.Errorf("%s holds no login, and no credential helper is run; %s", path, loginsForm)
	}
	return logins, nil
}
