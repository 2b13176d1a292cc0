package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/berth-project/berth/test/lab"
)

// byHand joins a network namespace on each of two hosts by VXLAN, as ip-link(8) has it. $1 is the host's number, $2
// the other's, and $3 the other's address.
const byHand = `ip link add hand type vxlan id 7 dstport 4790 remote $3
ip address add 172.31.0.$1/24 dev hand
ip link set hand up
ip route add 172.31.$2.0/24 via 172.31.0.$2
ip netns add hand
ip link add hand-pod mtu 1450 type veth peer name eth0 mtu 1450 netns hand
ip address add 172.31.$1.1/24 dev hand-pod
ip link set hand-pod up
ip -n hand address add 172.31.$1.2/24 dev eth0
ip -n hand link set eth0 up
ip -n hand route add default via 172.31.$1.1
cp $(find /var/lib/berth/data/root/var/lib/containerd -path '*/bin/probe' | head -n 1) /usr/local/bin/probe`

// podThroughput sends the same bytes between two pods, and between two namespaces on the same hosts.
func podThroughput(t *testing.T, r report) {
	const size = "2000000000"
	c := clusterWithSite(t, "--tunnel=VXLAN")
	a, b := lab.Host(t, lab.In(c), lab.Pulled()), lab.Host(t, lab.In(c), lab.Pulled())
	a.Join()
	b.Join()
	from, to := c.RunServer(t, a.Name()), c.RunServer(t, b.Name())
	c.Send(t, from, to.Status.PodIP, from.Status.PodIP)
	a.MustRun("sh", "-ec", byHand, "sh", "1", "2", b.IP())
	b.MustRun("sh", "-ec", byHand, "sh", "2", "1", a.IP())
	const inNamespace = "--net=/run/netns/hand"
	t.Cleanup(b.Start("nsenter", inNamespace, "probe", "serve").Kill)
	lab.Await(t, "the tunnel that was made by hand", func() error { return a.Run("nsenter", inNamespace, "probe", "send", "172.31.2.2", "1").Err() })
	took := func(sent lab.Result) time.Duration {
		var source string
		var seconds float64
		if _, err := fmt.Sscan(sent.Stdout, &source, &seconds); err != nil {
			t.Fatal(sent)
		}
		return time.Duration(seconds * float64(time.Second))
	}
	r.race(t, "2 GB from pod to pod", 1.11, func() time.Duration { return took(c.Exec(from, "probe", "send", to.Status.PodIP, size)) },
		side{"VXLAN by hand", func() time.Duration { return took(a.Run("nsenter", inNamespace, "probe", "send", "172.31.2.2", size)) }})
}
