package node

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/programs"
)

// setting is one row of the comparison of two specs.
type setting struct {
	field string
	// cost is what it takes if the values differ.
	cost Disruption
	of   func(Spec) value
}

// settings is the table of all that two specs can differ in. Some costs depend on what else the two say.
func (s Spec) settings(next Spec, kubelet string) []setting {
	bothDNS := s.LocalDNS != nil && next.LocalDNS != nil
	dns := func(field string, cost Disruption, of func(LocalDNS) value) setting {
		return setting{"localDNS." + field, when(bothDNS, cost, free), func(s Spec) value { return of(*s.LocalDNS) }}
	}
	table := []setting{
		{"name", repave, func(s Spec) value { return plain(s.Name) }},
		{"image", s.imageCost(next), imageValue},
		{"kubernetesVersion", s.kubeletCost(next, kubelet), func(s Spec) value { return plain(s.AskedKubelet()) }},
		{"sandboxImage", repave, func(s Spec) value { return plain(s.SandboxImage) }},
		{"credentialProviders", repave, func(s Spec) value { return providersValue(s.CredentialProviders) }},
		{"containerd", repave, func(s Spec) value { return opaque(string(s.Containerd)) }},
		{"staticPods", repave, func(s Spec) value { return summary(slices.Sorted(maps.Keys(s.StaticPods)), s.StaticPods) }},
		{"files", repave, func(s Spec) value { return filesValue(s.Files) }},
		{"hostMounts", repave, func(s Spec) value { return list(s.HostMounts) }},
		{"kernelModules", s.modulesCost(next), func(s Spec) value { return modulesValue(s.KernelModules) }},
		{"localDNS", repave, func(s Spec) value { return plain(when(s.LocalDNS != nil, "on", "off")) }},
		dns("nodeListenerIP", repave, func(d LocalDNS) value { return plain(d.NodeListener) }),
		dns("clusterListenerIP", repave, func(d LocalDNS) value { return plain(d.ClusterListener) }),

		// With LocalDNS, only CoreDNS is told the cluster's server.
		{"clusterDNS", when(bothDNS, live, restart), func(s Spec) value { return list(s.ClusterDNS) }},
		{"clusterDomain", restart, func(s Spec) value { return plain(s.ClusterDomain) }},
		{"proxy", restart, func(s Spec) value { return proxyValue(s.chosenProxy()) }},
		{"clusterRanges", when(next.chosenProxy().Set(), restart, live), func(s Spec) value { return list(s.Outside.ClusterRanges) }},
		{"extraCA", restart, func(s Spec) value { return opaque(s.Outside.ExtraCA) }},
		{"apiServer", restart, func(s Spec) value { return plain(s.Live.APIServer) }},
		{"apiServerCA", restart, func(s Spec) value { return opaque(s.Live.APIServerCA) }},
		{"logins", restart, func(s Spec) value { return loginsValue(s.Live.Logins) }},
		{"ip", restart, func(s Spec) value { return plain(s.Live.NodeIP) }},

		{"labels", live, func(s Spec) value { return list(s.Registration.labelPairs()) }},
		{"taints", live, func(s Spec) value { return set(s.Registration.Taints) }},
		{"registryMirrors", live, func(s Spec) value { return list(s.Outside.Mirrors) }},
		{"plainHTTPRegistries", live, func(s Spec) value { return list(s.Outside.PlainHTTP) }},
		dns("corefileTemplate", live, func(d LocalDNS) value { return opaque(d.CorefileTemplate) }),
		dns("metricsAddress", live, func(d LocalDNS) value { return plain(d.MetricsAddress) }),
		dns("cpuLimitInMilliCores", live, func(d LocalDNS) value { return plain(d.MilliCPU) }),
		dns("memoryLimitInMB", live, func(d LocalDNS) value { return plain(d.MemoryMB) }),
		dns("requiredPlugins", live, func(d LocalDNS) value { return list(d.RequiredPlugins) }),
		{"clientCA", live, func(s Spec) value { return opaque(s.Live.ClientCA) }},
		{"resolvers", live, func(s Spec) value { return list(s.Live.Resolvers) }},
		{"shutdownGrace", live, func(s Spec) value { return plain(s.Live.ShutdownGraceSeconds) }},
		{"minGPUs", live, func(s Spec) value { return plain(s.MinGPUs) }},
		{"bundle", live, func(s Spec) value { return plain(s.Bundle) }},
	}
	for _, key := range s.Kubelet.keysWith(next.Kubelet) {
		table = append(table, setting{"kubelet." + key, s.Kubelet.cost(next.Kubelet, key), func(s Spec) value { return plain(s.Kubelet[key]) }})
	}
	for _, name := range programs.Names {
		field := "downloads." + string(name)
		table = append(table,
			setting{field + ".version", s.programCost(next, name), func(s Spec) value { return plain(s.asked(name)) }},
			setting{field + ".url", live, func(s Spec) value { return addressValue(s.Downloads[name]) }},
			// New checksums are part of a new version.
			setting{field + ".sha256", when(s.asked(name) == next.asked(name), live, free), func(s Spec) value {
				return opaque(s.Downloads[name].SHA256.AMD64, s.Downloads[name].SHA256.ARM64)
			}})
	}
	return table
}

