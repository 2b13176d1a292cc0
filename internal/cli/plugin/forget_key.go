package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/enroll"
)

type forgotten struct {
	Machine string `json:"machine"`
	KeyHash string `json:"keyHash,omitempty"`
	// Listed is the key that takes its place, if one was given.
	Listed enroll.Hash `json:"ekHash,omitempty"`
}

func forgetKeyCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget-key MACHINE",
		Short: "Unbind a Machine from its host's key, after a mainboard or TPM was replaced",
		Long: `Remove the key that a Machine pins or lists. The Machine, its Node and its pods stay, and the old key's token ends. The
repaired host then waits for ` + "`kubectl berth approve`" + `, unless you give its new key.

This does not shut the old hardware out. For a host that was stolen, use ` + "`kubectl berth remove --revoke`" + `.`,
		Example:           "  kubectl berth forget-key rack-7\n  kubectl berth forget-key rack-7 --ek-hash sha256:…",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeName(kube, machinesResource),
	}
	ekHash := cmd.Flags().String("ek-hash", "", "list the new TPM by its `sha256:HASH`, so that it needs no approval")
	yes, format := cmd.Flags().BoolP("yes", "y", false, "go ahead without asking"), output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		report := forgotten{Machine: args[0]}
		if cmd.Flags().Changed("ek-hash") {
			if report.Listed, err = enroll.ParseHash(*ekHash); err != nil {
				return fmt.Errorf("--ek-hash: %w", err)
			}
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		live, err := c.machines().Get(cmd.Context(), report.Machine, metav1.GetOptions{})
		if err != nil {
			return err
		}
		m, err := decode[v1alpha3.Machine](live)
		if err != nil {
			return err
		}
		if report.KeyHash = m.HostKey(); report.KeyHash == "" && report.Listed == "" {
			return errors.New("Machine " + m.Name + " is bound to no key")
		}
		say(cmd, "This unbinds Machine %s from its key. A host that still has that key loses its token.", m.Name)
		if _, listed := m.ListedKey(); listed != "" {
			say(cmd, "Its spec.identity changes too. If you keep the Machine in Git, change it there.")
		}
		if !*yes {
			if err := ask(cmd, c); err != nil {
				return err
			}
		}
		if err := c.forgetKey(cmd.Context(), m, report.Listed); err != nil {
			return fmt.Errorf("%w\nOnce the cause is gone, run the same command again", err)
		}
		return output.Print(cmd.OutOrStdout(), *format, report, func(w io.Writer, r forgotten) {
			if r.Listed != "" {
				fmt.Fprintf(w, "Machine %s now admits the TPM %s.\n", r.Machine, r.Listed)
			} else {
				fmt.Fprintf(w, "Machine %s has no key now. Once its host asks, admit it with `%s`.\n", r.Machine, kubectlLine(cmd, "berth", "approve"))
			}
		})
	}
	return cmd
}

// forgetKey takes the pin last, since a listing would lead the old key back to it.
func (c *cluster) forgetKey(ctx context.Context, m *v1alpha3.Machine, next enroll.Hash) error {
	options := metav1.PatchOptions{FieldManager: fieldManager}
	if _, listed := m.ListedKey(); listed != "" || next != "" {
		value := "null"
		if next != "" {
			value = fmt.Sprintf("%q", next)
		}
		patch := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "spec": {"identity": {"ekHash": %s, "keyFileHash": null}}}`, m.UID, value)
		if _, err := c.machines().Patch(ctx, m.Name, types.MergePatchType, patch, options); err != nil {
			return fmt.Errorf("change spec.identity: %w", err)
		}
	}
	// The node's name stays the Machine's, so that the new key can take the Node over.
	patch := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "status": {"identity": null, "tpm": null}}`, m.UID)
	if _, err := c.machines().Patch(ctx, m.Name, types.MergePatchType, patch, options, "status"); err != nil {
		return fmt.Errorf("remove the pin: %w", err)
	}
	return nil
}
