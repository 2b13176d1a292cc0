package programs

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// version is a release as its makers name it, without the suffix that a vendor's build may add.
type version struct {
	major, minor int
	// patch is empty for a whole series such as 1.34. It keeps the mark of a pre-release, as in "0-rc.1".
	patch string
}

var (
	leadingVersion = regexp.MustCompile(`^v?(\d{1,6})\.(\d{1,6})(?:\.(\d+(?:-(?:alpha|beta|rc)\.\d+)?))?`)
	wholeVersion   = regexp.MustCompile(`^\d{1,6}\.\d{1,6}(\.\d{1,6}([-+][0-9A-Za-z.+-]{1,60})?)?$`)
)

func parseVersion(text string) (version, bool) {
	m := leadingVersion.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		return version{}, false
	}
	major, _ := strconv.Atoi(m[1])
	minor, _ := strconv.Atoi(m[2])
	return version{major, minor, m[3]}, true
}

func (v version) series() string { return fmt.Sprintf("%d.%d", v.major, v.minor) }

func (v version) String() string { return strings.TrimSuffix(v.series()+"."+v.patch, ".") }

// Satisfies reports whether a program that gives its version as have will do where want is asked for.
func Satisfies(have, want string) bool {
	h, known := parseVersion(have)
	w, _ := parseVersion(want)
	return known && h.series() == w.series() && (w.patch == "" || h.patch == w.patch)
}

// SameSeries reports whether two versions differ at most in their patch.
func SameSeries(a, b string) bool {
	v, known := parseVersion(a)
	return known && Satisfies(b, v.series())
}

// isSeries is true of 1.34, and false of 1.34.3.
func isSeries(text string) bool {
	v, _ := parseVersion(text)
	return v.patch == ""
}

// CleanVersion returns a source's version as it goes into an address. A suffix stays, for a mirror's own builds.
func (n Name) CleanVersion(text string) (string, error) {
	clean := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "v")
	if !wholeVersion.MatchString(clean) || (isSeries(clean) && n != Kubernetes) {
		return "", fmt.Errorf("%.80q is not a version of three numbers, such as 1.2.3", text)
	}
	return strings.TrimLeft(strings.TrimSpace(text), "vV"), nil
}
