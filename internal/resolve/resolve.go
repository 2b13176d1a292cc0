// Package resolve turns the cluster's settings, a Machine and the host's configuration into one node spec. It is the
// only place that knows their precedence: the cluster's defaults yield to the Machine, and the Machine to the host.
package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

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
}

// inCluster starts the name of a field of the cluster's settings.
const inCluster = "ConfigMap " + clusterconfig.ConfigMap + ": "

// Spec returns the spec, or names every field that keeps it from being one.
func Spec(in Inputs) (node.Spec, error) {
	agent := *cmp.Or(in.Machine.Agent, &v1alpha3.AgentSpec{})
	kubernetes := *cmp.Or(in.Machine.Kubernetes, &v1alpha3.KubernetesSpec{})
	template := *cmp.Or(in.Version.Template.Agent, &v1alpha3.MachineConfigurationAgent{})
	spec := node.Spec{
		Name:              in.Grant.NodeName,
		Image:             cmp.Or(in.Host.Image, agent.Image, template.Image, in.Cluster.NodeImage),
		KubernetesVersion: kubernetes.Version,
		Registration: node.Registration{
			Labels: labels(kubernetes.NodeLabels, in.Host.Labels),
			Taints: taints(kubernetes.RegisterWithTaints, in.Host.Taints),
		},
		ClusterDomain: in.Cluster.ClusterDomain,
		SandboxImage:  cmp.Or(in.Host.SandboxImage, in.Cluster.SandboxImage),
		Bundle:        in.Host.Bundle,
		Live:          Live(in.Grant, in.Host),
	}

	if spec.Image == template.Image {
		spec.ImageDigest, spec.FrozenVersion = in.Version.ImageDigest, in.Version.KubernetesVersion
	}

	var faults Faults
	if agent.Image != "" {
		faults.check("spec.agent.image", checkImage(agent.Image))
	}
	if spec.Image == "" {
		faults.check("spec.agent.image", errors.New("is required, since the cluster has no default node image"))
	}
	if _, err := version.ParseGeneric(kubernetes.Version); kubernetes.Version != "" && err != nil {
		faults.check("spec.kubernetes.version", fmt.Errorf("%q is not a version such as v1.34.3", kubernetes.Version))
	}
	spec.LocalDNS = localDNS(cmp.Or(in.Host.LocalDNS, agent.LocalDNS), "spec.agent.localDNS.", &faults)
	spec.Downloads = downloads(agent.Downloads, in.Host.Downloads, "spec.agent.downloads.", &faults)
	spec.Outside = outside(in.Cluster, in.Host, &faults)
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
func labels(machine, host map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, machine)
	maps.Copy(all, host)
	maps.DeleteFunc(all, func(key, value string) bool {
		return !node.KubeletMaySet(key) || node.CheckLabel(key, value) != nil
	})
	all[clusterconfig.NodeLabel] = "true"
	return all
}

// taints keeps one for each key and effect, which is all that a Node may have.
func taints(machine, host []string) []node.Taint {
	var all []node.Taint
	for _, text := range slices.Concat(machine, host) {
		if t, err := node.ParseTaint(text); err == nil {
			all = append(slices.DeleteFunc(all, func(o node.Taint) bool { return o.Key == t.Key && o.Effect == t.Effect }), t)
		}
	}
	return all
}
