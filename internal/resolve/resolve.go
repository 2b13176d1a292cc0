// Package resolve turns the cluster's settings, a configuration version, a Machine and the host's configuration into one
// node spec. It is the only place that knows their precedence: each of these yields to those after it.
package resolve

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/node"
)

// Inputs is all that a spec is made from. Host has passed its Check.
type Inputs struct {
	Grant   enroll.Grant
	Cluster clusterconfig.Config
	// Version is zero for a Machine without a configuration.
	Version v1alpha3.MachineConfigurationVersionSpec
	Machine v1alpha3.MachineSpec
	Host    Host
	// Kernel is the host's, or empty if that is not known.
	Kernel string
}

// inCluster starts the name of a field of the cluster's settings.
const inCluster = "ConfigMap " + clusterconfig.ConfigMap + ": "

// Spec returns the spec, or names every field that keeps it from being one.
func Spec(in Inputs) (node.Spec, error) {
	agent := *cmp.Or(in.Machine.Agent, &v1alpha3.AgentSpec{})
	kubernetes := *cmp.Or(in.Machine.Kubernetes, &v1alpha3.KubernetesSpec{})
	spec, faults := fromTemplate(in.Version.Template)
	template := spec

	spec.Name, spec.Live, spec.Bundle = in.Grant.NodeName, Live(in.Grant, in.Host), in.Host.Bundle
	spec.Kernel = in.Kernel
	spec.ClusterDomain, spec.SandboxImage = in.Cluster.ClusterDomain, cmp.Or(in.Host.SandboxImage, in.Cluster.SandboxImage)
	spec.Registration = node.Registration{
		Labels: labels(template.Registration.Labels, kubernetes.NodeLabels, in.Host.Labels),
		Taints: taints(template.Registration.Taints, slices.Concat(kubernetes.RegisterWithTaints, in.Host.Taints)),
	}

	spec.Image = cmp.Or(in.Host.Image, agent.Image, template.Image, in.Cluster.NodeImage)
	if spec.Image == template.Image {
		spec.ImageDigest = in.Version.ImageDigest
	}
	if spec.Image == cmp.Or(template.Image, in.Cluster.NodeImage) && template.KubernetesVersion == "" {
		spec.FrozenVersion = in.Version.KubernetesVersion
	}
	if agent.Image != "" {
		faults.check("spec.agent.image", checkImage(agent.Image))
	}
	if spec.Image == "" {
		faults.check("spec.agent.image", errors.New("is required, since the cluster has no default node image"))
	}

	if kubernetes.Version != "" {
		faults.check("spec.kubernetes.version", checkVersion(kubernetes.Version))
		spec.KubernetesVersion, spec.Downloads = kubernetes.Version, forKubelet(template, kubernetes.Version)
	}
	spec.Downloads = layDownloads(spec.Downloads, sources(agent.Downloads, "spec.agent.downloads.", &faults))
	spec.Downloads = layDownloads(spec.Downloads, sources(in.Host.Downloads, "node.downloads.", &faults))
	if own := cmp.Or(in.Host.LocalDNS, agent.LocalDNS); own != nil {
		spec.LocalDNS = localDNS(own, "spec.agent.localDNS.", &faults)
	}
	spec.Outside = outside(in.Cluster, template.Outside, in.Host, &faults)
	spec.CredentialProviders = credentialProviders(in.Cluster.CredentialProviders, in.Host.CredentialProviders, &faults)
	for _, text := range in.Cluster.ClusterDNS {
		ip, err := netip.ParseAddr(text)
		faults.check(inCluster+"clusterDNS", err)
		spec.ClusterDNS = append(spec.ClusterDNS, ip)
	}
	if len(faults) > 0 {
		return node.Spec{}, faults
	}
	return spec, nil
}

// Live returns the spec's live fields, which need nothing from the API server.
func Live(grant enroll.Grant, host Host) node.Live {
	live := node.Live{APIServer: grant.APIServer.URL, APIServerCA: grant.APIServer.CA, ClientCA: grant.ClientCA, Proxy: host.Proxy}
	for _, login := range grant.PullCredentials {
		live.Logins = append(live.Logins, node.Login(login))
	}
	if host.IP != "" {
		live.NodeIP = netip.MustParseAddr(host.IP)
	}
	for _, server := range host.Resolvers {
		live.Resolvers = append(live.Resolvers, netip.MustParseAddr(server))
	}
	live.ShutdownGraceSeconds, _ = host.shutdownGraceSeconds()
	return live
}

// labels keeps those that a kubelet may set. The controller applies the others, and reports any that are invalid.
func labels(template, machine, host map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, template)
	maps.Copy(all, machine)
	maps.Copy(all, host)
	maps.DeleteFunc(all, func(key, value string) bool {
		return !node.KubeletMaySet(key) || node.CheckLabel(key, value) != nil
	})
	all[clusterconfig.NodeLabel] = "true"
	return all
}

// taints keeps one for each key and effect, which is all that a Node may have.
func taints(template []node.Taint, more []string) []node.Taint {
	all := slices.Clone(template)
	for _, text := range more {
		if t, err := node.ParseTaint(text); err == nil {
			all = append(slices.DeleteFunc(all, t.Replaces), t)
		}
	}
	return all
}
