package e2e_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
)

const (
	proxyPassword = "correct-horse"
	// The proxy is never dialled, since all that the host needs is in the lab's own network.
	watchedHost = `metricsListen: 127.0.0.1:9781
node:
  proxy: {https: "http://ops:` + proxyPassword + `@127.0.0.1:1", noProxy: [` + lab.Network + `]}
`
	quickWatchdog = "[Service]\nWatchdogSec=20s\n"
)

func TestDiagnosisWithoutALogin(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled(), lab.NoTPM())
	c := h.Cluster
	h.WriteFile(hostpath.DropInDir+"/watched.yaml", watchedHost, 0o600)
	h.WriteFile(hostpath.UnitDir+"/"+hostpath.AgentUnit+".d/watchdog.conf", quickWatchdog, 0o644)
	h.Join()
	awaitWell(t, h)
	wantText(t, "systemd's status", h.MustRun("systemctl", "show", "--property=StatusText", hostpath.AgentUnit), "=Ready")
	c.Kubectl(t, "-n", "berth-machines", "wait", "--for=create", "lease/agent-"+h.Name())

	t.Log("A careless program logs every secret that the host has, and the kubelet stops.")
	var credential struct{ Data controllerlink.Credential }
	if err := json.Unmarshal([]byte(h.ReadFile(hostpath.DefaultState.Credential())), &credential); err != nil {
		t.Fatal(err)
	}
	keys := h.ReadFile(hostpath.DefaultState.KeyFile()) + inMachine(t, h, "cat", "/var/lib/kubelet/pki/kubelet-client-current.pem")
	secrets := []string{credential.Data.Grant.Token, proxyPassword, base64.StdEncoding.EncodeToString([]byte(proxyPassword)), c.Token(t).Token}
	inMachine(t, h, "sh", "-ec", `printf '%s\n' "$1" >/run/leak; systemctl stop kubelet
		printf '[Service]\nExecStart=\nExecStart=cat /run/leak\nRestart=no\n' >/run/kubelet.conf
		install -D /run/kubelet.conf /run/systemd/system/kubelet.service.d/leak.conf; systemctl daemon-reload; systemctl start kubelet`,
		"sh", "careless: "+strings.Join(secrets, " ")+"\n"+keys+"careless to the end")
	for _, block := range strings.Split(keys, "-----BEGIN ") {
		if lines := strings.Split(block, "\n"); strings.Contains(lines[0], "PRIVATE KEY") {
			secrets = append(secrets, lines[1])
		}
	}
	h.AwaitReason(v1alpha3.MachineConditionNodeHealthy, "KubeletFailed")
	awaitPhase(h, v1alpha3.MachinePhaseFailed)
	wantText(t, "the status", wantSuccess(t, c.Plugin(t, "status", h.Name())).Stdout, "Sick (KubeletFailed)", "support-bundle "+h.Name(), "node-reboot "+h.Name())

	for from, archive := range map[string]string{
		"the host":    wantSuccess(t, h.Berth("support-bundle", "--file=-")).Stdout,
		"the cluster": wantSuccess(t, c.Plugin(t, "support-bundle", h.Name(), "--file=-")).Stdout,
	} {
		files := lab.Unpack(t, archive)
		wantText(t, from+": the kubelet's log", files["logs/kubelet.txt"], "careless: (hidden)", "careless to the end")
		wantText(t, from+": the agent's log", files["logs/agent.txt"], "step=register")
		wantText(t, from+": the status", files["status.json"], "KubeletFailed")
		wantText(t, from+": the commit", files["committed.json"], c.NodeImage)
		wantText(t, from+": the addresses", files["host/addresses.txt"], h.IP())
		wantText(t, from+": the containers", files["machine/containers.txt"], "STATUS")
		if len(archive) > enroll.MaxSupportBundle || len(secrets) != 6 {
			t.Errorf("%s: %d bytes, searched for %d secrets", from, len(archive), len(secrets))
		}
		for name, text := range files {
			for i, secret := range append(secrets, "PRIVATE KEY") {
				if strings.Contains(text, secret) {
					t.Errorf("%s: %s holds secret number %d", from, name, i)
				}
			}
		}
	}

	wantSuccess(t, c.Plugin(t, "node-reboot", h.Name()))
	awaitWell(t, h)
	lab.Await(t, "the agent's metrics", func() error {
		page := h.MustRun("curl", "--silent", "--fail", "http://127.0.0.1:9781/metrics")
		for _, series := range []string{"berth_agent_ready 1", `{kind="NodeReboot",reason="Succeeded"} 1`, `_count{kind="Join",step="pull"} 1`, "token_expiry_timestamp_seconds 1."} {
			if !strings.Contains(page, series) {
				return fmt.Errorf("there is no %s in:\n%s", series, page)
			}
		}
		return lab.Promtool(t, page, "check", "metrics").Err()
	})

	t.Log("systemd replaces an agent that hangs, and no other.")
	restarts := func() string {
		return strings.TrimSpace(h.MustRun("systemctl", "show", "--value", "--property=NRestarts", hostpath.AgentUnit))
	}
	if got := restarts(); got != "0" {
		t.Fatalf("the agent was restarted %s times", got)
	}
	h.MustRun("systemctl", "kill", "--kill-whom=main", "--signal=STOP", hostpath.AgentUnit)
	lab.Await(t, "the watchdog", func() error {
		if got := restarts(); got != "1" {
			return fmt.Errorf("the agent was restarted %s times", got)
		}
		return nil
	})
	awaitWell(t, h)
}
