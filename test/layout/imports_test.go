// Package layout_test holds the rules on what may import what.
package layout_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/berth-project/berth/"

// allowed gives, for each package outside cmd and test, those of Berth's packages that it may import. A name that
// ends in a slash stands for all below it.
var allowed = map[string]string{
	"api/v1alpha3": ``,
	"internal/agent": `api/v1alpha3 internal/agent/download internal/agent/preload internal/bootstrap internal/brief
		internal/checkpoint internal/config internal/controllerlink internal/cri internal/devices internal/durable
		internal/egress internal/enroll internal/fetch internal/hostpath internal/image internal/inventory
		internal/kmod internal/ledger internal/lockfile internal/network internal/node internal/operation
		internal/platform internal/podnet internal/programs internal/programs/download internal/residue
		internal/resolve internal/selinux internal/status internal/support internal/sysctl internal/systemd
		internal/version internal/vitals nspawn`,
	"internal/agent/download": `internal/durable internal/fetch`,
	"internal/agent/preload":  `internal/durable internal/fetch internal/image internal/image/oci nspawn`,
	"internal/assign":         `api/v1alpha3`,
	"internal/bootimage": `internal/durable internal/fetch internal/image/oci internal/imaging internal/lockfile internal/netboot
		internal/version`,
	"internal/bootlog": `api/v1alpha3 internal/enroll tpm`,
	"internal/bootstrap": `internal/cidr internal/config internal/controllerlink internal/durable internal/erase internal/firewall
		internal/hostpath internal/image internal/kmod internal/ledger internal/lockfile internal/network
		internal/node internal/podnet internal/residue internal/selinux internal/sysctl internal/systemd
		internal/version packaging/units`,
	"internal/brief":      ``,
	"internal/ca":         `internal/enroll`,
	"internal/checkpoint": `internal/durable`,
	"internal/cidr":       ``,
	"internal/cli/controller": `internal/cli/versioncmd internal/clusterconfig internal/controller internal/controller/enrolment
		internal/health internal/metal internal/netboot internal/telemetry internal/version`,
	"internal/cli/egressflags": `internal/egress`,
	"internal/cli/host": `internal/agent internal/bootstrap internal/cli/egressflags internal/cli/output internal/cli/versioncmd
		internal/config internal/controllerlink internal/egress internal/ekcert internal/enroll internal/hostpath
		internal/hosttpm internal/image internal/image/oci internal/lockfile internal/selinux internal/status
		internal/systemd internal/textfile internal/version nspawn tpm`,
	"internal/cli/output": ``,
	"internal/cli/plugin": `api/v1alpha3 internal/assign internal/bootlog internal/brief internal/ca internal/cidr
		internal/cli/egressflags internal/cli/output internal/cli/versioncmd internal/clusterconfig internal/config
		internal/diagnose internal/egress internal/ekcert internal/enroll internal/hosttpm internal/image/oci
		internal/image/transfer internal/jointoken internal/metal/order internal/node internal/operation
		internal/redfish internal/resolve internal/rollout internal/site internal/sshinstall internal/textfile
		internal/trust internal/userdata internal/version internal/vitals packaging/manifests tpm`,
	"internal/cli/versioncmd": `internal/cli/output internal/version`,
	"internal/clusterconfig":  `internal/egress internal/node`,
	"internal/config": `api/v1alpha3 internal/durable internal/enroll internal/hostpath internal/hosttpm internal/node
		internal/resolve internal/textfile tpm`,
	"internal/controller": `api/v1alpha3 internal/clusterconfig internal/controller/ internal/dispatch internal/fleet internal/health
		internal/telemetry internal/vitals`,
	// One rule for all of the controller's concerns, none of which may import another.
	"internal/controller/": `api/v1alpha3 internal/assign internal/bootlog internal/brief internal/ca internal/cidr internal/clusterconfig
		internal/dispatch internal/egress internal/ekcert internal/enroll internal/fleet internal/image/oci
		internal/jointoken internal/metal/order internal/node internal/operation internal/repair internal/resolve
		internal/rollout internal/site internal/telemetry internal/trust internal/vitals packaging/installscript
		packaging/manifests tpm`,
	"internal/controllerlink": `api/v1alpha3 internal/clusterconfig internal/durable internal/egress internal/enroll internal/fetch
		internal/hostpath internal/hosttpm internal/textfile internal/version tpm`,
	"internal/cri":      ``,
	"internal/devices":  `api/v1alpha3 internal/inventory internal/node internal/systemd`,
	"internal/diagnose": `api/v1alpha3 internal/operation internal/vitals`,
	"internal/dispatch": `api/v1alpha3 internal/fleet`,
	"internal/durable":  ``,
	"internal/egress":   ``,
	"internal/ekcert":   `internal/textfile`,
	"internal/enroll":   `tpm`,
	"internal/erase":    ``,
	"internal/fetch":    ``,
	"internal/firewall": ``,
	"internal/fleet": `api/v1alpha3 internal/assign internal/brief internal/clusterconfig internal/enroll internal/node
		internal/operation internal/rollout`,
	"internal/golden": `internal/durable`,
	"internal/health": ``,
	"internal/hollow": `api/v1alpha3 internal/agent internal/cli/versioncmd internal/config internal/controllerlink internal/durable
		internal/enroll internal/hostpath internal/image internal/node internal/platform internal/podnet
		internal/status internal/support internal/systemd internal/textfile internal/version nspawn`,
	"internal/hostpath":       ``,
	"internal/hosttpm":        `internal/enroll internal/textfile tpm`,
	"internal/image":          `internal/durable internal/egress internal/fetch internal/image/layer internal/image/oci`,
	"internal/image/layer":    ``,
	"internal/image/oci":      `internal/egress internal/fetch`,
	"internal/image/transfer": `internal/egress internal/image/oci`,
	"internal/imaging":        `internal/enroll`,
	"internal/installer":      `internal/enroll internal/imaging internal/version tpm`,
	"internal/inventory":      `api/v1alpha3 internal/brief internal/node`,
	"internal/isolated":       ``,
	"internal/jointoken":      `api/v1alpha3 internal/clusterconfig internal/enroll internal/node`,
	"internal/kmod":           `internal/durable internal/hostpath internal/lockfile internal/node internal/sysctl internal/systemd`,
	"internal/ledger":         `internal/durable internal/erase internal/hostpath internal/network internal/sysctl`,
	"internal/lockfile":       ``,
	"internal/metal": `api/v1alpha3 internal/bootimage internal/brief internal/clusterconfig internal/config internal/egress
		internal/enroll internal/fleet internal/health internal/image/oci internal/imaging internal/jointoken
		internal/metal/order internal/netboot internal/operation internal/redfish internal/seed internal/userdata
		internal/vitals`,
	"internal/metal/order": `api/v1alpha3 internal/clusterconfig internal/image/oci internal/imaging`,
	"internal/netboot":     `internal/durable internal/imaging internal/textfile`,
	"internal/network":     `internal/cidr`,
	"internal/node":        `internal/egress internal/programs`,
	"internal/operation":   `api/v1alpha3 internal/enroll`,
	"internal/parts":       `internal/durable internal/programs internal/programs/download`,
	"internal/platform": `api/v1alpha3 internal/enroll internal/image internal/node internal/podnet internal/programs internal/status
		internal/support internal/systemd nspawn`,
	"internal/podnet": `api/v1alpha3 internal/brief internal/cidr internal/durable internal/hostpath internal/ledger internal/lockfile
		internal/network internal/sysctl`,
	"internal/programs":          ``,
	"internal/programs/download": `internal/fetch internal/image internal/programs internal/textfile`,
	"internal/recorded":          ``,
	"internal/redfish":           `internal/brief internal/textfile`,
	"internal/repair":            `api/v1alpha3 internal/assign internal/operation internal/rollout internal/vitals`,
	"internal/residue":           `internal/durable internal/erase internal/lockfile internal/network`,
	"internal/resolve": `api/v1alpha3 internal/clusterconfig internal/egress internal/enroll internal/hostpath internal/node
		internal/programs internal/textfile`,
	"internal/rollout": `api/v1alpha3 internal/assign internal/operation internal/resolve internal/vitals`,
	"internal/seed":    `api/v1alpha3 internal/enroll internal/hostpath internal/imaging internal/textfile internal/userdata`,
	"internal/selinux": ``,
	"internal/site":    `api/v1alpha3 internal/cidr`,
	"internal/sshinstall": `api/v1alpha3 internal/brief internal/config internal/enroll internal/jointoken internal/sshinstall/remote
		internal/userdata tpm`,
	"internal/sshinstall/remote": `internal/textfile`,
	"internal/status":            `internal/durable internal/hostpath`,
	"internal/support":           ``,
	"internal/swtpm":             ``,
	"internal/sysctl":            ``,
	"internal/systemd":           ``,
	"internal/telemetry":         `internal/version`,
	"internal/textfile":          ``,
	"internal/trust":             `api/v1alpha3`,
	"internal/userdata":          `api/v1alpha3 internal/config internal/enroll internal/hostpath packaging/installscript`,
	"internal/version":           ``,
	"internal/vitals":            `api/v1alpha3`,
	"nspawn":                     `internal/durable internal/image internal/selinux internal/sysctl internal/systemd`,
	"packaging/controllerimage":  `internal/parts`,
	"packaging/crds":             ``,
	"packaging/dist":             `internal/cli/host internal/cli/plugin internal/version`,
	"packaging/hostimage":        `api/v1alpha3 internal/parts`,
	"packaging/hostimage/wrap":   `api/v1alpha3 packaging/hostimage`,
	"packaging/images": `internal/parts packaging/controllerimage packaging/hostimage packaging/manifests packaging/netbootimage
		packaging/nodeimage`,
	"packaging/installscript": ``,
	"packaging/manifests":     `api/v1alpha3 internal/clusterconfig internal/version packaging/crds`,
	"packaging/netbootimage":  `internal/parts`,
	"packaging/nodeimage":     `internal/clusterconfig internal/parts`,
	"packaging/units":         `internal/hostpath`,
	"tpm":                     ``,
}

