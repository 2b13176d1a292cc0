package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

func TestLocalDNS(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	c := h.Cluster
	const nodeListener, clusterListener, name = "169.254.10.10", "169.254.10.11", "kubernetes.default.svc.cluster.local"
	configure := func(settings string) { applyMachine(t, h, "{agent: {localDNS: {enabled: true, "+settings+"}}}") }
	withTill := func(address string) string {
		return fmt.Sprintf("corefileTemplate: %q", strings.Replace(corefileWithATill, "192.0.2.7", address, 1))
	}
	configure("")
	h.Join()
	pod := c.RunServer(t, h.Name())
	lookUp := func(name, server string) func() lab.Result {
		return func() lab.Result { return c.Exec(pod, "nslookup", "-type=a", name+".", server) }
	}
	process := func() string { return strings.TrimSpace(h.MustRun("pidof", "coredns")) }
	awaitOutput(t, lab.APIServiceIP, lookUp(name, clusterListener))
	awaitOutput(t, lab.Gateway, lookUp(lab.SiteName, nodeListener))
	if got := h.Run("grep", "169.254.10.1", "/proc/net/nf_conntrack"); got.Code != 1 {
		t.Errorf("conntrack has: %s", got)
	}

	t.Log("With its upstreams cut off, it answers from records that have expired.")
	inMachine(t, h, "nft", "add table ip cut; add chain ip cut out { type filter hook output priority -200; }; add rule ip cut out ip daddr != 169.254.10.0/24 th dport 53 drop")
	awaitOutput(t, "coredns_cache_served_stale_total", func() lab.Result {
		wantText(t, "the answer", wantSuccess(t, lookUp(name, clusterListener)()).Stdout, lab.APIServiceIP)
		return c.Exec(pod, "wget", "-qO-", "http://"+h.IP()+":9253/metrics")
	})
	inMachine(t, h, "nft", "delete table ip cut")

	t.Log("New Corefiles and limits lose no query, and bad ones are not taken.")
	first, end := process(), c.Observe(t, pod, "ask", clusterListener, name)
	for _, address := range []string{"192.0.2.7", "192.0.2.8"} {
		configure(withTill(address) + ", memoryLimitInMB: 200")
		awaitOutput(t, address, lookUp("till.shop.test", clusterListener))
	}
	wantText(t, "the limit", inMachine(t, h, "systemctl", "show", "--property=MemoryMax", "coredns"), fmt.Sprint(200<<20))
	for settings, cause := range map[string]string{
		`corefileTemplate: ".:53 {\n frward . 192.0.2.1\n}\n"`:     "frward",
		`corefileTemplate: ".:53 {\n bind {{.NodeListenerIP}}\n}"`: "no server in it listens at " + clusterListener,
		`requiredPlugins: [telepathy]`:                             `lacks the plugin "telepathy"`,
	} {
		configure(settings)
		lab.Await(t, "the Machine to name the mistake", func() error {
			if got := h.AwaitReason(v1alpha3.MachineConditionRepavePending, "InvalidSpec"); !strings.Contains(got, cause) {
				return fmt.Errorf("it says: %s", got)
			}
			return nil
		})
	}
	wantText(t, "the answer", lookUp("till.shop.test", clusterListener)().Stdout, "192.0.2.8")
	if wantNoLoss(t, end()); process() != first {
		t.Errorf("CoreDNS was %s, and is %s", first, process())
	}

	t.Log("One that hangs is replaced.")
	h.MustRun("sh", "-c", "kill -STOP "+first)
	awaitOutput(t, "192.0.2.8", lookUp("till.shop.test", clusterListener))
}
