package vm

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

// TestTunnels has two hosts in one Site and a third in another.
func TestTunnels(t *testing.T) {
	c := lab.NewClusterWithoutCNI(t)
	c.ServeOnRouter(t)
	var hosts []*lab.TestHost
	for range 3 {
		hosts = append(hosts, lab.Host(t, lab.In(c), lab.SmallVM(), lab.Pulled()))
	}
	first, far := hosts[0], hosts[2]
	for _, args := range [][]string{{"east", "--node-cidr=" + lab.Network, "--pod-cidr=10.244.0.0/17"}, {"west", "--node-cidr=" + far.IP() + "/32", "--pod-cidr=10.244.128.0/17"}} {
		if err := c.Plugin(t, append([]string{"site", "create"}, args...)...).Err(); err != nil {
			t.Fatal(err)
		}
	}
	// The third host has only the router for a neighbour, and no driver for GENEVE at first.
	far.MustRun("sh", "-ec", fmt.Sprintf(`link=$(ip -o route show default | cut -d' ' -f5); ip address add %s/32 dev $link; ip address del %[1]s/16 dev $link
		ip route replace default via %s dev $link onlink; echo 'install geneve /bin/false' >/etc/modprobe.d/lab.conf`, far.IP(), lab.Gateway))
	for _, h := range hosts {
		h.Join("--no-wait")
	}
	var pods []*corev1.Pod
	for _, h := range hosts {
		h.AwaitReady()
		pods = append(pods, c.RunServer(t, h.Name()))
	}
	c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: far}, spec: {selector: {app: %s},
		ports: [{name: tcp, port: 9000}, {name: udp, port: 9000, protocol: UDP}]}}`, far.Name()))
	service := c.Kubectl(t, "get", "service", "far", "--output=jsonpath={.spec.clusterIP}")
	tap := lab.Privileged(c.NewPod(first.Name(), "sleep", "1d"))
	tap.Spec.HostNetwork, tap.Spec.Containers[0].Image = true, c.ProbeImage(t)
	c.StartPod(t, tap)
	uplink := strings.Fields(first.MustRun("ip", "-o", "route", "show", "default"))[4]

	choose := func(protocol v1alpha3.TunnelProtocol) {
		c.Kubectl(t, "patch", "site", "east", "west", "--type=merge", "--patch", fmt.Sprintf(`{"spec": {"tunnelProtocol": %q}}`, protocol))
	}
	// works returns what a capture on the first host's link has found of the pods' text.
	works := func(link string) string {
		t.Helper()
		first.AwaitRoute(pods[2].Status.PodIP, "dev "+link)
		far.AwaitRoute(pods[0].Status.PodIP, "dev "+link)
		end := c.Observe(t, tap, "capture", uplink, lab.Secret)
		c.Send(t, pods[0], service, pods[0].Status.PodIP)
		c.Send(t, pods[2], pods[0].Status.PodIP, pods[2].Status.PodIP)
		found := end()
		t.Log(link, found)
		c.Send(t, pods[0], pods[1].Status.PodIP, pods[0].Status.PodIP)
		c.Send(t, pods[1], pods[2].Status.PodIP, pods[1].Status.PodIP)
		c.Send(t, pods[2], lab.Gateway, far.IP())
		return found
	}

	t.Log("Auto encrypts between the Sites, and routes directly on the shared link.")
	var holding, size int
	if _, err := fmt.Sscanf(works("berth-wg"), "found in %d packets of %d bytes", &holding, &size); err != nil || holding > 0 || size < 100_000 {
		t.Errorf("%d packets in %d bytes hold plain text (%v)", holding, size, err)
	}
	first.AwaitRoute(pods[1].Status.PodIP, "via "+hosts[1].IP())
	first.AwaitReason(v1alpha3.MachineConditionPeersReachable, "Reachable")

	t.Log("With neither routes nor agent, nothing goes out in the clear.")
	end := c.Observe(t, tap, "capture", uplink, lab.Secret)
	first.MustRun("sh", "-ec", "systemctl stop berth-agent; ip route flush proto 177")
	if sent := c.Exec(pods[0], "sh", "-c", `echo "$0" | nc -u -w 1 "$1" 9000; probe send "$1" 1000`, lab.Secret, pods[2].Status.PodIP); sent.Code == 0 || !strings.HasPrefix(end(), "found in 0 ") {
		t.Errorf("something got out: %s", sent)
	}
	first.MustRun("systemctl", "start", "berth-agent")

	choose(v1alpha3.TunnelProtocolGENEVE)
	if message := far.AwaitReason(v1alpha3.MachineConditionPodNetworkReady, "ProtocolUnavailable"); !strings.Contains(message, "GENEVE") {
		t.Errorf("the condition says: %s", message)
	}
	far.MustRun("rm", "/etc/modprobe.d/lab.conf")
	if found := works("berth-geneve"); strings.HasPrefix(found, "found in 0 ") {
		t.Error("the capture does not see plain text where there is some")
	}
	choose(v1alpha3.TunnelProtocolIPIP)
	works("berth-ipip")
	choose(v1alpha3.TunnelProtocolWireGuard)
	first.AwaitRoute(pods[1].Status.PodIP, "dev berth-wg")
	works("berth-wg")

	if result := far.Berth("reset", "--yes"); result.Code != 0 {
		t.Fatal(result)
	}
	if left := far.MustRun("sh", "-c", "ip link; ip route; nft list tables; ls /var/lib/berth"); strings.Contains(left, "berth") || strings.Contains(left, "10.244") || strings.Contains(left, "wireguard") {
		t.Errorf("a reset has left:\n%s", left)
	}
}
