package config

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/util/cert"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/textfile"
)

// normalize checks every field, gives it its one spelling, and reads the files that fields name.
func (c *Config) normalize() Mistakes {
	var ms Mistakes
	if c.APIVersion != APIVersion {
		ms.add("apiVersion", "must be %s", APIVersion)
	}
	if c.Kind != Kind {
		ms.add("kind", "must be %s", Kind)
	}
	c.normalizeName(&ms)
	if c.StateDir != "" {
		c.StateDir = filepath.Clean(c.StateDir)
		if !plainPath.MatchString(c.StateDir) {
			ms.add("stateDir", "must be an absolute path other than /, of letters, digits and the signs /._-")
		}
	}
	c.Controller.normalize(&ms)
	c.Join.normalize(&ms)
	if c.Identity.TPM != "" && c.Identity.KeyFile {
		ms.add("identity.keyFile", "cannot be combined with identity.tpm")
	}
	if c.Identity.TPM != "" && !filepath.IsAbs(c.Identity.TPM) {
		ms.add("identity.tpm", "must be an absolute path")
	}
	for _, f := range c.Node.Check() {
		ms.check("node."+f.Field, f.Err)
	}
	return ms
}

// plainPath needs no quoting in a unit, in mount options or in nspawn's arguments.
var plainPath = regexp.MustCompile(`^(/[A-Za-z0-9._-]+)+$`)

func (c *Config) normalizeName(ms *Mistakes) {
	hint := ""
	if c.Name == "" {
		hint = " (this is the host's name; set another here or with --name)"
		c.Name, _ = os.Hostname()
	}
	switch name, err := enroll.NormalizeName(c.Name); {
	case err != nil:
		ms.add("name", "%v%s", err, hint)
	case name == "localhost" || strings.HasPrefix(name, "localhost."):
		ms.add("name", "%q does not tell this host from others%s", c.Name, hint)
	default:
		c.Name = name
	}
}

func (c *Controller) normalize(ms *Mistakes) {
	switch u, err := url.Parse(strings.TrimSpace(c.URL)); {
	case c.URL == "":
		ms.add("controller.url", "is required: the address that `kubectl berth token create` prints")
	case err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "":
		ms.add("controller.url", "must have the form https://HOST[:PORT]")
	default:
		c.URL = "https://" + strings.ToLower(u.Host) + strings.TrimRight(u.EscapedPath(), "/")
	}

	given := slices.DeleteFunc([]string{c.CAHash, c.CAFile, c.CA}, func(s string) bool { return s == "" })
	switch {
	case len(given) != 1:
		ms.add("controller", "needs exactly one of caHash (--ca-hash), caFile (--ca-file) and ca")
	case c.CAHash != "":
		if hash, err := enroll.ParseHash(c.CAHash); ms.check("controller.caHash", err) {
			c.CAHash = string(hash)
		}
	case c.CA != "":
		var err error
		c.CA, err = cleanPEM([]byte(c.CA))
		ms.check("controller.ca", err)
	default:
		// The file is copied in, because it is often in a folder that does not outlive the first boot.
		text, err := textfile.Read(c.CAFile)
		if err == nil {
			c.CA, err = cleanPEM(text)
		}
		if ms.check("controller.caFile", err) {
			c.CAFile = ""
		}
	}
}

// cleanPEM keeps the certificates alone, so that neither comments nor a stray private key are installed.
func cleanPEM(text []byte) (string, error) {
	certificates, err := cert.ParseCertsPEM(text)
	if err != nil {
		return "", fmt.Errorf("must hold certificates in PEM form: %w", err)
	}
	clean, err := cert.EncodeCertificates(certificates...)
	return string(clean), err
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
