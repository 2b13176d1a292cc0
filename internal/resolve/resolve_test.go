package resolve

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/node"
)

func TestPrecedence(t *testing.T) {
	ip := netip.MustParseAddr
	in := Inputs{
		Grant: enroll.Grant{NodeName: "n", APIServer: enroll.Endpoint{URL: "https://api", CA: "ca"}, ClientCA: "client"},
		Cluster: clusterconfig.Config{
			NodeImage: "cluster/node", SandboxImage: "cluster/pause", ClusterDNS: []string{"10.96.0.10"},
			ClusterDomain: "cluster.local", PlainHTTPRegistries: []string{"b"},
		},
	}
	want := node.Spec{
		Name: "n", Image: "cluster/node", SandboxImage: "cluster/pause", ClusterDNS: []netip.Addr{ip("10.96.0.10")},
		ClusterDomain: "cluster.local", Outside: node.Outside{PlainHTTP: []string{"b"}},
		Live:         node.Live{APIServer: "https://api", APIServerCA: "ca", ClientCA: "client"},
		Registration: node.Registration{Labels: map[string]string{clusterconfig.NodeLabel: "true"}},
	}
	check := func(layer string) {
		t.Helper()
		got, err := Spec(in)
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Addr{})); err != nil || diff != "" {
			t.Errorf("with %s: %v (-want +got):\n%s", layer, err, diff)
		}
	}
	check("the cluster's defaults")

	in.Machine = v1alpha3.MachineSpec{
		Agent: &v1alpha3.AgentSpec{Image: "machine/node", LocalDNS: &v1alpha3.LocalDNSSpec{Enabled: true}},
		Kubernetes: &v1alpha3.KubernetesSpec{
			NodeLabels:         map[string]string{"a": "machine", "b": "machine", "node-role.kubernetes.io/worker": "", "bad key": ""},
			RegisterWithTaints: []string{"t=machine:NoSchedule", "bad"},
		},
	}
	want.Image, want.Registration.Labels = "machine/node", map[string]string{"a": "machine", "b": "machine", clusterconfig.NodeLabel: "true"}
	want.Registration.Taints = []node.Taint{{Key: "t", Value: "machine", Effect: "NoSchedule"}}
	want.LocalDNS = &node.LocalDNS{NodeListener: ip("169.254.10.10"), ClusterListener: ip("169.254.10.11"), MilliCPU: 2000, MemoryMB: 128}
	check("a Machine")

	in.Host = Host{
		IP: "10.0.0.7", Image: "host/node", PlainHTTPRegistries: []string{"b", "a"}, Labels: map[string]string{"a": "host"},
		Taints: []string{"t=host:NoSchedule"}, LocalDNS: &v1alpha3.LocalDNSSpec{Enabled: false},
	}
	want.Image, want.Registration.Labels["a"], want.Registration.Taints[0].Value, want.LocalDNS = "host/node", "host", "host", nil
	want.Outside.PlainHTTP, want.Live.NodeIP = []string{"a", "b"}, ip("10.0.0.7")
	check("the host's configuration")
}

func TestEveryFaultIsNamed(t *testing.T) {
	_, err := Spec(Inputs{Machine: v1alpha3.MachineSpec{
		Kubernetes: &v1alpha3.KubernetesSpec{Version: "latest"},
		Agent: &v1alpha3.AgentSpec{Image: "Not An Image", LocalDNS: &v1alpha3.LocalDNSSpec{
			Enabled: true, NodeListenerIP: "169.254.10.11", MemoryLimitInMB: new(int32(0)),
			MetricsAddress: ":1\n}", CorefileTemplate: "{{.Nope}}",
		}},
	}})
	for _, field := range []string{
		"spec.agent.image", "spec.kubernetes.version", "localDNS.clusterListenerIP", "localDNS.memoryLimitInMB",
		"localDNS.metricsAddress", "localDNS.corefileTemplate",
	} {
		if err == nil || !strings.Contains(err.Error(), field+": ") {
			t.Errorf("%s is not named in: %v", field, err)
		}
	}
}
