package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/internal/userdata"
)

const userDataHelp = `Print user data that makes a host install the agent at its first boot and join. Keep it secret: it holds a join token,
unless you give --no-token.

Without MACHINE, one file serves any number of hosts, each of which becomes a new Machine. With MACHINE, it is for the
host of that Machine, and follows its spec.agent and spec.host.provisioningFormat.

The controller's address, its CA and a new token come from the cluster, unless flags give them. With --endpoint,
--token and --ca-hash or --ca-file, no cluster is asked.`

const userDataExample = `  # Any number of hosts within a week, named after their serial numbers
  kubectl berth user-data --name-from serial --name-prefix shop- >user-data.yaml

  # The host of a Machine that you have applied
  kubectl berth user-data rack-7 --format ignition >rack-7.ign

  # Without a cluster
  kubectl berth user-data --format script --endpoint https://berth.example.com:8443 --token berth_… --ca-hash sha256:…`

// userDataOrder is the command line of user-data.
type userDataOrder struct {
	cmd     *cobra.Command
	kube    *genericclioptions.ConfigFlags
	format  userdata.Format
	host    *hostFlags
	token   tokenFlags
	noToken bool
	// minting holds the flags that only a new token can honour.
	minting *pflag.FlagSet
}

type renderedUserData struct {
	Format   userdata.Format `json:"format"`
	UserData string          `json:"userData"`
	// TokenID and ExpiresAt are those of a token that was made for it.
	TokenID   string      `json:"tokenID,omitempty"`
	ExpiresAt metav1.Time `json:"expiresAt,omitzero"`
}

func userDataCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "user-data [MACHINE]",
		Short: "Print cloud-init, Ignition or script user data that joins a host",
		Long:  userDataHelp, Example: userDataExample,
		Args: cobra.MaximumNArgs(1),
	}
	o := &userDataOrder{cmd: cmd, kube: kube, token: tokenFlags{ttl: 7 * 24 * time.Hour}, minting: pflag.NewFlagSet("", 0)}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar((*string)(&o.format), "format", "", "the `FORMAT`: cloud-init, ignition or script (default: the Machine's, or cloud-init)")
	o.token.add(o.minting)
	flags.AddFlagSet(o.minting)
	o.host = addHostFlags(cmd)
	c := &o.host.given
	flags.StringVar((*string)(&c.NameFrom), "name-from", "", "the `SOURCE` of each host's name: hostname (the default), serial, mac or ek")
	flags.StringVar(&c.NamePrefix, "name-prefix", "", "`TEXT` to put before what --name-from gives")
	flags.StringVar(&c.Controller.URL, "endpoint", "", "the `URL` at which hosts reach the controller")
	// This hides kubectl's own --token, which is for the API server.
	flags.StringVar(&c.Join.Token, "token", "", "a join `TOKEN` to use instead of a new one (or set BERTH_TOKEN)")
	flags.StringVar(&c.Join.TokenFile, "token-file", "", "a `FILE` that holds such a token")
	flags.BoolVar(&o.noToken, "no-token", false, "hold no secret: each host must be listed in its Machine, or waits for approval")
	flags.StringVar(&c.Controller.CAHash, "ca-hash", "", "the `sha256:HASH` of the controller's CA")
	flags.StringVar(&c.Controller.CAFile, "ca-file", "", "a PEM `FILE` with the controller's CA")
	format := output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, spec, err := o.check(args)
		if err != nil {
			return err
		}
		rendered, err := o.render(cmd.Context(), cfg, spec)
		if err != nil {
			return err
		}
		return output.Print(cmd.OutOrStdout(), *format, rendered, func(w io.Writer, r renderedUserData) { fmt.Fprint(w, r.UserData) })
	}
	return cmd
}

