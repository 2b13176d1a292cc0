package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
)

// caReport tells how far the fleet has followed.
type caReport struct {
	CAHash  enroll.Hash   `json:"caHash"`
	Earlier []enroll.Hash `json:"earlierCAHashes,omitempty"`
	Hosts   int           `json:"hosts"`
	// OnEarlierCA names the Machines whose hosts have not said that they know this CA.
	OnEarlierCA []string `json:"onEarlierCA,omitempty"`
	// Behind names those that lack any present address or CA, of the controller or the cluster.
	Behind []string `json:"behind,omitempty"`
}

// keptCA is the controller's CA and the Secret that holds it.
type keptCA struct {
	*ca.CA
	secret *corev1.Secret
}

func caCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	status := &cobra.Command{
		Use: "status", Short: "Show the controller's CA, and the hosts that lack a present address or CA",
		Long: "Show the controller's CA, and which hosts have yet to follow a change of it, of the controller's or the API server's\n" +
			"address, or of the cluster's CA. End an overlap only when none is behind.",
	}
	rotate := &cobra.Command{
		Use: "rotate", Short: "Give the controller a new CA, for which the old one vouches",
		Long: "Make a new CA and destroy the old one's key. Running hosts move to the new CA within minutes. Hosts that are off, and\n" +
			"join commands and user data that you have made, keep working until `kubectl berth ca retire`.",
	}
	retire := &cobra.Command{
		Use: "retire", Short: "Stop honouring the earlier CAs",
		Long: "End the overlap. It refuses while a host still depends on an earlier CA. Join commands and user data from before the\n" +
			"rotation stop working.",
	}
	force := retire.Flags().Bool("force", false, "also cut off the hosts that have not followed; each then needs `berth reset` and `berth join`")
	for cmd, change := range map[*cobra.Command]func(*cobra.Command, *cluster, keptCA) error{
		status: nil, rotate: rotateCA,
		retire: func(cmd *cobra.Command, c *cluster, kept keptCA) error { return retireCA(cmd, c, kept, *force) },
	} {
		format := output.Flag(cmd)
		cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error {
			c, err := connect(kube)
			if err != nil {
				return err
			}
			kept, err := c.keptCA(cmd.Context())
			if err == nil && change != nil {
				if err = change(cmd, c, kept); err == nil {
					kept, err = c.keptCA(cmd.Context())
				}
			}
			if err != nil {
				return err
			}
			report, err := c.surveyCA(cmd.Context(), kept)
			if err != nil {
				return err
			}
			return output.Print(cmd.OutOrStdout(), *format, report, printCA)
		}
	}
	cmd := group(&cobra.Command{Use: "ca", Short: "Rotate the controller's CA, and see which hosts have followed"})
	cmd.AddCommand(status, rotate, retire)
	return cmd
}

func (c *cluster) keptCA(ctx context.Context) (kept keptCA, err error) {
	if _, err := c.storedConfig(ctx); err != nil {
		return kept, err
	}
	if kept.secret, err = c.core.Secrets(clusterconfig.Namespace).Get(ctx, clusterconfig.CAName, metav1.GetOptions{}); err == nil {
		kept.CA, err = ca.Load(kept.secret.Data)
	}
	if err != nil {
		return kept, fmt.Errorf("read the CA, which berth-controller makes when it first runs: %w", err)
	}
	return kept, nil
}

// checkPublished fails until a controller has taken the CA up.
func (c *cluster) checkPublished(ctx context.Context, hash enroll.Hash) error {
	if _, cas, err := c.published(ctx); err != nil || enroll.HashKey(cas[0].RawSubjectPublicKeyInfo) != hash {
		return errors.New("no controller has published the CA in the Secret; see that berth-controller runs, and read its log")
	}
	return nil
}

func (c *cluster) storeCA(ctx context.Context, kept keptCA, data map[string][]byte) error {
	if err := c.checkPublished(ctx, kept.Hash()); err != nil {
		return fmt.Errorf("nothing was done, since %w", err)
	}
	kept.secret.Data = data
	_, err := c.core.Secrets(clusterconfig.Namespace).Update(ctx, kept.secret, metav1.UpdateOptions{FieldManager: fieldManager})
	return err
}

func rotateCA(cmd *cobra.Command, c *cluster, kept keptCA) error {
	// By the cluster's clock, since a CA from the future would cut every host off.
	data, err := kept.Rotate(c.clock.now())
	if err != nil {
		return fmt.Errorf("nothing was done: %w", err)
	}
	next, err := ca.Load(data)
	if err != nil {
		return err
	}
	if err := c.storeCA(cmd.Context(), kept, data); err != nil {
		return err
	}
	say(cmd, "The CA is rotated. Back the Secret %s/%s up again: hosts that have followed do not trust the old one.", clusterconfig.Namespace, clusterconfig.CAName)
	if err := await(cmd.Context(), time.Minute, func() error { return c.checkPublished(cmd.Context(), next.Hash()) }); err != nil {
		return errors.New("no controller has taken it up within a minute; see that berth-controller runs, and do not rotate again")
	}
	return nil
}

func retireCA(cmd *cobra.Command, c *cluster, kept keptCA, force bool) error {
	if len(kept.Earlier()) == 0 {
		return nil
	}
	report, err := c.surveyCA(cmd.Context(), kept)
	if err != nil {
		return err
	}
	if len(report.OnEarlierCA) > 0 && !force {
		return fmt.Errorf("nothing was done, since these hosts may know only an earlier CA: %s\n"+
			"Let them run until they have followed, or remove their Machines. With --force, each needs a visit", brief.AtMost(machinesShown, report.OnEarlierCA))
	}
	return c.storeCA(cmd.Context(), kept, ca.Retire(kept.secret.Data))
}

func (c *cluster) surveyCA(ctx context.Context, kept keptCA) (caReport, error) {
	r := caReport{CAHash: kept.Hash(), Earlier: kept.Earlier()}
	settings, err := c.core.ConfigMaps(clusterconfig.Namespace).Get(ctx, clusterconfig.ConfigMap, metav1.GetOptions{})
	if err != nil {
		return r, err
	}
	machines, err := listAll(ctx, c, machinesResource, metav1.ListOptions{}, mayHaveHost)
	for _, m := range machines {
		has := v1alpha3.AgentStatus{}
		if r.Hosts++; m.Status.Agent != nil {
			has = *m.Status.Agent
		}
		if has.ControllerCA != string(r.CAHash) {
			r.OnEarlierCA = append(r.OnEarlierCA, m.Name)
		}
		if has.ControllerCA != string(r.CAHash) || has.Anchors != clusterconfig.NewsOn(settings.Annotations).Anchors {
			r.Behind = append(r.Behind, m.Name)
		}
	}
	return r, err
}

func printCA(w io.Writer, r caReport) {
	fmt.Fprintf(w, "CA:       %s\n", r.CAHash)
	for _, hash := range r.Earlier {
		fmt.Fprintf(w, "Earlier:  %s, until `kubectl berth ca retire`\n", hash)
	}
	fmt.Fprintf(w, "Hosts:    %d of %d have the present addresses and CAs\n", r.Hosts-len(r.Behind), r.Hosts)
	if len(r.Behind) > 0 {
		fmt.Fprintf(w, "Behind:   %s\n", brief.AtMost(machinesShown, r.Behind))
	}
}
