package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/util/retry"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/operation"
)

var errHasHost = errors.New("its host has not been reset")

// remover is the remove command. It keeps nothing of its own between runs: a Machine says whether its host is reset.
type remover struct {
	*order
	skipReset, revoke bool
	reason            string
	report            removal
}

// removal is the final operation, if one was needed, and what was deleted after it.
type removal struct {
	Operation *v1alpha3.MachineOperation `json:"operation,omitempty"`
	Deleted   []string                   `json:"deleted"`
	// Revoked holds the hashes of the keys that --revoke has revoked.
	Revoked []string `json:"revoked,omitempty"`
}

func removeCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	r := remover{report: removal{Deleted: []string{}}, order: newOrder(kube, v1alpha3.OperationAgentReset, &cobra.Command{
		Use:   "remove",
		Short: "Reset a host, and delete its Machine and Node",
		Long: `Reset the host, then delete its Node and its Machine. A Machine is deleted only if its reset completed or it has no
host. Workload data stays on the host unless you give --purge.

After an interruption, run the same command again: it waits for the reset that is under way.`,
		Example: `  kubectl berth remove shop-17 --purge

  # The host is gone for good
  kubectl berth remove shop-17 --skip-reset

  # The host was stolen
  kubectl berth remove shop-17 --revoke --reason "break-in on 3 May"`,
	})}
	r.cmd.Flags().BoolVar(&r.skipReset, "skip-reset", false, "delete the Machine and Node without touching the host, for one that is gone for good")
	r.cmd.Flags().BoolVar(&r.revoke, "revoke", false, "refuse the host's key for good, deny its node all writes, and delete its pods; implies --skip-reset")
	r.cmd.Flags().StringVar(&r.reason, "reason", "", "with --revoke: `TEXT` for the record")
	r.cmd.Flag("no-wait").Hidden = true
	r.cmd.RunE = func(_ *cobra.Command, args []string) error { return r.run(args) }
	return r.cmd
}

func (r *remover) run(args []string) error {
	var ms mistakes
	r.refuse(&ms, "remove has to wait for the reset; use `reset --no-wait` now, and `remove` later", "no-wait")
	if !r.revoke {
		r.refuse(&ms, "has no effect without --revoke", "reason")
	}
	if r.skipReset = r.skipReset || r.revoke; r.skipReset {
		r.refuse(&ms, "has no effect with --skip-reset or --revoke, which leave the host alone",
			"purge", "drain", "drain-timeout", "force", "max-unavailable", "continue-on-failure", "start-deadline", "ttl")
		if r.dryRun {
			ms.check("dry-run", errors.New("has no manifest to print with --skip-reset or --revoke; without --yes, the Machines are named before any is deleted"))
		}
	}
	if err := r.read(args, ms); err != nil {
		return err
	}
	if r.dryRun {
		say(r.cmd, "Applying this only resets. Run remove afterwards to delete the Machines.")
		return r.printManifest()
	}
	c, err := connect(r.kube)
	if err != nil {
		return err
	}
	machines, err := r.match(c)
	if err != nil {
		return err
	}
	replaces, err := c.replacesOf(r.cmd.Context(), machines)
	if err != nil {
		return err
	}
	if err := r.confirm(c, machines, append(r.plan(machines), leftOfMetal(machines, liveReplaces(replaces))...)); err != nil {
		return err
	}

	if r.revoke {
		if err := r.revokeAll(c, machines); err != nil {
			return err
		}
	}
	var resetErr error
	if !r.skipReset {
		r.report.Operation, resetErr = r.reset(c, slices.ContainsFunc(machines, func(m v1alpha3.Machine) bool { return mayHaveHost(&m) }))
	}
	switch {
	case resetErr != nil && r.report.Operation == nil:
		return resetErr
	case errors.Is(resetErr, errGoesOn):
		err = errors.New("no Machine was deleted; run the same command again to finish")
	default:
		err = r.deleteAll(c, machines)
	}
	return errors.Join(resetErr, err, output.Print(r.cmd.OutOrStdout(), *r.format, r.report, func(w io.Writer, _ removal) {
		if op := r.report.Operation; op != nil && resetErr == nil {
			printCompleted(w, op)
		}
		for _, key := range r.report.Revoked {
			fmt.Fprintf(w, "Revoked %s.\n", key)
		}
		for _, name := range r.report.Deleted {
			fmt.Fprintf(w, "Deleted %s.\n", name)
		}
	}))
}

// mayHaveHost is also true for a Machine that has lost its pin, whose host still runs.
func mayHaveHost(m *v1alpha3.Machine) bool {
	bootstrapped := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped)
	return !m.WasReset() && (bootstrapped != nil || m.Status.Identity != nil)
}

func (r *remover) plan(machines []v1alpha3.Machine) (lines []string) {
	if r.revoke {
		return revocationPlan(machines)
	}
	if r.skipReset {
		return []string{
			fmt.Sprintf("This deletes %s, Node included, without a drain or a reset.", nameMachines(machines)),
			"A host that still exists keeps its data and runs its pods on, until somebody runs `berth reset` on it.",
		}
	}
	var hosted, empty []v1alpha3.Machine
	for _, m := range machines {
		if mayHaveHost(&m) {
			hosted = append(hosted, m)
		} else {
			empty = append(empty, m)
		}
	}
	if len(hosted) > 0 {
		lines = append(r.consequencesAmong(hosted, len(machines)), "A Machine is deleted once its host is reset.")
	}
	if len(empty) > 0 {
		lines = append(lines, fmt.Sprintf("This deletes %s, with no host to reset. Data that an earlier reset kept is not touched.", nameMachines(empty)))
	}
	return lines
}

