package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
)

var (
	moduleName      = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,54}$`)
	moduleParameter = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}(=[^"\x00-\x1f\x7f]{0,1000})?$`)
	kernelVersion   = regexp.MustCompile(`^[0-9][!-.0-~]{0,63}$`)
)

// CheckKernel refuses what `uname -r` could not have printed.
func CheckKernel(version string) error {
	if !kernelVersion.MatchString(version) {
		return fmt.Errorf("%.80q is not a kernel's version as `uname -r` prints it, such as 6.1.0-40-amd64", version)
	}
	return nil
}

// KernelModules returns those of a template.
func KernelModules(t v1alpha3.MachineConfigurationTemplate) (modules []node.KernelModule, faults Faults) {
	if t.Agent == nil {
		return nil, nil
	}
	for i, given := range t.Agent.KernelModules {
		field := fmt.Sprintf("%skernelModules[%d].", inAgent, i)
		m := kernelModule(given, field, &faults)
		for _, earlier := range modules {
			if main := m.Load[len(m.Load)-1]; slices.Contains(earlier.Load, main) {
				faults.check(field+"modprobe.moduleName", fmt.Errorf("%s is loaded by %s already", main, earlier.Name))
			}
		}
		modules = append(modules, m)
	}
	return modules, faults
}

func kernelModule(given v1alpha3.KernelModule, field string, faults *Faults) node.KernelModule {
	probe := *cmp.Or(given.Modprobe, &v1alpha3.ModprobeSpec{})
	m := node.KernelModule{Name: given.Name, Parameters: probe.Parameters, Load: loadingOrder(given.Name, probe, field+"modprobe.", faults)}
	if given.ImageRepoSecret != nil {
		m.PullSecret = given.ImageRepoSecret.Name
	}
	for i, parameter := range probe.Parameters {
		if !moduleParameter.MatchString(parameter) {
			faults.check(fmt.Sprintf("%smodprobe.parameters[%d]", field, i), fmt.Errorf("%.80q is not one KEY=VALUE; leave out quotes", parameter))
		}
	}
	var err error
	m.Dir, err = node.CleanPath(cmp.Or(probe.DirName, "/opt"))
	if faults.check(field+"modprobe.dirName", err); probe.FirmwarePath != "" {
		m.Firmware, err = node.CleanPath(probe.FirmwarePath)
		faults.check(field+"modprobe.firmwarePath", err)
	}

	if given.ContainerImage != "" {
		faults.check(field+"containerImage", checkModuleImage(given.ContainerImage, m.Name))
	}
	remove := moduleNames(given.InTreeModulesToRemove, field+"inTreeModulesToRemove", faults)
	for i, g := range given.KernelMappings {
		field := fmt.Sprintf("%skernelMappings[%d]", field, i)
		mapping := node.KernelMapping{Literal: g.Literal, Regexp: g.Regexp, Image: cmp.Or(g.ContainerImage, given.ContainerImage), Remove: remove}
		switch {
		case (g.Literal == "") == (g.Regexp == ""):
			faults.check(field, errors.New("needs either literal or regexp"))
		case g.Literal != "":
			faults.check(field+".literal", CheckKernel(g.Literal))
		default:
			_, err := regexp.Compile(g.Regexp)
			faults.check(field+".regexp", err)
		}
		if g.ContainerImage != "" {
			faults.check(field+".containerImage", checkModuleImage(g.ContainerImage, m.Name))
		} else if mapping.Image == "" {
			faults.check(field+".containerImage", errors.New("is required, here or for the whole module"))
		}
		if len(g.InTreeModulesToRemove) > 0 {
			mapping.Remove = moduleNames(g.InTreeModulesToRemove, field+".inTreeModulesToRemove", faults)
		}
		m.Mappings = append(m.Mappings, mapping)
	}
	return m
}

func loadingOrder(name string, probe v1alpha3.ModprobeSpec, field string, faults *Faults) []string {
	main := cmp.Or(probe.ModuleName, name)
	faults.check(field+"moduleName", checkModuleName(main))
	order := moduleNames(probe.ModulesLoadingOrder, field+"modulesLoadingOrder", faults)
	if main = node.ModuleName(main); len(order) == 0 {
		return []string{main}
	}
	if order[0] != main {
		faults.check(field+"modulesLoadingOrder", fmt.Errorf("must start with %s, which is loaded last", main))
	}
	slices.Reverse(order)
	return order
}

func moduleNames(given []string, field string, faults *Faults) (names []string) {
	for i, name := range given {
		err := checkModuleName(name)
		if name = node.ModuleName(name); slices.Contains(names, name) {
			err = fmt.Errorf("%s is given twice", name)
		}
		faults.check(fmt.Sprintf("%s[%d]", field, i), err)
		names = append(names, name)
	}
	return names
}

func checkModuleName(name string) error {
	if !moduleName.MatchString(name) {
		return fmt.Errorf("%.80q is not a module's name of letters, digits, _ and -; leave out .ko", name)
	}
	return nil
}

func checkModuleImage(pattern, module string) error {
	ref, err := node.ModuleImage(pattern, module, "6.1.0-1-amd64")
	if err != nil {
		return err
	}
	return checkImage(ref)
}
