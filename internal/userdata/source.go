package userdata

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/berth-project/berth/internal/enroll"
)

// Source says where a host gets the agent. Its zero value is the berth that the host has, or else the controller's.
type Source struct {
	// Version, BaseURL and URL are those of a Machine's spec.agent.
	Version, BaseURL, URL string
	// SHA256 pins the archive. Without it, a checksum must be published beside the archive, over HTTPS.
	SHA256 string
}

var (
	releaseName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+-]*$`)
	// plainURL can stand in quotes in curl's configuration.
	plainURL = regexp.MustCompile(`^https?://[!$-\[\]-~]+$`)
)

// Clean checks the source, and returns it without the fields that others override.
func (s Source) Clean() (Source, error) {
	for _, field := range []*string{&s.Version, &s.BaseURL, &s.URL, &s.SHA256} {
		*field = strings.TrimSpace(*field)
	}
	if s.Version == "latest" {
		s.Version = ""
	}
	field, address := "spec.agent.baseURL (--agent-base-url)", s.BaseURL
	if s.URL != "" {
		field, address = "spec.agent.url (--agent-url)", s.URL
		s.Version, s.BaseURL = "", ""
	}

	var errs []error
	if s.Version != "" && !releaseName.MatchString(s.Version) {
		errs = append(errs, fmt.Errorf("spec.agent.version (--agent-version): %q is not a release such as v1.2.3", s.Version))
	}
	// The address may hold a password, so no error quotes it.
	switch u, err := url.Parse(address); {
	case address == "":
	case err != nil || u.Hostname() == "" || !plainURL.MatchString(address):
		errs = append(errs, fmt.Errorf("%s: must be an https:// or http:// address, with spaces and other signs written as %%XX", field))
	case strings.Contains(s.BaseURL, "?"):
		errs = append(errs, fmt.Errorf("%s: cannot have a query, since paths are added to it", field))
	case u.Scheme == "http" && s.SHA256 == "":
		errs = append(errs, fmt.Errorf("%s: nothing vouches for what comes over plain HTTP; "+
			"use HTTPS, or give the archive's checksum with --agent-sha256", field))
	}
	if s.SHA256 != "" {
		hash, err := enroll.ParseHash(s.SHA256)
		if err != nil {
			errs = append(errs, fmt.Errorf("--agent-sha256: %w", err))
		}
		_, s.SHA256, _ = strings.Cut(string(hash), ":")
	}
	return s, errors.Join(errs...)
}

// environment is the source as the install script reads it.
func (s Source) environment() (env []string) {
	for _, v := range [][2]string{{"VERSION", s.Version}, {"BASE_URL", s.BaseURL}, {"URL", s.URL}, {"SHA256", s.SHA256}} {
		if v[1] != "" {
			env = append(env, "BERTH_AGENT_"+v[0]+"="+v[1])
		}
	}
	return env
}
