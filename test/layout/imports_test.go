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
	"agent": `agent/internal/download api/v1alpha3 bootstrap controllerlink internal/config internal/cri
		internal/durable internal/egress internal/enroll internal/hostpath internal/image
		internal/ledger internal/lockfile internal/network internal/node internal/operation
		internal/resolve internal/status internal/systemd internal/version nspawn`,
	"agent/internal/download": `internal/durable`,
	"api/v1alpha3":            ``,
	"bootstrap": `controllerlink internal/config internal/durable internal/erase internal/hostpath
		internal/image internal/ledger internal/lockfile internal/network internal/node
		internal/residue internal/sysctl internal/systemd packaging/units tpm`,
	"controllerlink": `api/v1alpha3 internal/clusterconfig internal/durable internal/egress internal/enroll
		internal/hostpath internal/textfile internal/version tpm`,
	"internal/ca":              `internal/enroll`,
	"internal/cli/egressflags": `internal/egress`,
	"internal/cli/host": `agent bootstrap controllerlink internal/cli/egressflags internal/cli/output
		internal/cli/versioncmd internal/config internal/egress internal/enroll internal/hostpath
		internal/image internal/lockfile internal/status internal/systemd nspawn`,
	"internal/cli/output": ``,
	"internal/cli/plugin": `api/v1alpha3 internal/cli/output internal/cli/versioncmd internal/clusterconfig
		internal/enroll internal/jointoken internal/node internal/operation internal/resolve
		internal/textfile packaging/manifests`,
	"internal/cli/versioncmd": `internal/cli/output internal/version`,
	"internal/clusterconfig":  `internal/egress internal/node`,
	"internal/config": `api/v1alpha3 internal/durable internal/enroll internal/hostpath internal/resolve
		internal/textfile tpm`,
	"internal/controller": `api/v1alpha3 internal/clusterconfig internal/controller/ internal/fleet`,
	// One rule for all of the controller's concerns, none of which may import another.
	"internal/controller/": `api/v1alpha3 internal/ca internal/clusterconfig internal/enroll internal/fleet
		internal/jointoken internal/node internal/operation packaging/manifests tpm`,
	"internal/cri":              ``,
	"internal/durable":          ``,
	"internal/egress":           ``,
	"internal/enroll":           `tpm`,
	"internal/erase":            ``,
	"internal/fleet":            `api/v1alpha3 internal/clusterconfig internal/node internal/operation`,
	"internal/golden":           ``,
	"internal/hostpath":         ``,
	"internal/image":            `internal/durable internal/image/layer`,
	"internal/image/layer":      ``,
	"internal/isolated":         ``,
	"internal/jointoken":        `api/v1alpha3 internal/clusterconfig internal/enroll internal/node`,
	"internal/ledger":           `internal/durable internal/erase internal/hostpath internal/network internal/sysctl`,
	"internal/lockfile":         ``,
	"internal/network":          ``,
	"internal/node":             `internal/egress`,
	"internal/operation":        `api/v1alpha3 internal/enroll`,
	"internal/parts":            `internal/durable`,
	"internal/residue":          `internal/durable internal/erase internal/lockfile`,
	"internal/resolve":          `api/v1alpha3 internal/clusterconfig internal/egress internal/enroll internal/node`,
	"internal/status":           `internal/durable internal/hostpath`,
	"internal/swtpm":            ``,
	"internal/sysctl":           ``,
	"internal/systemd":          ``,
	"internal/textfile":         ``,
	"internal/version":          ``,
	"nspawn":                    `internal/durable internal/image internal/sysctl internal/systemd`,
	"packaging/crds":            ``,
	"packaging/manifests":       `internal/clusterconfig packaging/crds`,
	"packaging/nodeimage":       `internal/parts`,
	"packaging/nodeimage/build": `internal/parts packaging/nodeimage`,
	"packaging/units":           `internal/hostpath`,
	"tpm":                       ``,
}

// forbidden gives the libraries that a package must not reach, however indirectly.
var forbidden = map[string][]string{
	"api/v1alpha3":   {"k8s.io/client-go/", "sigs.k8s.io/controller-runtime"},
	"tpm":            {"k8s.io/", "net/http"},
	"nspawn":         {"k8s.io/"},
	"internal/image": {"k8s.io/"},
	"internal/node":  {"k8s.io/client-go/", "k8s.io/api/", "os/exec"},
	// Each of these would add megabytes to the agent on every host.
	"cmd/berth": {"k8s.io/client-go/kubernetes", "k8s.io/client-go/testing", "sigs.k8s.io/controller-runtime", "testing"},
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
