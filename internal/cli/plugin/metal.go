package plugin

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/operation"
)

const bmcTimeoutUsage = "how long one step may find the BMC busy or out of reach, or wait for the power to follow"

// newMetalOrder is newOrder for the kinds that go through a BMC.
func newMetalOrder(kube *genericclioptions.ConfigFlags, kind v1alpha3.OperationKind, cmd *cobra.Command) *order {
	o := newOrder(kube, kind, cmd)
	f := cmd.Flags()
	f.Duration(parameterFlags[operation.ParamBMCTimeout], operation.DefaultBMCTimeout, bmcTimeoutUsage)
	if operation.Disrupts(kind) {
		f.Duration(parameterFlags[operation.ParamShutdownTimeout], operation.DefaultShutdownTimeout,
			"how long the OS has to shut down before the power is cut; 0 cuts it at once")
	}
	return o
}

func powerOnCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	return newMetalOrder(kube, v1alpha3.OperationHostPowerOn, &cobra.Command{
		Use:     "power-on",
		Short:   "Power a host on through its BMC",
		Long:    "Power the host on, and wait until its BMC says that it is on. A host that is on already is left alone.",
		Example: "  kubectl berth power-on rack-7\n  kubectl berth power-on -l rack=7 --max-unavailable 4",
	}).cmd
}

func powerOffCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	return newMetalOrder(kube, v1alpha3.OperationHostPowerOff, &cobra.Command{
		Use:   "power-off",
		Short: "Power a host off through its BMC",
		Long: `Ask the host's OS to shut down, cut the power if it does not, and wait until the BMC says that the host is off.
The node is not drained.`,
		Example: "  kubectl berth power-off rack-7\n  kubectl berth power-off -l rack=7 --shutdown-timeout 10m --yes",
	}).cmd
}

func replaceCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	o := newMetalOrder(kube, v1alpha3.OperationHostReplace, &cobra.Command{
		Use:   "replace",
		Short: "Erase a bare-metal host's disk, and install its OS and its node",
		Long: `Boot the host into the installer, write the Machine's OS image over one disk, and wait until the node is Ready. The host
may be blank and powered off. A node that runs is not drained. If the Machine has no BMC, you power the host on yourself.

The Machine's spec.host.netboot says which disk, which image and how to boot; ` + "`kubectl berth bmc probe -o yaml`" + ` prints one.`,
		Example: "  kubectl berth replace rack-7\n  kubectl berth replace -l batch=new --max-unavailable 20 --continue-on-failure --yes",
	})
	f := o.cmd.Flags()
	f.Duration(parameterFlags[operation.ParamBootTimeout], operation.DefaultBootTimeout, "how long the host has to get from one power-on into the installer")
	f.Duration(parameterFlags[operation.ParamStallTimeout], operation.DefaultStallTimeout, "how long the installer may make no progress")
	f.Duration(parameterFlags[operation.ParamJoinTimeout], operation.DefaultJoinTimeout, "how long the new OS has to boot and bring up a Ready node")
	return o.cmd
}

// checkAble refuses an order that plainly cannot work on some of its Machines, before it has begun on the others.
func (o *order) checkAble(machines []v1alpha3.Machine) error {
	return checkEach(machines, func(m *v1alpha3.Machine) error {
		if kind := o.op.Spec.OperationKind; operation.OutOfBand(kind) {
			_, err := operation.CheckMetal(kind, m)
			return err
		}
		// With a selector, Machines without a host are skipped.
		if m.Spec.Netboot() != nil && !mayHaveHost(m) && o.op.Spec.MachineRef != "" {
			return fmt.Errorf("the host of Machine %s has no agent that could do this; to install it, run: %s", m.Name, o.kubectl("berth", "replace", m.Name))
		}
		return nil
	})
}

// checkEach gathers what is wrong with the Machines, so that one run shows it all.
func checkEach(machines []v1alpha3.Machine, check func(*v1alpha3.Machine) error) error {
	var faults []string
	for _, m := range machines {
		if err := check(&m); err != nil {
			faults = append(faults, brief.OneLine(strings.ReplaceAll(err.Error(), "\n", "; ")))
		}
	}
	if len(faults) == 0 {
		return nil
	}
	return errors.New("nothing was done:\n" + strings.Join(oneScreen(faults), "\n"))
}

// oneScreen indents lines about Machines, and leaves out those that would not fit.
func oneScreen(lines []string) (list []string) {
	for _, line := range lines[:min(len(lines), machinesShown)] {
		list = append(list, "  "+line)
	}
	if more := len(lines) - machinesShown; more > 0 {
		list = append(list, fmt.Sprintf("  and %d more", more))
	}
	return list
}

// netbootField spells the field as the Machine does.
func netbootField(m *v1alpha3.Machine) string {
	if m.Spec.PXE != nil {
		return "spec.pxe"
	}
	return "spec.host.netboot"
}
