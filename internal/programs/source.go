package programs

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// Source is what a user has said about one program. It is stored on the host, so fields are only ever added.
type Source struct {
	BaseURL string    `json:"baseURL,omitempty"`
	URL     string    `json:"url,omitempty"`
	Version string    `json:"version,omitempty"`
	SHA256  Checksums `json:"sha256,omitzero"`
	// Fields is only for messages.
	Fields Fields `json:"-"`
}

// Checksums holds a sum in lower-case hex for each architecture that has one.
type Checksums struct {
	AMD64 string `json:"amd64,omitempty"`
	ARM64 string `json:"arm64,omitempty"`
}

// Fields gives the path of the field that set each part of a source. It is empty for a part that nobody set.
type Fields struct{ Address, Version, SHA256 string }

// secretParts finds a login and a query, also in a template, which need not parse as a URL.
var secretParts = regexp.MustCompile(`(//)[^/?]*(@)|(\?).*`)

// Redacted returns a source's address as it may be shown.
func Redacted(address string) string { return secretParts.ReplaceAllString(address, "$1$3(hidden)$2") }

// CleanChecksum returns a SHA-256 sum in its one spelling.
func CleanChecksum(text string) (string, error) {
	clean := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "sha256:")
	if raw, err := hex.DecodeString(clean); err != nil || len(raw) != 32 {
		return "", errors.New("must be the 64 hex digits that sha256sum prints")
	}
	return clean, nil
}

// CheckBaseURL says what is wrong with a mirror's address. Like CheckURL, it never repeats the text, which may hold a
// password.
func CheckBaseURL(text string) error {
	if strings.Contains(text, "%s") {
		return errors.New("takes no %s marks; give a template as url instead")
	}
	_, err := parseAddress(text)
	return err
}

// CheckURL says what is wrong with a url template for this program.
func (n Name) CheckURL(template string) error {
	_, err := Download{Name: n, Version: "1.0.0", Arch: "amd64", Source: Source{URL: template}}.URL()
	return err
}

func parseAddress(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "" || strings.ContainsAny(text, " #") {
		return nil, errors.New("must have the form https://HOST[:PORT]/PATH, with spaces and other special signs percent-encoded")
	}
	return u, nil
}

// mark also matches the percent signs that are no mark: an escaped one, a URL's own escape, and a stray one.
var mark = regexp.MustCompile(`%(s|\[[1-9]\]s|%|[0-9A-Fa-f]{2})?`)

// fill is like fmt.Sprintf, except that it leaves a URL's escapes alone, needs no mark for each value, and reports
// mistakes instead of printing them into the result.
func fill(template string, args []argument, values map[argument]string) (string, error) {
	var problem string
	next := 0
	filled := mark.ReplaceAllStringFunc(template, func(m string) string {
		switch {
		case m == "%":
			problem = "has a % that is none of %s, %[N]s, %% and an escape such as %2F"
			return m
		case m == "%%":
			return "%"
		case m[1] == '[':
			next = int(m[2] - '1')
		case m != "%s":
			return m
		}
		if next++; next > len(args) {
			problem = fmt.Sprintf("has a mark for value %d", next)
			return m
		}
		return values[args[next-1]]
	})
	if problem != "" {
		names := make([]string, len(args))
		for i, a := range args {
			names[i] = string(a)
		}
		return "", fmt.Errorf("%s; its marks take these %d values in order: %s", problem, len(args), strings.Join(names, ", "))
	}
	return filled, nil
}
