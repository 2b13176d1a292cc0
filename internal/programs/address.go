package programs

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strings"
)

// URL is the file's address.
func (d Download) URL() (*url.URL, error) {
	r := releases[d.Name]
	filled, err := fill(cmp.Or(d.Source.URL, r.path), r.args, map[argument]string{
		argVersion: d.Version, argArch: d.Arch, argOS: "linux", argProgram: cmp.Or(d.Program, r.required[0]),
	})
	switch {
	case err != nil:
		return nil, err
	case d.Source.URL != "":
		return parseAddress(filled)
	default:
		return d.below(filled)
	}
}

func (d Download) below(name string) (*url.URL, error) {
	base, err := parseAddress(cmp.Or(d.Source.BaseURL, releases[d.Name].base))
	if err != nil {
		return nil, err
	}
	base.Path = cmp.Or(base.Path, "/")
	return base.JoinPath(name), nil
}

// Open is true while Version is a series of Kubernetes such as 1.34, whose latest release is named at LatestURL.
func (d Download) Open() bool { return isSeries(d.Version) }

// LatestURL is the address of a text that Settle takes.
func (d Download) LatestURL() (*url.URL, error) {
	return d.below("release/stable-" + d.Version + ".txt")
}

// Settle returns the download at the release that text names, and whether that is one of its series.
func (d Download) Settle(text string) (Download, bool) {
	v, _ := parseVersion(text)
	ok := v.series() == d.Version && v.patch != ""
	d.Version = v.String()
	return d, ok
}

// ChecksumURL is where the makers put the checksum of the file. It keeps the file's query, which may be a login.
func (d Download) ChecksumURL(file *url.URL) *url.URL {
	r := releases[d.Name]
	if r.sumList != "" {
		return file.JoinPath("..", r.sumList)
	}
	sums := *file
	sums.Path, sums.RawPath = file.Path+r.sumSuffix, file.EscapedPath()+r.sumSuffix
	return &sums
}

// Checksum finds the file's sum in the text at ChecksumURL. That is a bare sum or what sha256sum prints, perhaps
// inside a PGP signature.
func (d Download) Checksum(file *url.URL, text string) (string, bool) {
	// A mirror may have renamed the file and left the list as it was.
	names := []string{path.Base(file.Path)}
	upstream := d
	upstream.Source = Source{}
	if original, err := upstream.URL(); err == nil {
		names = append(names, path.Base(original.Path))
	}
	var unnamed []string
	for line := range strings.Lines(text) {
		fields := append(strings.Fields(line), "", "")
		sum, err := CleanChecksum(fields[0])
		if err != nil {
			continue
		}
		if slices.Contains(names, path.Base(strings.TrimPrefix(fields[1], "*"))) {
			return sum, true
		}
		unnamed = append(unnamed, sum)
	}
	if len(unnamed) == 1 && releases[d.Name].sumList == "" {
		return unnamed[0], true
	}
	return "", false
}