// leftOfMetal says what becomes of bare-metal hosts whose Machines are deleted.
func leftOfMetal(machines []v1alpha3.Machine, replaces []string) []string {
	if len(replaces) > 0 {
		return []string{"Deleting a Machine ends its HostReplace (" + some(replaces) + "), which may leave its disk half written."}
	}
	if slices.ContainsFunc(machines, func(m v1alpha3.Machine) bool { return m.Spec.Netboot() != nil }) {
		return []string{"A bare-metal host is neither erased nor powered off, and gets no more addresses from Berth's DHCP server."}
	}
	return nil
}

// reset waits for the reset that is under way, or else for a new one if that is needed.
func (r *remover) reset(c *cluster, needed bool) (*v1alpha3.MachineOperation, error) {
	op, err := r.underWay(c, needed)
	if err != nil || (op == nil && !needed) {
		return nil, err
	}
	ctx, stop := r.waiting()
	defer stop()
	if op != nil {
		say(r.cmd, "Waiting for %s, which is under way.", operationRef(op))
	} else if op, err = r.create(c); err != nil {
		return nil, err
	}
	return r.follow(ctx, c, op)
}

// underWay finds an unfinished reset of the same target. One that has begun counts even if no reset is needed any more:
// the agent marks its Machine before it reports, and could not report once the Machine is deleted.
func (r *remover) underWay(c *cluster, needed bool) (*v1alpha3.MachineOperation, error) {
	list, err := listAs[v1alpha3.MachineOperationList](r.cmd.Context(), c.operations(),
		metav1.ListOptions{FieldSelector: "spec.machineRef=" + r.op.Spec.MachineRef})
	if err != nil {
		return nil, fmt.Errorf("look for a reset that is under way: %w", err)
	}
	for _, op := range list.Items {
		if op.Spec.OperationKind != r.kind || op.Status.IsTerminal() || op.DeletionTimestamp != nil ||
			!equality.Semantic.DeepEqual(op.Spec.MachineSelector, r.op.Spec.MachineSelector) ||
			(!needed && op.Status.Phase != v1alpha3.OperationPhaseInProgress) {
			continue
		}
		if p, err := operation.Parse(r.kind, op.Spec.Parameters); needed && (err != nil || p != r.parameters) {
			return nil, fmt.Errorf("nothing was done, since a reset with other parameters (%s) is under way. Give the same flags, or cancel it:\n  %s",
				brief.OneLine(labels.FormatLabels(op.Spec.Parameters)), r.kubectl("delete", operationRef(&op)))
		}
		return &op, nil
	}
	return nil, nil
}

func (r *remover) deleteAll(c *cluster, machines []v1alpha3.Machine) error {
	var kept []v1alpha3.Machine
	for _, m := range machines {
		// The controller updates a Machine's status as its Node goes, hence the conflicts.
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return r.deleteMachine(r.cmd.Context(), c, &m) })
		if errors.Is(err, errHasHost) {
			kept = append(kept, m)
		} else if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete Machine %s: %w\nOnce the cause is gone, run the same command again", m.Name, err)
		}
	}
	if len(kept) > 0 {
		return fmt.Errorf("kept %s: not reset. Run the same command again, or use --skip-reset for a host that is gone for good", nameMachines(kept))
	}
	return nil
}

// deleteMachine deletes the Node first, since only the Machine could lead a second run to it.
func (r *remover) deleteMachine(ctx context.Context, c *cluster, confirmed *v1alpha3.Machine) error {
	live, err := c.machines().Get(ctx, confirmed.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	m, err := decode[v1alpha3.Machine](live)
	if err != nil || m.UID != confirmed.UID {
		return err
	}
	only := metav1.Preconditions{UID: &m.UID}
	if !r.skipReset {
		if mayHaveHost(m) {
			return errHasHost
		}
		// A host could join at any moment.
		only.ResourceVersion = &m.ResourceVersion
	}
	if err := r.deleteNode(ctx, c, m); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("its Node: %w", err)
	}
	if err := c.machines().Delete(ctx, m.Name, metav1.DeleteOptions{Preconditions: &only}); err != nil {
		return err
	}
	r.report.Deleted = append(r.report.Deleted, "machine/"+m.Name)
	return nil
}

func (r *remover) deleteNode(ctx context.Context, c *cluster, m *v1alpha3.Machine) error {
	if m.Status.Bootstrap == nil || m.Status.Bootstrap.NodeName == "" {
		return nil
	}
	node, err := c.core.Nodes().Get(ctx, m.Status.Bootstrap.NodeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	// After forget-key there is no pin, and the Node still bears the former key.
	if forgotten := m.Status.Identity == nil && node.Annotations[v1alpha3.AnnotationKeyHash] != ""; !forgotten && !m.HasMarked(node) {
		say(r.cmd, "Left Node %s alone, since it is not marked as that of Machine %s.", node.Name, m.Name)
		return nil
	}
	if err := c.core.Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &node.UID}}); err != nil {
		return err
	}
	r.report.Deleted = append(r.report.Deleted, "node/"+node.Name)
	return nil
}
