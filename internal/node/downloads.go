package node

import "github.com/berth-project/berth/internal/programs"

// Downloads says where the programs come from that the image lacks, or holds at another version. It has a key for each
// program that the settings mention.
type Downloads map[programs.Name]programs.Source

// Wish is what the spec asks of the programs, on a host of this architecture under an API server of this version.
func (s Spec) Wish(arch, apiServer string) programs.Wish {
	if asked := s.AskedKubelet(); s.FrozenVersion != "" && (asked == "" || programs.SameSeries(asked, s.FrozenVersion)) {
		apiServer = s.FrozenVersion
	}
	return programs.Wish{
		KubernetesVersion: s.KubernetesVersion, LocalDNS: s.LocalDNS != nil, Sources: s.Downloads, APIServer: apiServer, Arch: arch,
	}
}

// AskedKubelet is the release or series that the kubelet must be of, without a "v". It is empty if any will do.
func (s Spec) AskedKubelet() string { return s.asked(programs.Kubernetes) }

func (s Spec) asked(name programs.Name) string {
	return programs.Wish{KubernetesVersion: s.KubernetesVersion, Sources: s.Downloads}.Asked(name)
}

func (d Downloads) with(name programs.Name, source programs.Source) Downloads {
	if d == nil {
		d = Downloads{}
	}
	d[name] = source
	return d
}
