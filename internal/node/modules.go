package node

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// KernelModule is a module from an image, with every default filled in.
type KernelModule struct {
	Name     string          `json:"name"`
	Mappings []KernelMapping `json:"mappings"`
	// Load is in the order of loading. Its last entry gets the Parameters.
	Load       []string `json:"load"`
	Parameters []string `json:"parameters,omitempty"`
	// Dir and Firmware are folders of the image.
	Dir        string `json:"dir"`
	Firmware   string `json:"firmware,omitempty"`
	PullSecret string `json:"pullSecret,omitempty"`
}

// KernelMapping has either Literal or Regexp.
type KernelMapping struct {
	Literal string `json:"literal,omitempty"`
	Regexp  string `json:"regexp,omitempty"`
	// Image may hold variables.
	Image string `json:"image"`
	// Remove lists the host's own modules that are in the way.
	Remove []string `json:"remove,omitempty"`
}

// ModuleBuild is a KernelModule for one kernel. Its Image is empty if no mapping matches.
type ModuleBuild struct {
	Name, Kernel, Image      string
	Load, Parameters, Remove []string
	Dir, Firmware            string
}

// For returns the module as a kernel needs it.
func (m KernelModule) For(kernel string) ModuleBuild {
	b := ModuleBuild{Name: m.Name, Kernel: kernel, Load: m.Load, Parameters: m.Parameters, Dir: m.Dir, Firmware: m.Firmware}
	i := slices.IndexFunc(m.Mappings, func(mapping KernelMapping) bool {
		matches, _ := regexp.MatchString(mapping.Regexp, kernel) // A spec holds only those that compile.
		return when(mapping.Regexp == "", mapping.Literal == kernel, matches)
	})
	if i >= 0 {
		b.Image, _ = ModuleImage(m.Mappings[i].Image, m.Name, kernel)
		b.Remove = m.Mappings[i].Remove
	}
	return b
}

// Unmapped is the error of a build without an image.
func (b ModuleBuild) Unmapped() error {
	return fmt.Errorf("none of its kernelMappings matches the kernel %s", b.Kernel)
}

var (
	notInTags   = regexp.MustCompile(`[^A-Za-z0-9._-]`)
	threeFields = regexp.MustCompile(`^[0-9]+(\.[0-9]+){0,2}`)
)

// ModuleImage fills in the variables of a reference.
func ModuleImage(pattern, module, kernel string) (ref string, err error) {
	ref = os.Expand(pattern, func(variable string) string {
		switch variable {
		case "KERNEL_FULL_VERSION":
			return notInTags.ReplaceAllString(kernel, "_")
		case "KERNEL_XYZ":
			return threeFields.FindString(kernel)
		case "MOD_NAME":
			return module
		}
		err = fmt.Errorf("${%s} is not one of ${KERNEL_FULL_VERSION}, ${KERNEL_XYZ} and ${MOD_NAME}", variable)
		return ""
	})
	return ref, err
}

// ModuleName is the kernel's spelling of a module's name.
func ModuleName(name string) string { return strings.ReplaceAll(name, "-", "_") }

// modulesCost spares a node the drain if nothing changes for its own kernel.
func (s Spec) modulesCost(next Spec) Disruption {
	builds := func(modules []KernelModule) (all string) {
		for _, m := range modules {
			all += fmt.Sprintf("%q", m.For(next.Kernel))
		}
		return all
	}
	return when(next.Kernel != "" && builds(s.KernelModules) == builds(next.KernelModules), live, repave)
}

func modulesValue(modules []KernelModule) value {
	var names []string
	content := map[string]string{}
	for _, m := range modules {
		names, content[m.Name] = append(names, m.Name), fmt.Sprintf("%q", m)
	}
	return summary(names, content)
}
