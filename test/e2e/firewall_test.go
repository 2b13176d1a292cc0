package e2e_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/rig"
)

// firewallAdvice returns the commands that preflight prints for the firewall, and all else that it says about it.
func firewallAdvice(t *testing.T, h *lab.TestHost) (commands, remarks string) {
	t.Helper()
	report := decode[struct{ Findings []bootstrap.Finding }](t, h.Berth("preflight", "-o", "json"))
	for _, f := range report.Findings {
		switch {
		case f.Check != "firewall":
		case strings.Contains(f.Problem, "lacks rules"):
			commands += f.Fix
		default:
			remarks += f.Problem + "; " + f.Fix
		}
	}
	return commands, remarks
}

func TestFirewallCommands(t *testing.T) {
	t.Parallel()
	c := lab.Shared(t)
	h := lab.Host(t, lab.Pulled(), lab.Packages(rig.FirewallPackages...))
	h.MustRun("firewall-cmd", "--permanent", "--zone=work", "--add-interface=eth0")
	h.MustRun("firewall-cmd", "--reload")

	commands, remarks := firewallAdvice(t, h)
	if want := "firewall-cmd --permanent --zone=work --add-port=10250/tcp &&\nfirewall-cmd --reload"; commands != want {
		t.Errorf("before the join, the commands are\n%s\nwant\n%s", commands, want)
	}
	wantText(t, "the remarks", remarks, "after the join")
	h.MustRun("sh", "-c", commands)

	h.Join()
	web := c.NewPod(h.Name(), "sh", "-c", "echo served >/tmp/index.html; echo started; exec httpd -f -p 80 -h /tmp")
	c.StartPod(t, web)
	fetch := func() error {
		return c.TryKubectl("", "get", "--request-timeout=3s", "--raw", "/api/v1/namespaces/default/pods/"+web.Name+"/proxy/").Err()
	}
	wantOpen := func() {
		t.Helper()
		lab.Await(t, "logs, exec, and traffic from and to a pod", func() error {
			return errors.Join(fetch(), c.TryKubectl("", "logs", web.Name).Err(), c.Exec(web, "nslookup", "kubernetes.default.svc.cluster.local").Err())
		})
		if commands, remarks := firewallAdvice(t, h); commands+remarks != "" {
			t.Errorf("preflight still says: %s %s", commands, remarks)
		}
	}
	if fetch() == nil {
		t.Fatal("firewalld blocks nothing, or Berth has changed its rules")
	}

	// As a pod network such as Flannel would.
	h.MustRun("ip", "link", "add", "overlay0", "type", "vxlan", "id", "1", "dstport", "8472")
	lab.Await(t, "kube-proxy's rules", func() error { return h.Berth("shell", "nft", "list", "set", "ip", "kube-proxy", "cluster-ips").Err() })
	commands, remarks = firewallAdvice(t, h)
	wantText(t, "the commands", commands, "--zone=work --add-port=8472/udp", "--add-source=10.244.0.0/16", "--add-source=10.96.0.0/16")
	// Debian 12's firewalld cannot reload beside those rules.
	wantText(t, "the remarks", remarks, "reboot the host")
	if strings.Contains(commands, "10250") || strings.Contains(commands, "--reload") {
		t.Fatalf("the commands do too much:\n%s", commands)
	}
	h.MustRun("sh", "-c", commands)
	h.Reboot()
	wantOpen()

	h.MustRun("ufw", "--force", "enable")
	if fetch() == nil {
		t.Fatal("ufw blocks nothing")
	}
	commands, _ = firewallAdvice(t, h)
	wantText(t, "the commands", commands, "ufw allow 10250/tcp", "ufw route allow to 10.244.0.0/16")
	h.MustRun("sh", "-c", commands)
	wantOpen()
}
