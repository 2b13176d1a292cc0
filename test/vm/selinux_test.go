package vm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
)

// serviceDomain is where Debian's policy puts a service that it has no module for.
const serviceDomain = "initrc_t"

func TestSELinuxEnforcing(t *testing.T) {
	c := lab.Shared(t)
	h := lab.Host(t, lab.SELinux())
	if got := h.MustRun(lab.BerthPath, "preflight"); !strings.Contains(got, "SELinux is enforcing") || !strings.Contains(got, serviceDomain) {
		t.Errorf("preflight says:\n%s", got)
	}
	wantType := func(want string) {
		t.Helper()
		if got := h.MustRun("stat", "--format=%C", state.Binary()); !strings.Contains(got, ":"+want+":") {
			t.Errorf("the agent's label is %s, want the type %s", got, want)
		}
	}

	// One more byte makes the controller's build an upgrade.
	h.MustRun("sh", "-c", "echo >>"+lab.BerthPath)
	c.Apply(t, fmt.Sprintf(machineWithLocalDNS, h.Name()))
	h.Join("--no-wait")
	awaitRealNode(t, h)
	works := startService(t, h)
	works()
	plugin(t, "agent-upgrade", h.Name())
	wantType("bin_t")

	t.Log("A relabel takes Berth's own label away. The units must stop and start all the same.")
	h.MustRun("restorecon", "-RF", string(state), hostpath.ConfigDir, hostpath.UnitDir)
	wantType("var_lib_t")
	h.MustRun("systemctl", "restart", hostpath.AgentUnit, hostpath.MachineUnit)
	works()
	wantType("bin_t")
	for _, program := range []string{"berth", "systemd-nspawn", "kubelet", "httpd"} {
		if got := h.MustRun("ps", "--no-headers", "-o", "label:80", "-C", program); strings.Count(got, ":"+serviceDomain+":") != strings.Count(got, "\n") {
			t.Errorf("%s runs as %s, want %s", program, got, serviceDomain)
		}
	}

	if got := h.MustRun("getenforce"); got != "Enforcing\n" {
		t.Errorf("SELinux is now %s", got)
	}
	for line := range strings.Lines(h.ReadFile("/var/log/audit/audit.log")) {
		ours := strings.Contains(line, "scontext=system_u:system_r:"+serviceDomain) || strings.Contains(line, "berth")
		if ours && strings.Contains(line, "denied") {
			t.Errorf("SELinux got in the way: %s", line)
		}
	}
}