// forbidden gives the libraries that a package must not reach, however indirectly.
var forbidden = map[string][]string{
	"api/v1alpha3":        {"k8s.io/client-go/", "sigs.k8s.io/controller-runtime"},
	"tpm":                 {"k8s.io/", "net/http"},
	"nspawn":              {"k8s.io/"},
	"internal/image":      {"k8s.io/"},
	"internal/node":       {"k8s.io/client-go/", "k8s.io/api/", "os/exec"},
	"internal/redfish":    {"k8s.io/client-go/", "k8s.io/api/"},
	"internal/netboot":    {"k8s.io/client-go/", "k8s.io/api/"},
	"cmd/berth-installer": {"k8s.io/client-go/", "k8s.io/api/"},
	// Each of these would add megabytes to the agent on every host.
	"cmd/berth": {
		"k8s.io/client-go/kubernetes", "k8s.io/client-go/testing", "sigs.k8s.io/controller-runtime", "testing", module + "internal/hollow",
		"github.com/prometheus/", "go.opentelemetry.io/otel/sdk",
	},
}

type goPackage struct {
	name          string
	imports, deps []string
}

func packages(t *testing.T) []goPackage {
	t.Helper()
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}}|{{join .Imports " "}}|{{join .Deps " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	var all []goPackage
	for line := range strings.Lines(string(out)) {
		parts := strings.Split(line, "|")
		all = append(all, goPackage{strings.TrimPrefix(parts[0], module), strings.Fields(parts[1]), strings.Fields(parts[2])})
	}
	return all
}

func TestImportsWithinBerth(t *testing.T) {
	for _, p := range packages(t) {
		if strings.HasPrefix(p.name, "cmd/") || strings.HasPrefix(p.name, "test/") {
			continue
		}
		rule, known := allowed[p.name]
		if concern := strings.HasPrefix(p.name, "internal/controller/"); concern {
			rule, known = allowed["internal/controller/"]
		}
		if !known {
			t.Errorf("%s has no rule", p.name)
		}
		for _, imported := range p.imports {
			name, ours := strings.CutPrefix(imported, module)
			if ours && !slices.ContainsFunc(strings.Fields(rule), func(ok string) bool {
				return name == ok || (strings.HasSuffix(ok, "/") && strings.HasPrefix(name, ok))
			}) {
				t.Errorf("%s may not import %s", p.name, name)
			}
		}
	}
}

func TestLibrariesKeptOut(t *testing.T) {
	for _, p := range packages(t) {
		for _, prefix := range forbidden[p.name] {
			if i := slices.IndexFunc(p.deps, func(dep string) bool { return strings.HasPrefix(dep, prefix) }); i >= 0 {
				t.Errorf("%s depends on %s", p.name, p.deps[i])
			}
		}
	}
}

// Compiling the plugin for Windows would take minutes. A package that needs Linux is the usual way to break that build.
func TestThePluginNeedsNoUnix(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"cmd/kubectl-berth")
	list.Env = append(list.Environ(), "GOOS=windows")
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		if names := strings.Fields(line); slices.Contains(names[1:], "golang.org/x/sys/unix") {
			t.Errorf("on Windows, %s imports golang.org/x/sys/unix", names[0])
		}
	}
}
