package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
)

func editSite(t *testing.T, c *lab.Cluster, name, spec string) {
	t.Helper()
	c.Kubectl(t, "patch", "site", name, "--type=merge", "--patch", `{"spec": `+spec+`}`)
}

func wantNoLoss(t *testing.T, report string) {
	t.Helper()
	if t.Log(report); !strings.HasPrefix(report, "lost 0 of ") {
		t.Error("nothing should have been lost")
	}
}

func ipv6Of(pod *corev1.Pod) string { return pod.Status.PodIPs[1].IP }

func TestSites(t *testing.T) {
	t.Parallel()
	cluster := lab.NewClusterWithoutCNI(t)
	cluster.ServeOnRouter(t)
	a, b, c := lab.Host(t, lab.In(cluster), lab.Pulled()), lab.Host(t, lab.In(cluster), lab.Pulled()), lab.Host(t, lab.In(cluster))
	wantSuccess(t, cluster.Plugin(t, "site", "create", "east", "--node-cidr="+lab.Network, "--pod-cidr=10.244.0.0/17,fd00:1::/48"))
	wantSuccess(t, cluster.Plugin(t, "site", "create", "west", "--node-cidr="+c.IP()+"/32", "--pod-cidr=10.244.128.0/17,fd00:2::/48"))
	for _, name := range []string{"east", "west"} {
		editSite(t, cluster, name, `{"healthCheckSettings": {"transmitInterval": 500}}`)
	}
	before := c.Snapshot()
	a.Join()
	b.JoinSite("east")
	podA, podB := cluster.RunServer(t, a.Name()), cluster.RunServer(t, b.Name())
	cluster.Send(t, podA, podB.Status.PodIP, podA.Status.PodIP)

	end := cluster.Observe(t, podA, "watch", podB.Status.PodIP)
	c.Join()
	podC := cluster.RunServer(t, c.Name())
	wantNoLoss(t, end())
	cluster.Kubectl(t, "wait", "site/east", "--for=jsonpath={.status.nodeCount}=2")
	cluster.Kubectl(t, "wait", "sites", "--all", "--for=condition=NetReady")
	cluster.Kubectl(t, "wait", "node/"+c.Name(), `--for=jsonpath={.metadata.labels.unbounded-cloud\.io/site}=west`)

	cluster.Kubectl(t, "create", "service", "clusterip", c.Name(), "--tcp=9000")
	cluster.Kubectl(t, "patch", "service", c.Name(), "--type=json", "--patch", `[{"op": "add", "path": "/spec/ports/-", "value": {"name": "udp", "port": 9000, "protocol": "UDP"}}]`)
	service := cluster.Kubectl(t, "get", "service", c.Name(), "--output=jsonpath={.spec.clusterIP}")
	works := func(route string) {
		t.Helper()
		a.AwaitRoute(podC.Status.PodIP, route)
		for _, pair := range [][2]*corev1.Pod{{podA, podB}, {podB, podC}, {podC, podA}} {
			cluster.Send(t, pair[0], pair[1].Status.PodIP, pair[0].Status.PodIP)
			cluster.Send(t, pair[0], ipv6Of(pair[1]), ipv6Of(pair[0]))
		}
		cluster.Send(t, podA, service, podA.Status.PodIP)
		cluster.Send(t, podA, lab.Gateway, a.IP())
		awaitOutput(t, "", func() lab.Result { return a.Run("bash", "-c", "exec 3<>/dev/tcp/"+service+"/9000") })
		a.AwaitReason(v1alpha3.MachineConditionPeersReachable, "Reachable")
	}
	t.Log("On a shared link, Auto routes directly.")
	works("via " + c.IP())

	t.Log("A tunnel can be chosen under running pods, whose MTU is then too large.")
	editSite(t, cluster, "east", `{"tunnelProtocol": "VXLAN", "tunnelMTU": 1300}`)
	works("dev berth-vxlan")
	a.AwaitRoute(podC.Status.PodIP, "mtu 1300")

	t.Log("The others notice nothing of new agents, of the controller's absence, or of damage to one host.")
	end = cluster.Observe(t, podA, "watch", podB.Status.PodIP)
	cluster.StopController(t)
	for _, h := range []*lab.TestHost{a, b} {
		h.MustRun("systemctl", "restart", hostpath.AgentUnit)
	}
	inMachine(t, c, "nft", "flush table inet berth")
	c.MustRun("sh", "-ec", "ip link del berth-vxlan; ip route flush proto 177")
	cluster.Send(t, podC, podA.Status.PodIP, podC.Status.PodIP)
	cluster.Send(t, podC, lab.Gateway, c.IP())
	cluster.StartController(t)

	t.Log("A reset takes the node out, and leaves the host as it was.")
	wantSuccess(t, c.Berth("reset", "--yes", "--purge"))
	lab.Await(t, "the route to go", func() error {
		if routes := a.MustRun("sh", "-c", "ip route; bridge fdb show dev berth-vxlan"); strings.Contains(routes, "10.244.128.") || strings.Contains(routes, c.IP()) {
			return fmt.Errorf("there is:\n%s", routes)
		}
		return nil
	})
	wantNoLoss(t, end())
	c.AwaitSnapshot(before)

	t.Log("A host that is off is named, and comes back with no agent.")
	a.AwaitReason(v1alpha3.MachineConditionPeersReachable, "Reachable")
	b.MustRun("sh", "-ec", "systemctl disable berth-agent; sync")
	b.PowerOff()
	wantText(t, "the condition", a.AwaitReason(v1alpha3.MachineConditionPeersReachable, "PeersSilent"), b.Name()+" (VXLAN)")
	b.PowerCycle()
	a.AwaitReason(v1alpha3.MachineConditionPeersReachable, "Reachable")
	podB = cluster.RunServer(t, b.Name())

	t.Log("Some destinations see the pod itself.")
	editSite(t, cluster, "east", `{"nonMasqueradeCIDRs": ["`+lab.Gateway+`/32"]}`)
	cluster.Send(t, podA, lab.Gateway, podA.Status.PodIP)

	t.Log("Berth makes way for another CNI, and keeps the paths of the pods that it has.")
	const configs = "/etc/cni/net.d/"
	a.WriteFile(hostpath.DefaultState.Root()+configs+"10-other.conflist", `{"cniVersion": "1.0.0", "name": "other", "plugins": [{"type": "loopback"}]}`, 0o644)
	wantText(t, "the condition", a.AwaitReason(v1alpha3.MachineConditionPodNetworkReady, "OtherCNI"), "10-other.conflist")
	if got := inMachine(t, a, "ls", configs); strings.Contains(got, "berth") {
		t.Errorf("the machine has %s", got)
	}
	cluster.Send(t, podB, podA.Status.PodIP, podB.Status.PodIP)
	cluster.Kubectl(t, "delete", "pod", podA.Name)
	lab.Await(t, "Berth's network to go with its last pod", func() error {
		if got := a.MustRun("sh", "-c", "ip link; ip route show proto 177") + inMachine(t, a, "nft", "list tables"); strings.Contains(got, "berth") || strings.Contains(got, "10.244") {
			return fmt.Errorf("there is:\n%s", got)
		}
		return nil
	})
}
