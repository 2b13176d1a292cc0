package plugin

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/resolve"
	"github.com/berth-project/berth/internal/textfile"
)

const (
	earlierHostFlag = "earlier-endpoint-host"
	maxEarlierHosts = 8
)

// A setting is a flag that fills one field of the cluster's Config. An empty value clears the field.
type setting struct {
	flag, usage string
	required    bool
	// clean checks one value and gives it its one spelling.
	clean func(string) (string, error)
	// A setting has either one value or many.
	one  func(*clusterconfig.Config) *string
	many func(*clusterconfig.Config) *[]string
}

var settings = []setting{{
	flag: "endpoint", usage: "`URL` at which hosts reach the controller", required: true,
	clean: cleanEndpoint, one: func(c *clusterconfig.Config) *string { return &c.Endpoint },
}, {
	flag: earlierHostFlag, usage: "`HOST` of an earlier endpoint that hosts may still dial; may be repeated; install keeps this list by itself",
	clean: cleanHost, many: func(c *clusterconfig.Config) *[]string { return &c.EarlierEndpointHosts },
}, {
	flag: "api-server", usage: "`URL` at which hosts reach the API server", required: true,
	clean: cleanURL, one: func(c *clusterconfig.Config) *string { return &c.APIServer },
}, {
	flag: "api-server-ca", usage: "PEM `FILE` that verifies that URL, where the cluster's root CA does not",
	clean: readCertificates, one: func(c *clusterconfig.Config) *string { return &c.APIServerCA },
}, {
	flag: "node-image", usage: "node `IMAGE` for Machines that name none", required: true,
	clean: cleanImage, one: func(c *clusterconfig.Config) *string { return &c.NodeImage },
}, {
	flag: "sandbox-image", usage: "`IMAGE` to use in place of containerd's pause image",
	clean: cleanImage, one: func(c *clusterconfig.Config) *string { return &c.SandboxImage },
}, {
	flag: "plain-http-registry", usage: "`HOST[:PORT]` of a registry that serves no TLS; may be repeated",
	clean: cleanRegistry, many: func(c *clusterconfig.Config) *[]string { return &c.PlainHTTPRegistries },
}, {
	flag: "pull-secret", usage: "`NAME` of a Docker config Secret in " + clusterconfig.Namespace + " whose logins hosts get",
	clean: cleanDNSName, one: func(c *clusterconfig.Config) *string { return &c.PullSecret },
}, {
	flag: "cluster-dns", usage: "`IP` of the cluster's DNS Service; may be repeated",
	clean: cleanDNSServer, many: func(c *clusterconfig.Config) *[]string { return &c.ClusterDNS },
}, {
	flag: "cluster-domain", usage: "the cluster's DNS `DOMAIN`",
	clean: cleanDNSName, one: func(c *clusterconfig.Config) *string { return &c.ClusterDomain },
}}

func addSettings(flags *pflag.FlagSet) {
	flags.SortFlags = false
	for _, s := range settings {
		if s.many != nil {
			flags.StringSlice(s.flag, nil, s.usage)
		} else {
			flags.String(s.flag, "", s.usage)
		}
	}
}

// givenSettings holds the clean values of the flags that were used, by flag.
type givenSettings map[string][]string

func readSettings(flags *pflag.FlagSet, ms *mistakes) givenSettings {
	given := givenSettings{}
	for _, s := range settings {
		f := flags.Lookup(s.flag)
		if !f.Changed {
			continue
		}
		texts := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			texts = list.GetSlice()
		}
		var values []string
		for _, text := range texts {
			if text = strings.TrimSpace(text); text == "" && !s.required {
				continue
			}
			value, err := s.clean(text)
			ms.check(s.flag, err)
			if !slices.Contains(values, value) {
				values = append(values, value)
			}
		}
		given[s.flag] = values
	}
	if len(given[earlierHostFlag]) > maxEarlierHosts {
		ms.check(earlierHostFlag, fmt.Errorf("give at most %d", maxEarlierHosts))
	}
	return given
}

// over returns the stored settings with the given ones in their place, and notes each required one that neither has.
func (g givenSettings) over(c clusterconfig.Config, ms *mistakes, required string) clusterconfig.Config {
	if endpoint := g["endpoint"]; len(endpoint) > 0 {
		c.EarlierEndpointHosts = earlierHosts(c, endpoint[0])
	}
	for _, s := range settings {
		switch values, given := g[s.flag]; {
		case given && s.many != nil:
			*s.many(&c) = values
		case given:
			*s.one(&c) = strings.Join(values, "")
		case s.required && *s.one(&c) == "":
			ms.check(s.flag, fmt.Errorf("%s: the %s", required, strings.ReplaceAll(s.usage, "`", "")))
		}
	}
	return c
}

// earlierHosts remembers the host that an endpoint replaces, which joined hosts dial until their next renewal.
func earlierHosts(stored clusterconfig.Config, endpoint string) []string {
	var hosts []string
	for _, host := range append([]string{hostOf(stored.Endpoint)}, stored.EarlierEndpointHosts...) {
		if host != "" && host != hostOf(endpoint) && !slices.Contains(hosts, host) && len(hosts) < maxEarlierHosts {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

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

// maxBundle leaves room in a ConfigMap, and in the annotation that `kubectl apply` copies it to.
const maxBundle = 128 << 10

// readCertificates keeps nothing of a file but its certificates, because every agent can read the result.
func readCertificates(path string) (string, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return "", err
	}
	var bundle []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			return "", fmt.Errorf("%s holds a block of type %s; give a file of certificates alone", path, block.Type)
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return "", fmt.Errorf("%s: %w", path, err)
		}
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
	}
	switch {
	case len(bundle) == 0:
		return "", fmt.Errorf("%s holds no certificate in PEM form", path)
	case len(bundle) > maxBundle:
		return "", fmt.Errorf("%s holds more than 128 KiB of certificates; give only the CA of the API server", path)
	}
	return string(bundle), nil
}
