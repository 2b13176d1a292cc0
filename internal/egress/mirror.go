package egress

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// AnyRegistry is the Registry of a Mirror for each registry that has no mirror of its own.
const AnyRegistry = "*"

// Mirror is a registry that is asked for another's images first. The other is asked when no mirror has them.
type Mirror struct {
	// Registry is the other's HOST[:PORT], with Docker Hub as docker.io, or AnyRegistry.
	Registry string `json:"registry"`
	// URL is http[s]://HOST[:PORT][/PREFIX]. The repository NAME is looked for at /v2/PREFIX/NAME.
	URL string `json:"url"`
}

// ParseMirror reads REGISTRY=URL.
func ParseMirror(text string) (Mirror, error) {
	registry, address, ok := strings.Cut(text, "=")
	if !ok {
		return Mirror{}, errors.New("must have the form REGISTRY=URL, such as registry.example.com=https://mirror.example.com")
	}
	return Mirror{Registry: registry, URL: address}.Clean()
}

func (m Mirror) String() string { return m.Registry + "=" + m.URL }

var repositoryPrefix = regexp.MustCompile(`^(/[a-z0-9][a-z0-9._-]*)*$`)

// Clean checks the mirror and gives it its one spelling.
func (m Mirror) Clean() (Mirror, error) {
	if m.Registry = RegistryName(m.Registry); m.Registry != AnyRegistry {
		if err := CheckRegistry(m.Registry); err != nil {
			return m, fmt.Errorf("%w, nor * for all", err)
		}
	}
	text := strings.TrimRight(strings.TrimSpace(m.URL), "/")
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	// The error does not quote the URL, which could hold a password.
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || !validHost(u) || u.User != nil ||
		!repositoryPrefix.MatchString(u.Path) || strings.ContainsAny(text, "?#") {
		return m, errors.New("the mirror must have the form https://HOST[:PORT][/PREFIX]; its login belongs in the pull secret")
	}
	prefix := strings.TrimPrefix(strings.TrimPrefix(u.Path+"/", "/v2/"), "/") // Many write the API's own path too.
	m.URL = strings.TrimRight(u.Scheme+"://"+strings.ToLower(u.Host)+"/"+prefix, "/")
	return m, nil
}

// MirrorsOf picks, in order, the mirrors to ask for a registry's images.
func MirrorsOf(all []Mirror, registry string) []Mirror {
	var own, common []Mirror
	for _, m := range all {
		switch m.Registry {
		case RegistryName(registry):
			own = append(own, m)
		case AnyRegistry:
			common = append(common, m)
		}
	}
	if len(own) > 0 {
		return own
	}
	return common
}

// RegistryName reduces the spellings of a registry's HOST[:PORT] to one.
func RegistryName(registry string) string {
	switch registry = strings.ToLower(strings.TrimSpace(registry)); registry {
	case "index.docker.io", "registry-1.docker.io":
		return "docker.io"
	}
	return registry
}

var registryName = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?$`)

// CheckRegistry checks a registry's HOST[:PORT].
func CheckRegistry(registry string) error {
	if !registryName.MatchString(registry) {
		return fmt.Errorf("%q is not a registry's HOST or HOST:PORT", registry)
	}
	return nil
}
