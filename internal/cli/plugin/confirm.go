package plugin

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

var effects = map[v1alpha3.OperationKind]string{
	v1alpha3.OperationNodeReboot:     "This restarts the node of %s.",
	v1alpha3.OperationNodeRepave:     "This repaves the node of %s.",
	v1alpha3.OperationHostSoftReboot: "This reboots the host of %s.",
	v1alpha3.OperationHostHardReboot: "This cuts and restores the power of %s.",
	v1alpha3.OperationHostPowerOff:   "This powers off %s.",
	v1alpha3.OperationHostReplace:    "This ERASES a disk of %s for good, and installs a new OS on it.",
	v1alpha3.OperationAgentReset:     "This resets %s: the node and the agent are taken off the host, and the Node is deleted.",
}

func (o *order) destructive() bool {
	kind := o.op.Spec.OperationKind
	return kind == v1alpha3.OperationAgentReset || o.parameters.Force ||
		(operation.Disrupts(kind) && (operation.OutOfBand(kind) || o.op.Spec.MachineSelector != nil))
}

// consequences says what a destructive operation does to the Machines, their pods and their data.
func (o *order) consequences(c *cluster, machines []v1alpha3.Machine) ([]string, error) {
	if operation.OutOfBand(o.op.Spec.OperationKind) {
		return o.metalConsequences(c, machines)
	}
	return o.consequencesAmong(machines, len(machines)), nil
}

// scope says what happens to which Machines, and at what pace. A budget in percent is a share of all the matches.
func (o *order) scope(machines []v1alpha3.Machine, matches int) []string {
	spec := o.op.Spec
	lines := []string{fmt.Sprintf(effects[spec.OperationKind], nameMachines(machines))}
	if spec.MachineSelector == nil {
		return lines
	}
	failure := "stops at the first failure"
	if limit, _ := intstr.GetScaledValueFromIntOrPercent(spec.MaxUnavailable, matches, false); spec.ContinueOnFailure && limit > 1 {
		failure = fmt.Sprintf("goes on until %d have failed", limit)
	} else if spec.ContinueOnFailure {
		failure += ", since that comes to one Machine; raise --max-unavailable for it to go on"
	}
	pace := "It takes down at most %s at a time, and %s."
	if spec.OperationKind == v1alpha3.OperationHostPowerOff {
		pace = "It works on at most %s at a time, and %s. In the end all are off."
	}
	return append(lines, fmt.Sprintf(pace, o.maxUnavailable, failure))
}

// consequencesAmong is for an in-host operation on some of the matches.
func (o *order) consequencesAmong(machines []v1alpha3.Machine, matches int) []string {
	lines, p := o.scope(machines, matches), o.parameters
	switch {
	case p.Force:
		lines = append(lines, fmt.Sprintf("Pods are evicted, and lose their emptyDir data. Those left after %s are deleted, "+
			"whatever their PodDisruptionBudgets say.", p.DrainTimeout))
	case p.Drain:
		lines = append(lines, "Pods are evicted first, within their PodDisruptionBudgets, and lose their emptyDir data.")
	default:
		lines = append(lines, "Pods are stopped without a drain, whatever their PodDisruptionBudgets say.")
	}
	if p.Purge {
		return append(lines, "Workload data that the node kept on the host is DELETED for good. Mounted volumes and host folders are left alone.",
			"A host's key file is deleted too, so one without a TPM cannot join again as the same Machine.")
	}
	return append(lines, "Workload data stays on the host.")
}

// confirm says what is about to happen to the Machines, and returns nil if that is wanted.
func (o *order) confirm(c *cluster, machines []v1alpha3.Machine, consequences []string) error {
	say(o.cmd, "%s", strings.Join(consequences, "\n"))
	if o.yes {
		return nil
	}
	if err := ask(o.cmd, c); err != nil {
		return err
	}
	// The question may have stood for hours, and the answer holds only for the Machines that it was about.
	now, err := o.match(c)
	if err == nil && !slices.EqualFunc(machines, now, o.asAsked) {
		err = errors.New("nothing was done, since the Machines changed before you answered; run the command again")
	}
	if err == nil && o.op.Spec.OperationKind == v1alpha3.OperationHostReplace {
		err = o.refuseSecondErasure(c, machines)
	}
	return err
}

func (o *order) asAsked(then, now v1alpha3.Machine) bool {
	// The spec says which BMC, which disk and which image.
	if operation.OutOfBand(o.op.Spec.OperationKind) && (then.Generation != now.Generation || desiredVersion(&then) != desiredVersion(&now)) {
		return false
	}
	return then.UID == now.UID && mayHaveHost(&then) == mayHaveHost(&now)
}

// ask returns nil if the person at the terminal says yes.
func ask(cmd *cobra.Command, c *cluster) error {
	// With standard error in a file, nobody would see the question.
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return errors.New("nothing was done, since there is no terminal to ask on; add --yes to go ahead")
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Go ahead in the cluster at %s? [y/N] ", c.config.Host)
	answer, err := bufio.NewReader(os.Stdin).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); err != nil || (answer != "y" && answer != "yes") {
		return errors.New("nothing was done")
	}
	return nil
}
