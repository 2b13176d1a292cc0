package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	metalorder "github.com/berth-project/berth/internal/metal/order"
)

var protocolNames = map[string]string{
	v1alpha3.PXEBootProtocolPXE: "PXE", v1alpha3.PXEBootProtocolHTTP: "UEFI HTTP boot", v1alpha3.PXEBootProtocolVirtualMedia: "virtual media",
}

// metalConsequences is consequences for the kinds that go through a BMC, none of which drains.
func (o *order) metalConsequences(c *cluster, machines []v1alpha3.Machine) ([]string, error) {
	lines, kind := o.scope(machines, len(machines)), o.op.Spec.OperationKind
	if kind == v1alpha3.OperationHostReplace {
		erased, err := o.erasures(c, machines)
		if err != nil {
			return nil, err
		}
		lines = append(lines, erased...)
	} else if patience := o.parameters.Metal.Shutdown; patience > 0 {
		lines = append(lines, fmt.Sprintf("The OS has %s to shut down. Then the power is cut, and data that is not yet on disk is lost.", patience))
	} else {
		lines = append(lines, "Pods get no warning, and data that is not yet on disk is lost.")
	}
	return append(lines, o.undrained(c, machines)...), nil
}

// erasures says what a HostReplace overwrites, and with what.
func (o *order) erasures(c *cluster, machines []v1alpha3.Machine) (lines []string, err error) {
	if err := o.refuseSecondErasure(c, machines); err != nil {
		return nil, err
	}
	settings, err := c.replacements(o.cmd.Context(), machines)
	if err != nil {
		return nil, err
	}
	alike := func(disk func(target string) string) []keyed[v1alpha3.Machine] {
		return groupBy(machines, func(m v1alpha3.Machine) string {
			s, target := settings[m.Name], "the only eligible disk"
			if s.TargetDisk != "" {
				target = disk(s.TargetDisk)
			}
			return brief.OneLine(fmt.Sprintf("%s gets %s, by %s", target, s.Image, protocolNames[s.TargetBootProtocol()]))
		})
	}
	groups := alike(func(target string) string { return target })
	if len(groups) > machinesShown {
		// A line for each host's own disk would push the one host with another image off the screen.
		groups = alike(func(string) string { return "the disk in targetDisk" })
	}
	for _, g := range groups {
		lines = append(lines, nameMachines(g.items)+": "+g.key)
	}
	lines = append(oneScreen(lines), "All data on that disk is lost, that of workloads too. Other disks are left alone.")
	if o.op.Spec.MachineSelector != nil {
		lines = append(lines, "Each Machine is read when its turn comes. An edit, or a moved tag, until then changes what it gets.")
	}
	if manual := only(machines, func(m *v1alpha3.Machine) bool { return bmcOf(m) == nil }); len(manual) > 0 {
		lines = append(lines, fmt.Sprintf("There is no BMC for %s: when the operation waits for the host, power it on or restart it yourself, and have it boot from the network.",
			nameMachines(manual)))
	}
	return lines, nil
}

func only(machines []v1alpha3.Machine, keep func(*v1alpha3.Machine) bool) []v1alpha3.Machine {
	return slices.DeleteFunc(slices.Clone(machines), func(m v1alpha3.Machine) bool { return !keep(&m) })
}

func desiredVersion(m *v1alpha3.Machine) string {
	return cmp.Or(m.Status.DesiredConfiguration, &v1alpha3.MachineConfigurationRefStatus{}).VersionName
}

// replacements works out each Machine's settings, by its name, as the metal controller will.
func (c *cluster) replacements(ctx context.Context, machines []v1alpha3.Machine) (map[string]*v1alpha3.PXESpec, error) {
	config, err := c.storedConfig(ctx)
	if apierrors.IsForbidden(err) {
		// Whoever may order operations need not be allowed to read the settings, and this image is not shown.
		config.Metal.NetbootImage = "unknown"
	} else if err != nil {
		return nil, err
	}
	shared := map[string]*v1alpha3.MachineConfigurationHostSpec{}
	for _, g := range groupBy(machines, func(m v1alpha3.Machine) string { return desiredVersion(&m) }) {
		if g.key == "" {
			continue
		}
		live, err := c.dynamic.Resource(versionsResource).Get(ctx, g.key, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("nothing was done, since the OS image of %s is not known: %w", nameMachines(g.items), err)
		}
		version, err := decode[v1alpha3.MachineConfigurationVersion](live)
		if err != nil {
			return nil, err
		}
		shared[g.key] = version.Spec.Template.Host
	}
	settings := map[string]*v1alpha3.PXESpec{}
	return settings, checkEach(machines, func(m *v1alpha3.Machine) error {
		r, err := metalorder.Replace(m, shared[desiredVersion(m)], config.Metal)
		if err != nil {
			return fmt.Errorf("%s of Machine %s: %w", netbootField(m), m.Name, err)
		}
		settings[m.Name] = r.Netboot
		return nil
	})
}
