package resolve

import (
	"errors"
	"maps"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/programs"
)

// layDownloads lays one party's sources over another's, so that a site can name its own mirror and still get the fleet's
// version and checksums.
func layDownloads(below, above node.Downloads) node.Downloads {
	all := node.Downloads{}
	maps.Copy(all, below)
	for name, over := range above {
		s := all[name]
		if over.Fields.Address != "" {
			s.BaseURL, s.URL, s.Fields.Address = over.BaseURL, over.URL, over.Fields.Address
		}
		// Checksums belong to one version.
		if over.Fields.SHA256 != "" || (over.Version != "" && over.Version != s.Version) {
			s.SHA256, s.Fields.SHA256 = over.SHA256, over.Fields.SHA256
		}
		if over.Version != "" {
			s.Version, s.Fields.Version = over.Version, over.Fields.Version
		}
		all[name] = s
	}
	if len(all) == 0 {
		return nil
	}
	return all
}

// forKubelet returns the template's sources for a Machine that names its own Kubernetes version.
func forKubelet(template node.Spec, version string) node.Downloads {
	all := maps.Clone(template.Downloads)
	if s, found := all[programs.Kubernetes]; found && template.AskedKubelet() != (node.Spec{KubernetesVersion: version}).AskedKubelet() {
		s.Version, s.Fields.Version = "", ""
		if template.AskedKubelet() != "" {
			s.SHA256, s.Fields.SHA256 = programs.Checksums{}, ""
		}
		all[programs.Kubernetes] = s
	}
	return all
}

func sources(spec *v1alpha3.AgentDownloadsSpec, prefix string, faults *Faults) node.Downloads {
	all := node.Downloads{}
	if spec == nil {
		return all
	}
	given := byProgram(spec)
	for _, name := range programs.Names {
		if given[name] != nil {
			all[name] = source(name, *given[name], prefix+string(name)+".", faults)
		}
	}
	return all
}

func source(name programs.Name, given v1alpha3.DownloadSource, prefix string, faults *Faults) programs.Source {
	var s programs.Source
	switch base, template := strings.TrimSpace(given.BaseURL), strings.TrimSpace(given.URL); {
	case template != "":
		s.URL, s.Fields.Address = template, prefix+"url"
		faults.check(s.Fields.Address, name.CheckURL(template))
	case base != "":
		s.BaseURL, s.Fields.Address = base, prefix+"baseURL"
		faults.check(s.Fields.Address, programs.CheckBaseURL(base))
	}
	clean := func(field, text string, how func(string) (string, error)) string {
		if text == "" {
			return ""
		}
		text, err := how(text)
		faults.check(field, err)
		return text
	}
	if given.Version != "" {
		s.Fields.Version = prefix + "version"
		s.Version = clean(s.Fields.Version, given.Version, name.CleanVersion)
	}
	if pins := given.SHA256; pins != nil {
		s.Fields.SHA256 = prefix + "sha256"
		s.SHA256.AMD64 = clean(s.Fields.SHA256+".amd64", pins.AMD64, programs.CleanChecksum)
		s.SHA256.ARM64 = clean(s.Fields.SHA256+".arm64", pins.ARM64, programs.CleanChecksum)
		if *pins == (v1alpha3.Checksums{}) {
			faults.check(s.Fields.SHA256, errors.New("needs a sum under amd64 or arm64"))
		}
	}
	return s
}

func byProgram(spec *v1alpha3.AgentDownloadsSpec) map[programs.Name]*v1alpha3.DownloadSource {
	return map[programs.Name]*v1alpha3.DownloadSource{
		programs.Kubernetes: spec.Kubernetes, programs.Containerd: spec.Containerd, programs.Runc: spec.Runc,
		programs.CNI: spec.CNI, programs.Crictl: spec.Crictl, programs.CoreDNS: spec.CoreDNS,
	}
}

// RedactedDownloads returns a copy that may be shown.
func RedactedDownloads(spec *v1alpha3.AgentDownloadsSpec) *v1alpha3.AgentDownloadsSpec {
	if spec == nil {
		return nil
	}
	spec = spec.DeepCopy()
	for _, s := range byProgram(spec) {
		if s != nil {
			s.BaseURL, s.URL = programs.Redacted(s.BaseURL), programs.Redacted(s.URL)
		}
	}
	return spec
}
