package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/internal/node"
)

type tokenFlags struct {
	jointoken.Spec
	ttl                time.Duration
	labels, nodeLabels []string
}

type createdToken struct {
	ID        string      `json:"id"`
	Token     string      `json:"token"`
	Endpoint  string      `json:"endpoint"`
	CAHash    enroll.Hash `json:"caHash"`
	ExpiresAt metav1.Time `json:"expiresAt"`
	Command   string      `json:"command"`
	// InstallCommand is Command for a host that does not have berth.
	InstallCommand string `json:"installCommand"`

	advice string
}

// add declares the flags that say what a token allows.
func (f *tokenFlags) add(flags *pflag.FlagSet) {
	flags.IntVar(&f.Uses, "uses", f.Uses, "how many hosts may join; 0 sets no limit")
	flags.DurationVar(&f.ttl, "ttl", f.ttl, "how long the token lasts")
	flags.StringSliceVar(&f.labels, "label", nil, "`KEY=VALUE` for each new Machine; may be repeated")
	flags.StringSliceVar(&f.nodeLabels, "node-label", nil, "`KEY=VALUE` for each new Machine's Node; may be repeated")
	flags.StringSliceVar(&f.Taints, "taint", nil, "`KEY[=VALUE]:EFFECT` for each new Machine's Node; may be repeated")
	flags.StringVar(&f.Site, "site", "", "put each new Machine in the Site of this `NAME`")
	flags.BoolVar(&f.AllowKeyFile, "allow-key-file", false, "also admit hosts that keep their key in a file instead of a TPM")
}

func tokenCreateCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Make a join token and print the command that uses it",
		Long: `Make a join token and print the whole command to run on a host. The cluster keeps only a hash, so the token cannot
be shown again. On a terminal it also prints a command that first fetches berth from the controller.

A token either creates a Machine for each host that uses it, or, with --machine, admits a host to one that exists.`,
		Example: `  # One host, within a day
  kubectl berth token create

  # Forty workers of one shop, within a week
  kubectl berth token create --uses 40 --ttl 168h --site shop-12 --node-label node-role.kubernetes.io/worker=

  # A host without a TPM, for a Machine that you have applied
  kubectl berth token create --machine rack-7 --allow-key-file`,
		Args: cobra.NoArgs,
	}
	f := tokenFlags{Spec: jointoken.Spec{Uses: 1}, ttl: 24 * time.Hour}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.Machine, "machine", "", "admit a host only to the existing Machine of this `NAME`")
	f.add(flags)
	install := flags.Bool("install", false, "print only the command for a host that does not have berth yet")
	format := output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		spec, err := f.spec(flags.Changed("machine"))
		if err != nil {
			return err
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		created, err := c.createToken(cmd.Context(), spec)
		if err != nil {
			return err
		}
		return output.Print(cmd.OutOrStdout(), *format, created, func(w io.Writer, t createdToken) {
			t.print(cmd, w, *install)
		})
	}
	return cmd
}

// print gives a program one command to read, and a person both. The token never goes to standard error, which is
// often logged.
func (t createdToken) print(cmd *cobra.Command, w io.Writer, install bool) {
	say(cmd, "%sRun this on the host, as root:\n", t.advice)
	if install {
		fmt.Fprintln(w, t.InstallCommand)
		return
	}
	fmt.Fprintln(w, t.Command)
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		fmt.Fprintf(w, "\nOr, if the host does not have berth yet:\n\n%s\n", t.InstallCommand)
	} else {
		say(cmd, "\nWith --install, the command also fetches berth.")
	}
}

