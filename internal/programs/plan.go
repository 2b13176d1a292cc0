package programs

import (
	"cmp"
	"errors"
	"fmt"
)

// ErrSettings marks settings that cannot work, whatever a server would answer.
var ErrSettings = errors.New("cannot be downloaded")

// Wish is what a node's spec and its surroundings ask for.
type Wish struct {
	// KubernetesVersion may be empty, a series such as 1.34, or a release.
	KubernetesVersion string
	LocalDNS          bool
	Sources           map[Name]Source
	// APIServer is the version that the API server gives, or gave when the wish was frozen.
	APIServer string
	Arch      string
}

// Download is one file to fetch.
type Download struct {
	Name          Name
	Version, Arch string
	Source        Source
	// Program picks another of Kubernetes' programs than the kubelet.
	Program string
	// SHA256 is empty unless it is pinned.
	SHA256 string
	Files  []File
}

// Archive reports whether the file is a gzipped tar archive, and not itself the one program.
func (d Download) Archive() bool { return releases[d.Name].archive }

func (d Download) String() string {
	program := string(d.Name)
	if d.Name == Kubernetes {
		program = cmp.Or(d.Program, "kubelet")
	}
	return program + " " + d.Version
}

// Fields names what a user would edit to change the download, whether or not it is set.
func (d Download) Fields() Fields {
	f, source := d.Source.Fields, "spec.agent.downloads."+string(d.Name)
	version := source + ".version"
	if d.Name == Kubernetes {
		version = "spec.kubernetes.version"
	}
	return Fields{Address: cmp.Or(f.Address, source), Version: cmp.Or(f.Version, version), SHA256: cmp.Or(f.SHA256, source+".sha256")}
}

// Plan is what it takes to make an image the node that is wished for.
type Plan struct {
	// Kubelet is the version that the node will have, or its series.
	Kubelet   string
	Downloads []Download
}

// Decide keeps each program of the image unless another version is asked for, and adds those that are missing.
func Decide(w Wish, image Image) (Plan, error) {
	server, ok := parseVersion(w.APIServer)
	if !ok {
		return Plan{}, fmt.Errorf("the API server gives its version as %q", w.APIServer)
	}
	kubelet, hasKubelet := image.Versions[Kubernetes]
	plan := Plan{Kubelet: kubelet}
	var mistakes []error
	for _, name := range Names {
		source, mentioned := w.Sources[name]
		asked := w.Asked(name)
		switch have, found := image.Versions[name]; {
		case found && (asked == "" || Satisfies(have, asked)):
			continue
		case name == CoreDNS && !w.LocalDNS:
			continue
		case name == Crictl && hasKubelet && !mentioned:
			continue // The node runs without it, and whoever made this image left it out.
		}
		d := Download{Name: name, Version: asked, Arch: w.Arch, Source: source, Files: releases[name].files(image)}
		if name == Kubernetes {
			if asked == "" || asked == server.series() {
				d.Version = server.String()
			}
			plan.Kubelet = d.Version
		} else if asked == "" {
			kubernetes, known := parseVersion(plan.Kubelet)
			if !known {
				kubernetes = server
			}
			d.Version = defaultVersion(name, kubernetes)
		}
		if field, err := d.pin(asked); err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s: %s %w: %w", field, d, ErrSettings, err))
		}
		plan.Downloads = append(plan.Downloads, d)
	}
	return plan, errors.Join(mistakes...)
}

// Asked is the version that a program must have, and empty if any will do.
func (w Wish) Asked(name Name) string {
	if v, ok := parseVersion(w.KubernetesVersion); ok && name == Kubernetes {
		return cmp.Or(w.Sources[name].Version, v.String())
	}
	return w.Sources[name].Version
}

// pin takes this architecture's checksum, and holds the rules that span several fields.
func (d *Download) pin(asked string) (field string, err error) {
	pins, fields := d.Source.SHA256, d.Fields()
	d.SHA256 = map[string]string{"amd64": pins.AMD64, "arm64": pins.ARM64}[d.Arch]
	file, err := d.URL()
	switch {
	case err != nil:
		return fields.Address, err
	case d.SHA256 == "" && pins != Checksums{}:
		return fields.SHA256, fmt.Errorf("it pins no checksum for %s, which this host is; add one", d.Arch)
	case d.SHA256 != "" && isSeries(asked):
		return fields.SHA256, fmt.Errorf("a checksum belongs to one release; give all three numbers in %s", fields.Version)
	case d.SHA256 == "" && file.Scheme != "https":
		return fields.Address, fmt.Errorf("%s is plain HTTP, over which a published checksum proves nothing; use HTTPS, or set %s.%s",
			file.Host, fields.SHA256, d.Arch)
	case d.Open() && d.Source.URL != "":
		return fields.Address, fmt.Errorf("a url cannot tell the latest release of a series; give all three numbers in %s", fields.Version)
	}
	return "", nil
}
