package plugin

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-project/berth/internal/resolve"
)

func hostOf(endpoint string) string {
	u, err := url.Parse(endpoint)
	if err != nil {
		return ""
	}
	return u.Hostname()
}

func cleanHost(text string) (string, error) {
	if ip := net.ParseIP(text); ip != nil {
		return ip.String(), nil
	}
	return cleanDNSName(text)
}

func cleanEndpoint(text string) (string, error) {
	endpoint, err := cleanURL(text)
	if strings.Contains(strings.TrimPrefix(endpoint, "https://"), "/") {
		return "", errors.New("must have no path, since the controller serves at the root of https://HOST[:PORT]")
	}
	return endpoint, err
}

func cleanURL(text string) (string, error) {
	u, err := url.Parse(text)
	// The error does not quote the URL, which could hold a password.
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(text, "?#") {
		return "", errors.New("must have the form https://HOST[:PORT]")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return "", errors.New("the port must be from 1 to 65535")
	}
	host := strings.TrimSuffix(strings.ToLower(u.Host), ":")
	if _, err := cleanRegistry(host); err != nil || u.Hostname() == "0.0.0.0" || u.Hostname() == "::" {
		return "", fmt.Errorf("%q is not a name or address that a host could connect to", u.Hostname())
	}
	return "https://" + host + strings.TrimRight(u.EscapedPath(), "/"), nil
}

// agentAccepts applies the agent's own rules, so that install cannot store what every host would then refuse.
func agentAccepts(h resolve.Host) error {
	if faults := h.Check(); len(faults) > 0 {
		return faults[0].Err
	}
	return nil
}

func cleanImage(text string) (string, error) {
	if text == "" {
		return "", errors.New("must not be empty")
	}
	return text, agentAccepts(resolve.Host{Image: text})
}

func cleanRegistry(text string) (string, error) {
	return strings.ToLower(text), agentAccepts(resolve.Host{PlainHTTPRegistries: []string{text}})
}

func cleanDNSServer(text string) (string, error) {
	return strings.ToLower(text), agentAccepts(resolve.Host{Resolvers: []string{text}})
}

func cleanDNSName(text string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q must be letters, digits, '-' and '.', with a letter or digit at each end of each part", text)
	}
	return name, nil
}

func cleanRange(text string) (string, error) {
	addresses, err := netip.ParsePrefix(text)
	if err != nil || addresses.Bits() == 0 {
		return "", fmt.Errorf("%q is not a range of addresses such as 10.96.0.0/12", text)
	}
	return addresses.Masked().String(), nil
}
