package node

import (
	"maps"

	"github.com/berth-project/berth/internal/programs"
)

// Downloads says where the programs come from that the image lacks, or holds at another version. It has a key for each
// program that the settings mention.
type Downloads map[programs.Name]programs.Source

// Equal reports whether both hold the same values.
func (d Downloads) Equal(o Downloads) bool { return maps.EqualFunc(d, o, programs.Source.Equal) }

// Wish is what the spec asks of the programs, on a host of this architecture under an API server of this version.
func (s Spec) Wish(arch, apiServer string) programs.Wish {
	return programs.Wish{
		KubernetesVersion: s.KubernetesVersion, LocalDNS: s.LocalDNS != nil, Sources: s.Downloads, APIServer: apiServer, Arch: arch,
	}
}
