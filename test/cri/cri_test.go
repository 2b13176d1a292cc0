// Package cri_test compares the machine's containerd with the same one on a plain host, by the upstream CRI
// validation suite. docs/contributing.md has the results.
package cri_test

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/test/lab"
)

var focus = flag.String("focus", "", "run only the specs that match this regular expression, and check no totals")

func TestMain(m *testing.M) { lab.Main(m) }

// leastPassed keeps two hosts that are broken alike from passing.
const leastPassed = 80

// notRun picks the specs that would load profiles into the kernel of the machine that runs the tests.
const notRun = "AppArmor"

// differences are the specs that end otherwise in the machine than on the plain host. None does.
var differences = []explanation{}

// common are the specs that pass on neither host.
var common = []explanation{
	both("public image with digest", result{failed, "test-image-digest@sha256:"},
		"no stand-in can have the upstream image's digest"),
	both("should support safe sysctls", result{failed, "shm_rmid_forced: operation not permitted"}, sysctlGuard),
	both("should support unsafe sysctls", result{failed, "msg_max: operation not permitted"}, sysctlGuard),
	both("should support nil profile, which is unconfined", result{failed, "Seccomp:\t2"}, hostFilter),
	both("should support seccomp unconfined", result{failed, "Seccomp:\t2"}, hostFilter),
	both(notRun, result{state: skipped}, "the lab does not load AppArmor profiles"),
	both("recursive readonly mount", result{skipped, "does not implement recursive readonly mounts"}, oldContainerd),
	both("SupplementalGroupsPolicy", result{skipped, "does not support SupplementalGroupsPolicy"}, oldContainerd),
	both("UserNamespaces", result{skipped, "no runtime handler found which supports user namespaces"}, oldContainerd),
}

const (
	sysctlGuard   = "the lab refuses every sysctl write outside net.*, even to a pod's own IPC namespace"
	hostFilter    = "every process of a container host inherits the seccomp filters of the lab's nspawn"
	oldContainerd = "containerd 1.7 does not announce the feature"
)

func TestMachineMatchesPlainHost(t *testing.T) {
	c := lab.NewCluster(t, lab.Kubernetes)
	c.MirrorCritestImages(t)

	machine := place{lab.Host(t, lab.In(c), lab.Pulled(), lab.Hostname("berth")), []string{lab.BerthPath, "shell"}}
	machine.host.Join()
	machine.host.AwaitReady()
	// The kubelet would remove sandboxes that belong to no pod, and the agent would start it again.
	machine.host.MustRun("systemctl", "stop", "berth-agent")
	machine.run("systemctl", "stop", "kubelet")

	network := machine.run("cat", "/etc/cni/net.d/10-lab.conflist")
	plain := place{host: lab.PlainHost(t, network, lab.In(c), lab.Hostname("plain"))}
	if inside, outside := checksums(machine, "/opt/cni/bin"), checksums(plain, "/usr/lib/cni"); inside != outside {
		t.Fatalf("the machine has\n%sbut the plain host has\n%s", inside, outside)
	}
	// The specs for unconfined pods fail on both hosts, so they would not notice a filter that the machine adds.
	if inside, outside := seccomp(machine), seccomp(plain); inside != outside {
		t.Errorf("the machine's containerd has\n%sbut the plain host's has\n%s", inside, outside)
	}

	// One seed gives both the same order.
	flags := []string{"--ginkgo.seed=1", "--ginkgo.timeout=10m", "--ginkgo.skip=" + notRun}
	if *focus != "" {
		flags = append(flags, "--ginkgo.focus="+*focus)
	}
	awaitMachine, awaitPlain := machine.startCritest(t, flags...), plain.startCritest(t, flags...)
	inside, outside := awaitMachine(), awaitPlain()
	known := slices.Concat(differences, common)
	found := compare(inside, outside, known, *focus != "")
	t.Logf("of %d specs, %d differ; on both hosts %d passed, %d failed and %d were skipped",
		len(inside), found.differing, found.alike[passed], found.alike[failed], found.alike[skipped])
	for _, problem := range found.problems {
		t.Error(problem)
	}
	if *focus == "" && found.alike[passed] < leastPassed {
		t.Errorf("only %d specs passed on both hosts, want at least %d", found.alike[passed], leastPassed)
	}
}

// checksums covers the programs under test.
func checksums(p place, plugins string) string {
	sums := p.run("sha256sum", "/usr/bin/containerd", "/usr/bin/containerd-shim-runc-v2", "/usr/sbin/runc",
		plugins+"/ptp", plugins+"/host-local", plugins+"/portmap", plugins+"/loopback")
	return strings.ReplaceAll(sums, plugins+"/", "")
}

// seccomp gives containerd's seccomp mode and the number of its filters.
func seccomp(p place) string {
	pid := strings.TrimSpace(p.run("systemctl", "show", "--property=MainPID", "--value", "containerd"))
	return p.run("grep", "^Seccomp", "/proc/"+pid+"/status")
}
