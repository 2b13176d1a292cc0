package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

// newBuild is a shell command that prints a working agent with another hash.
const newBuild = "cat /root/berth; echo new"

// agentServer is a pod that serves files on its host's loopback.
type agentServer struct {
	host *lab.TestHost
	pod  *corev1.Pod
}

func serveAgents(t *testing.T, h *lab.TestHost) agentServer {
	t.Helper()
	pod := withHostPath(h.Cluster.NewPod(h.Name(), "httpd", "-f", "-p", "127.0.0.1:8080", "-h", "/agents"), "/agents")
	pod.Spec.HostNetwork = true
	return agentServer{h, h.Cluster.StartPod(t, pod)}
}

// offer serves what a shell command prints, and returns the parameters that upgrade to it.
func (s agentServer) offer(name, command string) parameters {
	path := hostpath.DefaultState.Root() + "/agents/" + name
	sum := s.host.MustRun("sh", "-ec", fmt.Sprintf("(%s) >%s; sha256sum <%[2]s", command, path))
	return parameters{operation.ParamDownloadURL: "http://127.0.0.1:8080/" + name, operation.ParamSHA256: strings.Fields(sum)[0]}
}

func (s agentServer) offerScript(name, script string) parameters {
	s.host.WriteFile("/root/"+name, "#!/bin/sh\n"+script+"\n", 0o755)
	return s.offer(name, "cat /root/"+name)
}

// wantAgent checks that the running and the installed agent are both the file at a path, and that nothing restarted.
func (s agentServer) wantAgent(t *testing.T, path string) {
	t.Helper()
	h := s.host
	awaitWell(t, h)
	h.MustRun("cmp", path, hostpath.DefaultState.Binary())
	h.MustRun("cmp", path, fmt.Sprintf("/proc/%d/exe", hostStatus(t, h).Agent.PID))
	if files := h.MustRun("ls", "-A", "/var/lib/berth/bin"); files != "berth\n" {
		t.Errorf("beside the agent there is:\n%s", files)
	}
	wantStarts(t, h, 1, 1)
	if h.Cluster.AwaitPod(t, s.pod); s.pod.Status.ContainerStatuses[0].RestartCount != 0 {
		t.Error("a pod was restarted")
	}
}

func TestAgentUpgradeWithAReadOnlyUsr(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	h.MustRun("mount", "--bind", "-o", "ro", "/usr", "/usr")
	h.Join()
	s := serveAgents(t, h)
	upgrade := func(p parameters) *v1alpha3.MachineOperation { return order(t, h, v1alpha3.OperationAgentUpgrade, p) }

	archive := s.offer("new.tar.gz", "mkdir /root/new; ("+newBuild+") >/root/new/berth; tar -C /root -cz new")
	wrongSum, missing := s.offer("other", "echo other"), s.offer("missing", "true")
	wrongSum[operation.ParamSHA256] = archive[operation.ParamSHA256]
	missing[operation.ParamDownloadURL] += ".not"
	awaitEnd(t, h, upgrade(wrongSum), "DownloadFailed", "its sha256 is")
	awaitEnd(t, h, upgrade(missing), "DownloadFailed", "404")
	awaitEnd(t, h, upgrade(s.offer("page", "echo '<html>'")), "RolledBack", "exec format error")
	awaitEnd(t, h, upgrade(s.offerScript("crash", "echo 'panic: out of cheese' >&2; exit 2")), "RolledBack", "exit status 2", "out of cheese")
	awaitEnd(t, h, upgrade(s.offerScript("late", `exec timeout -s KILL 3 /root/berth "$@"`)), "RolledBack", "ended by itself")
	s.wantAgent(t, "/root/berth")

	awaitEnd(t, h, upgrade(archive), v1alpha3.ReasonSucceeded, "is now")
	s.wantAgent(t, "/root/new/berth")
	h.MustRun("/opt/bin/berth", "status")

	wantSuccess(t, h.Cluster.Plugin(t, "agent-upgrade", h.Name()))
	s.wantAgent(t, "/root/berth")
	awaitEnd(t, h, upgrade(nil), v1alpha3.ReasonSucceeded, "already")
}

func TestAgentThatStaysButDoesNotWorkIsReplaced(t *testing.T) {
	t.Parallel()
	lab.Long(t)
	// Each trial takes its full time, so they run side by side.
	cases := []struct{ script, says string }{
		{"trap '' TERM; exec flock " + hostpath.HostLock + " sleep infinity", "hung"},
		{`exec unshare --net /root/berth "$@"`, "could not reach the cluster"},
	}
	var checks []func()
	for _, c := range cases {
		h := lab.Host(t, lab.Pulled())
		h.Join()
		s := serveAgents(t, h)
		op := order(t, h, v1alpha3.OperationAgentUpgrade, s.offerScript("bad", c.script))
		checks = append(checks, func() {
			awaitEnd(t, h, op, "RolledBack", c.says)
			s.wantAgent(t, "/root/berth")
		})
	}
	for _, check := range checks {
		check()
	}
}
