package resolve

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/textfile"
)

const (
	criPlugin = "io.containerd.grpc.v1.cri"
	runcShim  = "io.containerd.runc.v2"
	// inCRI starts a key of that plugin. Here a space parts the names in a key, since those have dots.
	inCRI    = "plugins " + criPlugin + " "
	runcType = inCRI + "containerd runtimes runc runtime_type"
)

// ownContainerdKeys are refused with all below them.
var ownContainerdKeys = []struct {
	why  string
	keys []string
}{
	{"the agent and the kubelet rely on it", []string{
		"root", "state", "disabled_plugins", "grpc address", "ttrpc address",
		inCRI + "cni bin_dir", inCRI + "cni bin_dirs", inCRI + "cni conf_dir", runcType,
		inCRI + "disable_apparmor", inCRI + "restrict_oom_score_adj", inCRI + "image_pull_with_sync_fs",
		inCRI + "systemd_cgroup", inCRI + "containerd default_runtime",
	}},
	{"give each file as a drop-in", []string{"imports"}},
	{"use agent.registries, and the pull secret for logins", []string{inCRI + "registry"}},
	{"use the cluster's or the host's sandboxImage", []string{inCRI + "sandbox_image"}},
	{`drop-ins are in version 2, where this is below plugins."` + criPlugin + `"`, []string{
		"plugins cri", "plugins io.containerd.cri.v1.runtime", "plugins io.containerd.cri.v1.images",
	}},
}

// containerdOverlay merges the drop-ins, so that neither their names nor their layout make a change.
func containerdOverlay(given *v1alpha3.ContainerdSpec, faults *Faults) node.ContainerdOverlay {
	if given == nil {
		return ""
	}
	const field = inAgent + "containerd.dropIns"
	all, earlier := node.Table{}, len(*faults)
	for i, dropIn := range given.DropIns {
		table, mistakes := parseDropIn(dropIn.Content)
		for _, err := range mistakes {
			faults.check(fmt.Sprintf("%s[%d].content", field, i), err)
		}
		node.MergeTables(all, table)
	}
	if len(*faults) > earlier {
		return "" // What follows relies on tables where Berth has its own.
	}
	faults.check(field, completeRuntimes(all))
	text, err := toml.Marshal(all)
	faults.check(field, err)
	return node.ContainerdOverlay(text)
}

func parseDropIn(content string) (node.Table, []error) {
	var table node.Table
	text, err := textfile.Clean([]byte(content))
	if err == nil {
		err = toml.Unmarshal(text, &table)
	}
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		err = fmt.Errorf("line %d: %w", line, err)
	}
	if err != nil {
		return nil, []error{err}
	}
	if version, set := table["version"]; set && version != int64(2) {
		return nil, []error{errors.New("version must be 2, or left out; containerd 1.7 and 2 both read that")}
	}
	delete(table, "version")
	return table, checkTable(table, nil)
}

func checkTable(table node.Table, parent []string) (mistakes []error) {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		key := append(slices.Clone(parent), name)
		if slices.Equal(key, strings.Fields(runcType)) && table[name] == runcShim {
			continue // Guides to other runtimes repeat this beside their own.
		}
		below, isTable := table[name].(node.Table)
		if err := checkContainerdKey(key, isTable); err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s %w", dotted(key), err))
		} else {
			mistakes = append(mistakes, checkTable(below, key)...)
		}
	}
	return mistakes
}

// checkContainerdKey ignores letter case, as containerd does.
func checkContainerdKey(key []string, isTable bool) error {
	if len(key) == 1 && strings.EqualFold(key[0], "version") {
		return errors.New("must be written in lower case")
	}
	if len(key) == 2 && key[0] == "plugins" && key[1] != "cri" && strings.Count(key[1], ".") < 3 {
		return fmt.Errorf("is not a plugin's full name in quotes, such as %q", criPlugin)
	}
	for _, group := range ownContainerdKeys {
		for _, text := range group.keys {
			switch own := strings.Fields(text); {
			case len(key) > len(own) || !slices.EqualFunc(key, own[:len(key)], strings.EqualFold):
			case len(key) == len(own):
				return fmt.Errorf("is Berth's own setting; %s", group.why)
			case !slices.Equal(key, own[:len(key)]):
				return errors.New("must be written in lower case")
			case !isTable:
				return errors.New("must be a table")
			}
		}
	}
	return nil
}

func dotted(key []string) string {
	names := slices.Clone(key)
	for i, name := range names {
		if strings.ContainsAny(name, ". \n") {
			names[i] = fmt.Sprintf("%q", name)
		}
	}
	return strings.Join(names, ".")
}

func tableAt(table node.Table, key ...string) node.Table {
	for _, name := range key {
		table, _ = table[name].(node.Table)
	}
	return table
}

// completeRuntimes gives each runtime that is built on runc the kubelet's cgroup driver.
func completeRuntimes(all node.Table) error {
	const driver = "SystemdCgroup"
	section := tableAt(all, "plugins", criPlugin, "containerd")
	runtimes := tableAt(section, "runtimes")
	if name, set := section["default_runtime_name"].(string); set && name != "runc" && runtimes[name] == nil {
		return fmt.Errorf("default_runtime_name is %q, but no drop-in has a table for that runtime", name)
	}
	for _, name := range slices.Sorted(maps.Keys(runtimes)) {
		runtime := tableAt(runtimes, name)
		if name != "runc" && runtime["runtime_type"] != runcShim {
			continue
		}
		for key, value := range runtime {
			if _, isTable := value.(node.Table); strings.EqualFold(key, "options") && (key != "options" || !isTable) {
				return fmt.Errorf("%s of the runtime %q must be a table, written in lower case", key, name)
			}
		}
		for key, value := range tableAt(runtime, "options") {
			if strings.EqualFold(key, driver) && (key != driver || value != true) {
				return fmt.Errorf("%s of the runtime %q is Berth's own setting; the kubelet needs %s = true", key, name, driver)
			}
		}
		node.MergeTables(runtime, node.Table{"options": node.Table{driver: true}})
	}
	return nil
}