// spec checks each flag by itself first, in order to name it. An empty --machine is a mistake, not a wider token.
func (f tokenFlags) spec(forMachine bool) (jointoken.Spec, error) {
	var ms mistakes
	s := f.Spec
	if forMachine {
		var err error
		s.Machine, err = enroll.NormalizeName(s.Machine)
		ms.check("machine", err)
	}
	if s.Uses < 0 {
		ms.check("uses", errors.New("must be a number of hosts, or 0 for no limit"))
	}
	ms.check("ttl", checkPositive(f.ttl))
	s.ExpiresAt = time.Now().UTC().Add(f.ttl)
	s.Labels = parsePairs("label", f.labels, node.CheckLabel, &ms)
	s.NodeLabels = parsePairs("node-label", f.nodeLabels, node.CheckLabel, &ms)
	for _, taint := range s.Taints {
		_, err := node.ParseTaint(taint)
		ms.check("taint", err)
	}
	ms.check("site", node.CheckLabel(v1alpha3.MachineSiteLabelKey, s.Site))
	if err := ms.err(); err != nil {
		return s, err
	}
	return s, s.Validate()
}

// createToken gathers all that the join command needs first, so that a failure leaves no token behind.
func (c *cluster) createToken(ctx context.Context, spec jointoken.Spec) (createdToken, error) {
	endpoint, cas, err := c.published(ctx)
	if err != nil {
		return createdToken{}, err
	}
	caHash := enroll.HashKey(cas[0].RawSubjectPublicKeyInfo)
	var machine v1alpha3.Machine
	if spec.Machine != "" {
		if machine, err = c.machine(ctx, spec.Machine); err != nil {
			return createdToken{}, fmt.Errorf("--machine: %w", err)
		}
	}

	token, err := c.mintToken(ctx, spec)
	if err != nil {
		return createdToken{}, err
	}
	args := []string{endpoint, "--token", token.Reveal(), "--ca-hash", string(caHash)}
	if spec.Machine != "" {
		args = append(args, "--name", spec.Machine)
	}
	advice := advise(token, spec, machine)
	if spec.AllowKeyFile || machine.Spec.Identity != nil && machine.Spec.Identity.AllowKeyFile {
		advice += "On a host without a TPM, add --no-tpm.\n"
	}
	return createdToken{
		ID: token.ID, Token: token.Reveal(), Endpoint: endpoint, CAHash: caHash, ExpiresAt: metav1.NewTime(spec.ExpiresAt),
		Command: "berth join " + shellLine(args...), InstallCommand: fetchScript(endpoint, cas) + " | sh -s -- " + shellLine(args...),
		advice: advice,
	}, nil
}

// mintToken stores a new token.
func (c *cluster) mintToken(ctx context.Context, spec jointoken.Spec) (enroll.Token, error) {
	token, secret, err := jointoken.New(spec)
	if err != nil {
		return enroll.Token{}, err
	}
	if _, err := c.core.Secrets(secret.Namespace).Create(ctx, secret, metav1.CreateOptions{FieldManager: fieldManager}); err != nil {
		return enroll.Token{}, fmt.Errorf("store the token: %w", err)
	}
	return token, nil
}

func advise(token enroll.Token, spec jointoken.Spec, machine v1alpha3.Machine) string {
	hosts := fmt.Sprintf("%d hosts", spec.Uses)
	switch spec.Uses {
	case 0:
		hosts = "any number of hosts"
	case 1:
		hosts = "one host"
	}
	text := fmt.Sprintf("Token %s admits %s until %s.\n", token.ID, hosts, spec.ExpiresAt.Format(time.RFC3339))
	if pin := machine.Status.Identity; pin != nil {
		text += fmt.Sprintf("Machine %s is already pinned to the key %s, and no token admits another.\n", machine.Name, pin.KeyHash)
	}
	return text
}

func (c *cluster) machine(ctx context.Context, name string) (m v1alpha3.Machine, err error) {
	o, err := c.dynamic.Resource(v1alpha3.GroupVersion.WithResource("machines")).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return m, fmt.Errorf("there is no Machine %s; apply it first, or name none "+
			"for a token that creates Machines", name)
	}
	if err != nil {
		return m, fmt.Errorf("read Machine %s: %w", name, err)
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &m)
	return m, err
}
