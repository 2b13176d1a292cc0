package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/image/oci"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/resolve"
)

// What a kernel would find of a module.
const (
	moduleFound     = "Found"
	moduleUnmapped  = "Unmapped"
	moduleNoImage   = "NoImage"
	moduleUnchecked = "Unchecked"
)

// modulePlan is one module of one version, for one kernel.
type modulePlan struct {
	Kernel  string `json:"kernel"`
	Version string `json:"version"`
	Module  string `json:"module"`
	Image   string `json:"image,omitempty"`
	State   string `json:"state"`
	Message string `json:"message,omitempty"`
	// Machines run that version, or would be given it.
	Machines []string `json:"machines"`
}

// versionUse is a version, and the Machines to which it matters.
type versionUse struct {
	template v1alpha3.MachineConfigurationTemplate
	machines []string
	arches   []string
}

// versionUses has what each configuration offers, and each version that a Machine runs or is pinned to: a host that
// boots a new kernel needs the modules of the version that it has then.
func (f *forecast) versionUses(machines []v1alpha3.Machine) map[string]*versionUse {
	uses := map[string]*versionUse{}
	add := func(configuration string, v versionSpec, m *v1alpha3.Machine) {
		name := v1alpha3.MachineConfigurationVersionName(configuration, v.Version)
		use := cmp.Or(uses[name], &versionUse{template: v.Template, machines: []string{}})
		if uses[name] = use; m == nil || slices.Contains(use.machines, m.Name) {
			return
		}
		use.machines = append(use.machines, m.Name)
		if i := m.Status.Inventory; i != nil && i.CPU.Architecture != "" && !slices.Contains(use.arches, string(i.CPU.Architecture)) {
			use.arches = append(use.arches, string(i.CPU.Architecture))
		}
	}
	for name, future := range f.futures {
		add(name, future.offered(), nil)
	}
	for i := range machines {
		m := &machines[i]
		if runs := m.Status.Configuration; runs != nil && f.futures[runs.Name].MachineConfiguration != nil {
			add(runs.Name, f.futures[runs.Name].numbered(runs.Version), m)
		}
		if follows := f.after.For(m); follows != nil {
			next := f.futures[follows.Name]
			if number, pinned := assign.Pin(m); pinned {
				add(follows.Name, next.numbered(number), m)
			} else {
				add(follows.Name, next.offered(), m)
			}
		}
	}
	return uses
}

// planKernels asks the registries for each module's image.
func (c *cluster) planKernels(cmd *cobra.Command, f *forecast, machines []v1alpha3.Machine, kernels []string, flags registryFlags) []modulePlan {
	plans, uses := []modulePlan{}, f.versionUses(machines)
	for _, name := range slices.Sorted(maps.Keys(uses)) {
		use := uses[name]
		modules, _ := resolve.KernelModules(use.template) // Only valid templates become versions.
		registries := flags
		if agent := use.template.Agent; agent != nil && agent.Registries != nil {
			own, _ := oci.ParsePlainHosts(agent.Registries.PlainHTTP)
			registries.plain, registries.ca = slices.Concat(flags.plain, own), flags.ca+"\n"+agent.Registries.ExtraCA
		}
		for _, m := range modules {
			client := registries.client(cmd, &imageSet{cluster: f.settings})
			client.Logins = authn.NewMultiKeychain(c.secretLogins(cmd.Context(), m.PullSecret, f.settings.PullSecret), client.Logins)
			for _, kernel := range kernels {
				b := m.For(kernel)
				p := modulePlan{Kernel: kernel, Version: name, Module: m.Name, Image: b.Image, Machines: use.machines}
				p.State, p.Message = findModule(cmd.Context(), client, b, use.arches)
				plans = append(plans, p)
			}
		}
	}
	return plans
}

// secretLogins has those of the Secrets that the user may read.
func (c *cluster) secretLogins(ctx context.Context, names ...string) (logins oci.Logins) {
	secrets := c.dynamic.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(clusterconfig.Namespace)
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "" }) {
		var secret corev1.Secret
		if raw, err := secrets.Get(ctx, name, metav1.GetOptions{}); err == nil && runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, &secret) == nil {
			found, _ := enroll.PullCredentials(secret.Data[corev1.DockerConfigJsonKey])
			for _, login := range found {
				logins = append(logins, oci.Login(login))
			}
		}
	}
	return logins
}

func findModule(ctx context.Context, client oci.Client, b node.ModuleBuild, arches []string) (state, message string) {
	if b.Image == "" {
		return moduleUnmapped, b.Unmapped().Error()
	}
	ref, err := oci.ParseReference(b.Image)
	if err != nil {
		return moduleNoImage, err.Error()
	}
	_, err = client.Origin(ref).Root(ctx)
	for _, arch := range arches {
		if err == nil {
			_, _, err = client.Origin(ref).Resolve(ctx, arch)
		}
	}
	switch {
	case err == nil:
		return moduleFound, ""
	case errors.Is(err, oci.ErrNotFound) || errors.Is(err, oci.ErrPlatform):
		return moduleNoImage, err.Error()
	default:
		return moduleUnchecked, err.Error()
	}
}

func printModules(w io.Writer, plans []modulePlan) {
	if len(plans) == 0 {
		fmt.Fprintln(w, "No configuration has kernel modules.")
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KERNEL\tVERSION\tMODULE\tMACHINES\tSTATE\tIMAGE")
	for _, p := range plans {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\n", p.Kernel, p.Version, p.Module, len(p.Machines), p.State, cmp.Or(brief.OneLine(p.Image), "-"))
	}
	table.Flush()
	for _, p := range plans {
		if p.Message != "" {
			fmt.Fprintf(w, "\n%s in %s: %s\n", p.Module, p.Version, brief.OneLine(p.Message))
		}
	}
}

func modulesErr(plans []modulePlan) error {
	var lacking []string
	for _, p := range plans {
		if p.State != moduleFound && !slices.Contains(lacking, p.Module) {
			lacking = append(lacking, p.Module)
		}
	}
	if len(lacking) > 0 {
		return fmt.Errorf("no image was found for %s; do not boot that kernel yet", some(lacking))
	}
	return nil
}