// check reads the command line, and asks the cluster nothing.
func (o *userDataOrder) check(args []string) (cfg config.Config, spec jointoken.Spec, err error) {
	var ms mistakes
	given, changed := &o.host.given, o.cmd.Flags().Changed
	switch o.format = userdata.Format(strings.ToLower(string(o.format))); o.format {
	case "", userdata.CloudInit, userdata.Ignition, userdata.Script:
	default:
		ms.check("format", errors.New("must be cloud-init, ignition or script"))
	}
	// An unset shell variable must not lead to a new token that admits any host.
	for _, name := range []string{"token", "token-file"} {
		if changed(name) && given.Join == (config.Join{}) {
			ms.check(name, errors.New("is empty"))
		}
	}
	if given.Join == (config.Join{}) && !o.noToken {
		given.Join.Token = os.Getenv("BERTH_TOKEN")
	}
	if len(args) > 0 {
		if o.token.Machine, err = enroll.NormalizeName(args[0]); err != nil {
			return cfg, spec, err
		}
		for _, name := range []string{"name-from", "name-prefix"} {
			if changed(name) {
				ms.check(name, errors.New("cannot be combined with a MACHINE, whose name the host takes"))
			}
		}
		if given.Name = o.token.Machine; !changed("uses") {
			o.token.Uses = 1
		}
	}
	cfg, errConfig := o.host.config()
	if o.noToken && cfg.Join != (config.Join{}) {
		ms.check("no-token", errors.New("cannot be combined with a token (--token, --token-file or --config)"))
	}
	if cfg.Join != (config.Join{}) || o.noToken {
		o.minting.VisitAll(func(f *pflag.Flag) {
			if f.Changed {
				ms.check(f.Name, errors.New("is for a new token, and one was given (--token, BERTH_TOKEN or --config) or none is wanted"))
			}
		})
	}
	spec, err = o.token.spec(false)
	spec.AllowKeyFile = spec.AllowKeyFile || cfg.Identity.KeyFile
	return cfg, spec, errors.Join(ms.err(), err, errConfig)
}

func (o *userDataOrder) render(ctx context.Context, cfg config.Config, spec jointoken.Spec) (r renderedUserData, err error) {
	var c *cluster
	var machine v1alpha3.Machine
	mint := cfg.Join.Token == "" && !o.noToken
	if mint || cfg.Controller.URL == "" || cfg.Controller.CA+cfg.Controller.CAHash == "" {
		if c, err = connect(o.kube); err != nil {
			return r, fmt.Errorf("%w\nTo work without a cluster, give all of --endpoint, --token and --ca-hash", err)
		}
		if machine, err = c.completeHostConfig(ctx, &cfg, spec.Machine); err != nil {
			return r, err
		}
	} else if spec.Machine != "" {
		say(o.cmd, "The cluster is not asked, so only the name of Machine %s is used, and not its spec.", spec.Machine)
	}
	if r.Format, err = o.formatFor(machine); err != nil {
		return r, err
	}
	in := userdata.Install{Config: cfg}
	if in.Agent, err = o.host.source(machine.Spec.Agent); err != nil {
		return r, err
	}
	// A stand-in of the same length shows all that can go wrong, so that a failure leaves no token behind.
	if mint {
		in.Config.Join.Token = enroll.NewToken().Reveal()
	}
	text, err := userdata.Render(r.Format, in)
	if err == nil && c != nil {
		err = checkServedVersion(o.cmd, in)
	}
	if r.UserData = string(text); err != nil || !mint {
		return r, err
	}

	token, err := c.mintToken(ctx, spec)
	if err != nil {
		return r, err
	}
	in.Config.Join.Token = token.Reveal()
	if text, err = userdata.Render(r.Format, in); err != nil {
		return r, fmt.Errorf("%w\nToken %s was made and is of no use; delete it", err, token.ID)
	}
	say(o.cmd, "%sThe user data holds it. To withdraw it: kubectl berth token delete %s", advise(token, spec, machine), token.ID)
	r.UserData, r.TokenID, r.ExpiresAt = string(text), token.ID, metav1.NewTime(spec.ExpiresAt)
	return r, nil
}

// formatFor refuses a format that the Machine's image would not read. A script suits any.
func (o *userDataOrder) formatFor(m v1alpha3.Machine) (userdata.Format, error) {
	formats := map[v1alpha3.ProvisioningFormat]userdata.Format{
		v1alpha3.ProvisioningFormatCloudInit: userdata.CloudInit, v1alpha3.ProvisioningFormatIgnition: userdata.Ignition,
	}
	var stated v1alpha3.ProvisioningFormat
	if m.Spec.Host != nil {
		stated = m.Spec.Host.ProvisioningFormat
	}
	if stated != "" && o.format != "" && o.format != userdata.Script && o.format != formats[stated] {
		return "", fmt.Errorf("--format: Machine %s has spec.host.provisioningFormat %s; change that, or leave the flag out", m.Name, stated)
	}
	return cmp.Or(o.format, formats[stated], formats[m.Status.ObservedProvisioningFormat], userdata.CloudInit), nil
}
