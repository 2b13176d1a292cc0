package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/redfish"
)

const passwordVariable = "BERTH_BMC_PASSWORD"

// probe is the command line of `bmc probe`.
type probe struct {
	cmd                  *cobra.Command
	endpoint             redfish.Endpoint
	passwordFile, system string
	format               *output.Format
	timeout              time.Duration
}

type probeReport struct {
	redfish.Description
	URL string `json:"url"`
	// Fingerprint is empty for plain HTTP, which only a loopback address may use.
	Fingerprint string `json:"certFingerprint"`
}

func bmcProbeCommand() *cobra.Command {
	p := probe{cmd: &cobra.Command{
		Use:   "probe URL --username NAME --password-file FILE",
		Short: "Show what Berth would use of a BMC, or print a Machine for it",
		Long: `Log in to a Redfish BMC from this computer, and show its host system, power, reset types, network cards and virtual drive.
It changes nothing, and needs no cluster. With -o yaml it prints a Machine to start from.

The password goes only to a certificate that this computer's CAs trust, unless you give --fingerprint or --insecure.`,
		Example: `  kubectl berth bmc probe https://10.0.7.2 --username root --password-file pw --insecure
  kubectl berth bmc probe https://10.0.7.2 --username root --password-file pw --fingerprint sha256:9f86… -o yaml > rack-7.yaml`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}}
	f := p.cmd.Flags()
	f.StringVar(&p.endpoint.Username, "username", "", "the `NAME` of the account on the BMC (required)")
	f.StringVar(&p.passwordFile, "password-file", "", "a `FILE` with its password, or - for standard input (or set "+passwordVariable+")")
	f.StringVar(&p.endpoint.Fingerprint, "fingerprint", "", "trust only the certificate with this SHA-256 `FINGERPRINT`")
	f.BoolVar(&p.endpoint.Insecure, "insecure", false, "trust whichever certificate the BMC shows")
	f.BoolVar(&p.endpoint.LegacyTLS, "legacy-tls", false, "also offer RSA key exchange, which is all that some old BMCs have")
	f.StringVar(&p.system, "system", "", "the `ID` of the system, where the BMC has several (default: the one that is the host)")
	f.DurationVar(&p.timeout, "timeout", defaultTimeout, "give up after this long")
	p.format = output.Flag(p.cmd)
	p.cmd.Flag("output").Usage = "output format: text, json, or yaml for a Machine"
	p.cmd.RunE = func(_ *cobra.Command, args []string) error { return p.run(args) }
	return p.cmd
}

func (p *probe) run(args []string) error {
	if err := p.read(args); err != nil {
		return err
	}
	ctx, stop := waitAtMost(p.cmd.Context(), p.timeout)
	defer stop()
	report, err := p.look(ctx)
	if err != nil {
		return p.explain(ctx, err)
	}
	if p.system != "" && p.system != report.System {
		say(p.cmd, "warning: --system: the host is system %q, not %q", report.System, p.system)
	}
	for _, warning := range report.Warnings {
		say(p.cmd, "warning: %s", brief.OneLine(warning))
	}
	if *p.format == output.YAML {
		return p.printMachine(report)
	}
	return output.Print(p.cmd.OutOrStdout(), *p.format, report, printProbe)
}

func (p *probe) read(args []string) (err error) {
	if len(args) != 1 {
		return fmt.Errorf("give the URL of one BMC\nSee `%s --help`", p.cmd.CommandPath())
	}
	address := args[0]
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	if p.endpoint.URL, err = redfish.ParseURL(address); err != nil {
		return err
	}
	var ms mistakes
	if p.endpoint.Username == "" {
		ms.check("username", errors.New("is required"))
	}
	if p.cmd.Flags().Changed("fingerprint") {
		p.endpoint.Fingerprint, err = redfish.ParseFingerprint(p.endpoint.Fingerprint)
		ms.check("fingerprint", err)
		if p.endpoint.Insecure {
			ms.check("insecure", errors.New("does not go with --fingerprint, which trusts one certificate only"))
		}
		if !strings.HasPrefix(p.endpoint.URL, "https:") {
			ms.check("fingerprint", errors.New("needs an https URL"))
		}
	}
	ms.check("timeout", checkPositive(p.timeout))
	// Nobody should type a password only to hear of another mistake.
	if ms == nil || p.passwordFile != "-" {
		p.endpoint.Password, err = p.readPassword()
		ms.check("password-file", err)
	}
	return ms.err()
}

