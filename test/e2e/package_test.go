package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/version"
	"github.com/berth-project/berth/test/lab"
)

const (
	newVersion, brokenVersion = "v900.0.0", "v900.0.0-rc.1"
	// brokenAgent does all that a package asks of it, but fails as the daemon.
	brokenAgent = `#!/bin/sh
# It passes for a build of berth: path	github.com/berth-project/berth/cmd/berth
case $1 in
version) echo '{"version": "` + brokenVersion + `"}' ;;
daemon) echo 'panic: out of cheese' >&2; exit 2 ;;
*) exec /root/new "$@" ;;
esac
`
)

// packagedHost has the packages old, new and perhaps others in /root, and a package manager.
type packagedHost struct {
	*lab.TestHost
	t      *testing.T
	format string
	// installer and remover are shell commands. The first takes a file.
	installer, remover string

	before     lab.Snapshot
	pod        *corev1.Pod
	oldVersion string
}

func (h *packagedHost) offer(name, file string) { h.Upload(file, "/root/"+name+"."+h.format) }

func (h *packagedHost) install(name string) string {
	h.t.Helper()
	return h.MustRun("sh", "-c", h.installer+" /root/"+name+"."+h.format)
}

func TestPackages(t *testing.T) {
	t.Parallel()
	newer := lab.BerthAs(t, newVersion)

	t.Run("rpm", func(t *testing.T) {
		t.Parallel()
		// Debian's rpm knows of no other package.
		h := &packagedHost{TestHost: lab.Host(t, lab.Packages("rpm")), t: t, format: "rpm", installer: "rpm -U --nodeps --oldpackage", remover: "rpm -e berth"}
		h.offer("old", lab.Package(t, "rpm"))
		h.offer("new", lab.PackageOf(t, "rpm", newer, newVersion))
		wantFailure(t, h.Run("rpm", "-U", "/root/old.rpm"), "systemd >= 247 is needed", "systemd-container is needed")
		h.join()
		h.MustRun("rpm", "--verify", "--nodeps", "berth")
		h.install("new")
		h.wantAgent(newVersion)
		h.downgrade()
		h.remove()
	})

	t.Run("deb", func(t *testing.T) {
		t.Parallel()
		broken := filepath.Join(t.TempDir(), "berth")
		if err := os.WriteFile(broken, []byte(brokenAgent), 0o755); err != nil {
			t.Fatal(err)
		}
		h := &packagedHost{TestHost: lab.Host(t), t: t, format: "deb", installer: "dpkg -i", remover: "dpkg --purge berth"}
		h.offer("old", lab.Package(t, "deb"))
		h.offer("new", lab.PackageOf(t, "deb", newer, newVersion))
		h.offer("broken", lab.PackageOf(t, "deb", broken, brokenVersion))
		h.Upload(newer, "/root/new")
		h.MustRun("chmod", "+x", "/root/new")
		h.join()

		h.install("broken")
		refusal := awaitCondition(h.TestHost, v1alpha3.MachineConditionPackageAccepted, metav1.ConditionFalse, "RolledBack")
		wantText(t, "the condition", refusal.Message, brokenVersion, "out of cheese")
		wantText(t, "berth version", h.Berth("version").Stderr, "package is "+brokenVersion, "not accepted", "out of cheese")
		h.wantAgent(h.oldVersion)

		// Out of systemd's reach, as in an image build, the scripts leave all to the agent.
		wantText(t, "dpkg's output", h.MustRun("unshare", "--mount", "sh", "-ec", "mount -t tmpfs none /run; dpkg -i /root/new.deb"), "when it next starts")
		h.MustRun("systemctl", "restart", hostpath.AgentUnit)
		h.wantAgent(newVersion)
		if c := meta.FindStatusCondition(h.Machine().Status.Conditions, v1alpha3.MachineConditionPackageAccepted); c != nil {
			t.Errorf("the Machine still has %+v", c)
		}

		// An AgentUpgrade stands, although the package is newer.
		trials := func() int {
			return strings.Count(h.MustRun("journalctl", "-u", hostpath.AgentUnit), "the package has a newer agent")
		}
		before := trials()
		awaitEnd(t, h.TestHost, order(t, h.TestHost, v1alpha3.OperationAgentUpgrade, nil), v1alpha3.ReasonSucceeded, "is now "+h.oldVersion)
		h.wantAgent(h.oldVersion)
		if after := trials(); before < 2 || after != before {
			t.Errorf("packages were tried %d times before the AgentUpgrade, and %d times since", before, after-before)
		}

		// An agent that cannot run cannot try another.
		h.MustRun("sh", "-ec", fmt.Sprintf("install /bin/false %s; systemctl restart --no-block %s", hostpath.DefaultState.Binary(), hostpath.AgentUnit))
		awaitOutput(t, "auto-restart", func() lab.Result { return h.Run("systemctl", "show", "-p", "SubState", hostpath.AgentUnit) })
		wantText(t, "dpkg's output", h.install("new"), "replaces it at once")
		h.wantAgent(newVersion)

		h.removeInChroot()
		h.wantAgent(newVersion)
		h.remove()
	})
}

