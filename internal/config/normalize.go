package config

import (
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/resolve"
	"github.com/berth-project/berth/internal/textfile"
)

// normalize checks every field, gives it its one spelling, and reads the files that fields name.
func (c *Config) normalize(elsewhere bool) Mistakes {
	var ms Mistakes
	if c.APIVersion != APIVersion {
		ms.add("apiVersion", "must be %s", APIVersion)
	}
	if c.Kind != Kind {
		ms.add("kind", "must be %s", Kind)
	}
	c.normalizeName(&ms, elsewhere)
	if c.StateDir != "" {
		c.StateDir = path.Clean(c.StateDir)
		if !plainPath.MatchString(c.StateDir) {
			ms.add("stateDir", "must be an absolute path other than /, of letters, digits and the signs /._-")
		}
	}
	c.Controller.normalize(&ms, elsewhere)
	c.Join.normalize(&ms)
	if c.Identity.TPM != "" && c.Identity.KeyFile {
		ms.add("identity.keyFile", "cannot be combined with identity.tpm")
	}
	for _, f := range []struct{ field, path string }{
		{"tpm", c.Identity.TPM}, {"tpmPasswordFile", c.Identity.TPMPasswordFile},
		{"tpmCertificateFile", c.Identity.TPMCertificateFile}, {"tpmEventLog", c.Identity.TPMEventLog},
	} {
		if f.path != "" && !path.IsAbs(f.path) {
			ms.add("identity."+f.field, "must be an absolute path")
		}
	}
	if f := c.ProvisioningFormat; f != "" && f != v1alpha3.ProvisioningFormatCloudInit && f != v1alpha3.ProvisioningFormatIgnition {
		ms.add("provisioningFormat", "must be %s or %s", v1alpha3.ProvisioningFormatCloudInit, v1alpha3.ProvisioningFormatIgnition)
	}
	if address := c.MetricsListen; address != "" {
		if strings.HasPrefix(address, ":") {
			address = "[::]" + address
		}
		if parsed, err := netip.ParseAddrPort(address); err != nil || parsed.Port() == 0 {
			ms.add("metricsListen", "must be a port with or without an IP address, such as :9781 or 127.0.0.1:9781")
		}
	}
	c.Node.Proxy, _ = resolve.CleanProxy(c.Node.Proxy)
	normalizeCA(&c.Node.ExtraCA, &c.Node.ExtraCAFile, "node.extraCA", &ms)
	for _, f := range c.Node.Check() {
		ms.check("node."+f.Field, f.Err)
	}
	return ms
}

// plainPath needs no quoting in a unit, in mount options or in nspawn's arguments.
var plainPath = regexp.MustCompile(`^(/[A-Za-z0-9._-]+)+$`)

func (c *Controller) normalize(ms *Mistakes, optional bool) {
	switch u, err := url.Parse(strings.TrimSpace(c.URL)); {
	case c.URL == "" && optional:
	case c.URL == "":
		ms.add("controller.url", "is required: the address that `kubectl berth token create` prints")
	case err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "":
		ms.add("controller.url", "must have the form https://HOST[:PORT]")
	default:
		c.URL = "https://" + strings.ToLower(u.Host) + strings.TrimRight(u.EscapedPath(), "/")
	}

	given := slices.DeleteFunc([]string{c.CAHash, c.CAFile, c.CA}, func(s string) bool { return s == "" })
	switch {
	case len(given) == 0 && optional:
	case len(given) != 1:
		ms.add("controller", "needs exactly one of caHash (--ca-hash), caFile (--ca-file) and ca")
	case c.CAHash != "":
		if hash, err := enroll.ParseHash(c.CAHash); ms.check("controller.caHash", err) {
			c.CAHash = string(hash)
		}
	default:
		normalizeCA(&c.CA, &c.CAFile, "controller.ca", ms)
	}
}

// normalizeCA cleans the field that holds a bundle. A file that its twin names is copied in, because it is often in a
// folder that does not outlive the first boot.
func normalizeCA(bundle, file *string, field string, ms *Mistakes) {
	var err error
	switch {
	case *bundle != "" && *file != "":
		ms.add(field+"File", "cannot be combined with %s", field)
	case *bundle != "":
		*bundle, err = resolve.CleanPEM([]byte(*bundle))
		ms.check(field, err)
	case *file != "":
		text, err := textfile.Read(*file)
		if err == nil {
			*bundle, err = resolve.CleanPEM(text)
		}
		if ms.check(field+"File", err) {
			*file = ""
		}
	}
}

func (j *Join) normalize(ms *Mistakes) {
	field, text := "join.token", j.Token
	switch {
	case *j == Join{}:
		return
	case j.Token != "" && j.TokenFile != "":
		ms.add("join.tokenFile", "cannot be combined with join.token")
		return
	case j.TokenFile != "":
		field = "join.tokenFile"
		raw, err := textfile.Read(j.TokenFile)
		if !ms.check(field, err) {
			return
		}
		text = string(raw)
	}
	if token, err := enroll.NormalizeToken(text); ms.check(field, err) {
		*j = Join{Token: token}
	}
}