// Diff lists what it takes to bring a machine that runs s, with a kubelet of this version, to next. The version may be
// empty if it is not known.
func (s Spec) Diff(next Spec, kubelet string) (changes Changes) {
	for _, row := range s.settings(next, kubelet) {
		if row.cost == free {
			continue
		}
		if from, to := row.of(s), row.of(next); from.whole != to.whole {
			c := Change{Field: row.field, Disruption: row.cost}
			c.From, c.To = from.against(to), to.against(from)
			if row.field == "kubernetesVersion" {
				c.From, c.To = cmp.Or(strings.TrimPrefix(kubelet, "v"), c.From), cmp.Or(s.kubeletFor(next), "the image's own")
			}
			changes = append(changes, c)
		}
	}
	changes.sort()
	return changes
}

// digest is empty if the spec does not say which image its reference stands for.
func (s Spec) digest() string {
	_, named, _ := strings.Cut(s.Image, "@")
	return cmp.Or(named, s.ImageDigest)
}

func (s Spec) imageCost(next Spec) Disruption {
	switch known := s.digest() != "" && next.digest() != ""; {
	case known && s.digest() != next.digest():
		return repave
	case s.Image == next.Image:
		return free
	default:
		return when(known, live, repave)
	}
}

// kubeletFor is the version that next comes to on this machine. It is empty if only a new slot would tell.
func (s Spec) kubeletFor(next Spec) string {
	if asked := next.AskedKubelet(); asked != "" || s.imageCost(next) == repave {
		return asked
	}
	return strings.TrimPrefix(when(s.ImageKubelet == NoKubelet, next.FrozenVersion, s.ImageKubelet), "v")
}

// kubeletCost is what it takes to get the kubelet that next asks for.
func (s Spec) kubeletCost(next Spec, kubelet string) Disruption {
	was, wanted := s.AskedKubelet(), s.kubeletFor(next)
	kubelet = cmp.Or(kubelet, was)
	switch asked := next.AskedKubelet(); {
	case asked == was:
		return free
	case programs.Satisfies(was, asked) && programs.Satisfies(asked, was):
		return restart // Only the suffix differs, which names another build of one release.
	case programs.Satisfies(kubelet, wanted):
		return free
	case programs.SameSeries(kubelet, wanted):
		return restart
	default:
		return repave
	}
}

func (s Spec) programCost(next Spec, name programs.Name) Disruption {
	if name == programs.Kubernetes {
		return free // It has a row of its own.
	}
	return when(name == programs.CoreDNS && s.LocalDNS == nil && next.LocalDNS == nil, live, repave)
}

// NeedsKubelet reports whether next asks for another patch version of the running kubelet, in the same image.
func (s Spec) NeedsKubelet(next Spec, kubelet string) bool {
	return s.imageCost(next) != repave && s.kubeletCost(next, kubelet) == restart
}

// WithLive returns the spec with all of next that needs neither a new slot nor another kubelet, and whether any of that
// differs.
func (s Spec) WithLive(next Spec) (Spec, bool) {
	with := s
	with.Live, with.Outside, with.Registration, with.Bundle = next.Live, next.Outside, next.Registration, next.Bundle
	with.ClusterDNS, with.ClusterDomain, with.MinGPUs = next.ClusterDNS, next.ClusterDomain, next.MinGPUs
	if s.modulesCost(next) == live {
		with.KernelModules = next.KernelModules
	}
	with.Kubelet = s.Kubelet.withLive(next.Kubelet)
	if s.imageCost(next) == live {
		with.Image, with.ImageDigest = next.Image, next.digest()
	}
	if s.LocalDNS != nil && next.LocalDNS != nil {
		dns := *next.LocalDNS
		dns.NodeListener, dns.ClusterListener = s.LocalDNS.NodeListener, s.LocalDNS.ClusterListener
		with.LocalDNS = &dns
	}
	with.Downloads = nil
	for _, name := range programs.Names {
		source, mentioned := next.Downloads[name]
		if old := s.Downloads[name]; s.programCost(next, name) != live {
			source.Version = old.Version
			if s.asked(name) != next.asked(name) {
				source.SHA256 = old.SHA256
			}
		}
		if mentioned || source != (programs.Source{}) {
			with.Downloads = with.Downloads.with(name, source)
		}
	}
	// The fleet's proxy is kept current also while the host's hides it.
	return with, len(s.Diff(with, "")) > 0 || !s.Outside.Proxy.Equal(with.Outside.Proxy)
}

func when[T any](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}