// join shows that the package alone does nothing to a host, and then joins from it and starts a pod that has data.
func (h *packagedHost) join() {
	t := h.t
	h.before = h.Snapshot()
	h.install("old")
	h.MustRun("sh", "-c", h.remover)
	h.awaitAsBefore(`^$`)

	h.install("old")
	h.oldVersion = decode[version.Info](t, h.Run("berth", "version", "-o", "json")).Version
	h.MustRun(append([]string{hostpath.PackagedBinary}, h.JoinArgs(h.Cluster.Token(t))...)...)
	awaitKubeProxy(t, h.TestHost)
	h.MustRun("berth", "shell", "mkdir", "/work")
	h.pod = h.Cluster.StartPod(t, withHostPath(h.Cluster.NewPod(h.Name()), "/work"))
	wantSuccess(t, h.Cluster.Exec(h.pod, "sh", "-c", "echo precious >/work/file"))
}

// wantAgent waits until an agent has settled in, and checks that nothing else was restarted.
func (h *packagedHost) wantAgent(want string) {
	t := h.t
	t.Helper()
	lab.Await(t, "the agent to be "+want, func() error {
		// An agent on trial is not the unit's main process, and has no version here.
		if s := hostStatus(t, h.TestHost); s.Agent.Version != want || s.Agent.Answered == 0 {
			return fmt.Errorf("it is %+v", s.Agent)
		}
		if got := h.Machine().Status.Agent.Version; got != want {
			return fmt.Errorf("the Machine says %s", got)
		}
		if files := h.MustRun("ls", "-A", filepath.Dir(hostpath.DefaultState.Binary())); files != "berth\n" {
			return fmt.Errorf("beside it there is:\n%s", files)
		}
		return nil
	})
	awaitWell(t, h.TestHost)
	wantStarts(t, h.TestHost, 1, 1)
	was := h.pod.Status.ContainerStatuses[0].ContainerID
	if h.Cluster.AwaitPod(t, h.pod); h.pod.Status.ContainerStatuses[0].ContainerID != was {
		t.Error("a container was restarted")
	}
}

func (h *packagedHost) downgrade() {
	t := h.t
	wantText(t, "the package manager's output", h.install("old"), "stays at "+newVersion)
	h.MustRun("systemctl", "restart", hostpath.AgentUnit)
	h.wantAgent(newVersion)
	said := h.Run("berth", "version")
	wantText(t, "berth version", said.Stdout, h.oldVersion)
	wantText(t, "berth version", said.Stderr, "agent is "+newVersion)
	// Other commands are the agent's to run. This one waits for a lock, which leaves time to see who runs it.
	h.MustRun("timeout", "60", "sh", "-ec", "exec 3>"+hostpath.CommandLock+"; flock 3; berth reset --yes 3>&- >/dev/null 2>&1 &\n"+
		"until [ /proc/$!/exe -ef "+hostpath.DefaultState.Binary()+" ]; do sleep 0.05; done; kill -KILL $!; wait")
}

// removeInChroot is the worst case: an image of a joined host, which can see the systemd of the host that builds it.
func (h *packagedHost) removeInChroot() {
	out := h.MustRun("unshare", "--mount", "sh", "-ec", `mount -t tmpfs none /mnt; cd /mnt; mkdir proc run dev
		cp --parents /usr/bin/berth /etc/systemd/system/berth-agent.service .
		for dir in proc run dev; do mount --rbind /$dir $dir; done
		chroot . /usr/bin/berth package removing; readlink var/lib/berth/resetting`)
	wantText(h.t, "the script's output", out, "When this system next boots", "keep-data")
}

func (h *packagedHost) remove() {
	t := h.t
	wantText(t, "the package manager's output", h.MustRun("sh", "-c", h.remover), "This host is reset", "Workload data stays")
	awaitCondition(h.TestHost, v1alpha3.MachineConditionAgentBootstrapped, metav1.ConditionFalse, v1alpha3.ReasonReset)
	wantText(t, "the pod's file", h.ReadFile(hostpath.DefaultState.Root()+"/work/file"), "precious")
	h.awaitAsBefore(`^file: /var/lib/berth( |/\.berth |/data)`)
}

// awaitAsBefore allows for some lines of the snapshot, and for the package manager's own files, and for the
// folders that every system with rpm has and this one lacks.
func (h *packagedHost) awaitAsBefore(except string) {
	h.t.Helper()
	skip := regexp.MustCompile(except + `|^file: (/var/lib/(dpkg|rpm)|/root/\.rpmdb|/usr/share/(licenses|man/man1) )`).MatchString
	want := slices.DeleteFunc(slices.Clone(h.before), skip)
	lab.Await(h.t, "the host to be as it was", func() error { return want.Diff(slices.DeleteFunc(h.Snapshot(), skip)) })
}

func TestLintianFindsNoFault(t *testing.T) {
	t.Parallel()
	deb := lab.Package(t, "deb")
	if out, err := exec.Command("lintian", "--fail-on", "error,warning", deb).CombinedOutput(); err != nil {
		t.Errorf("lintian: %v\n%s", err, out)
	}
	contents, err := exec.Command("dpkg-deb", "--contents", deb).Output()
	if err != nil {
		t.Fatal(err)
	}
	wantText(t, "the deb", string(contents), "man1/berth.1.gz", "man1/berth-join.1.gz",
		"bash-completion/completions/berth", "zsh/vendor-completions/_berth", "fish/vendor_completions.d/berth.fish")
}