// readPassword reads it as the metal controller would from a Secret made of the same file.
func (p *probe) readPassword() (string, error) {
	var text []byte
	var err error
	switch stdin := int(os.Stdin.Fd()); {
	case p.passwordFile == "":
		if text = []byte(os.Getenv(passwordVariable)); len(text) == 0 {
			err = errors.New("is required, unless " + passwordVariable + " is set")
		}
	case p.passwordFile == "-" && term.IsTerminal(stdin):
		fmt.Fprint(p.cmd.ErrOrStderr(), "Password: ")
		text, err = term.ReadPassword(stdin)
		say(p.cmd, "")
	default:
		text, err = readText(p.cmd, p.passwordFile)
	}
	if err != nil {
		return "", err
	}
	return redfish.ParsePassword(text)
}

// look has logged out when it returns, since a BMC has only a few sessions.
func (p *probe) look(ctx context.Context) (report probeReport, err error) {
	e := p.endpoint
	// The login is pinned to this, so the fingerprint that is shown is that of whoever got the password.
	if e.Fingerprint, err = e.Identify(ctx); err != nil {
		return report, err
	}
	report.URL, report.Fingerprint = e.URL, e.Fingerprint
	session, err := redfish.Login(ctx, e)
	if err != nil {
		return report, err
	}
	defer func() {
		if err := session.Close(); err != nil {
			say(p.cmd, "warning: the session stays open until the BMC ends it: %s", brief.OneLine(err.Error()))
		}
	}()
	system, err := session.System(ctx, p.system)
	if err == nil {
		report.Description, err = system.Describe(ctx)
	}
	return report, err
}

// probeTerms rewords advice on a Machine's fields for somebody who typed flags.
var probeTerms = strings.NewReplacer("set deviceID", "set --system", "turn on legacyTLS", "add --legacy-tls")

func (p *probe) explain(ctx context.Context, err error) error {
	certificate, refused := errors.AsType[*redfish.CertificateError](err)
	text := brief.OneLine(err.Error())
	switch {
	case refused && certificate.Pinned == "":
		return fmt.Errorf("%s\nNo password was sent. If the BMC itself shows this fingerprint, add\n  --fingerprint %s\nor, to trust whoever answers at this address,\n  --insecure",
			text, certificate.Presented)
	case refused:
		return fmt.Errorf("%s\nThat certificate was sent no password", text)
	case errors.Is(err, redfish.ErrLogin) && strings.TrimSpace(p.endpoint.Password) != p.endpoint.Password:
		return fmt.Errorf("%s\nThe password begins or ends with a space, which was sent as part of it", text)
	case errors.Is(err, redfish.ErrLogin):
		return fmt.Errorf("%s\nCheck --username and the password. Many BMCs lock an account after a few wrong tries", text)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("gave up after %s (--timeout): %s", p.timeout, text)
	case ctx.Err() != nil:
		return errors.New("interrupted")
	}
	return errors.New(probeTerms.Replace(text))
}

func printProbe(w io.Writer, r probeReport) {
	var macs []string
	for _, mac := range r.MACs {
		if slices.Contains(r.LinkUp, mac) {
			mac += " (link up)"
		}
		macs = append(macs, mac)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	defer table.Flush()
	for _, field := range [][2]string{
		{"URL", r.URL},
		{"Certificate", r.Fingerprint},
		{"System", r.System},
		{"Model", r.Manufacturer + " " + r.Model},
		{"Serial", r.Serial},
		{"Power", string(r.PowerState)},
		{"Reset types", strings.Join(r.ResetTypes, ", ")},
		{"MACs", strings.Join(macs, ", ")},
		{"Media slot", r.Media},
		{"Boot mode", r.BootMode},
		{"Boot protocols", strings.Join(r.BootProtocols, ", ")},
	} {
		fmt.Fprintf(table, "%s:\t%s\n", field[0], cmp.Or(brief.OneLine(field[1]), "none listed"))
	}
}
