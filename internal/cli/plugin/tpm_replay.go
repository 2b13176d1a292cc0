package plugin

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/bootlog"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/hosttpm"
	"github.com/berth-project/berth/internal/trust"
	"github.com/berth-project/berth/tpm"
)

// replayer is the command line of tpm replay.
type replayer struct {
	bank, policy, selector string
	pcrs                   []int32
}

type replayReport struct {
	// PCRs holds each value that the log gives, in hex.
	PCRs       map[tpm.Bank]map[int]string `json:"pcrs"`
	SecureBoot v1alpha3.SecureBootState    `json:"secureBoot,omitempty"`
	// boot is what a controller would record, from the preferred bank.
	boot v1alpha3.BootStatus
}

func replayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay FILE",
		Short: "Work out the PCRs from a firmware's event log, or suggest a TrustPolicy from it",
		Long: `Replay an event log, which Linux shows as ` + hosttpm.DefaultEventLog + `; "-" is
standard input. No cluster is asked. A log proves nothing by itself, so take it from a host that you know to be good.

The suggested policy only audits. It pins the code that ran and the Secure Boot keys, and leaves out the PCRs that
differ from host to host.`,
		Example: "  ssh rack-7 sudo cat " + hosttpm.DefaultEventLog + " >boot.log\n" +
			"  kubectl berth tpm replay boot.log\n  kubectl berth tpm replay boot.log --policy r750 -l model=r750 | kubectl apply -f -",
		Args: cobra.ExactArgs(1),
	}
	var r replayer
	f := cmd.Flags()
	f.StringVar(&r.bank, "bank", "", "the `BANK`: sha256, sha384 or sha1 (default: the first of those in the log; all in JSON)")
	f.StringVar(&r.policy, "policy", "", "print a TrustPolicy of this `NAME` that the boot passes")
	f.StringVarP(&r.selector, "selector", "l", "", "with --policy: the `SELECTOR` of its Machines (default: all)")
	f.Int32SliceVar(&r.pcrs, "pcrs", []int32{0, 2, 4, 7}, "with --policy: the `INDICES` to pin")
	format := output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if r.policy == "" && (f.Changed("selector") || f.Changed("pcrs")) {
			return errors.New("--selector and --pcrs have no effect without --policy")
		}
		raw, err := readInput(cmd, args[0])
		if err != nil {
			return err
		}
		report, err := r.replay(raw)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		if r.policy == "" {
			return output.Print(cmd.OutOrStdout(), *format, report, printReplay)
		}
		policy, err := r.suggest(report.boot)
		if err != nil {
			return err
		}
		text, err := yaml.Marshal(policy)
		return errors.Join(err, output.Print(cmd.OutOrStdout(), *format, policy, func(w io.Writer, _ v1alpha3.TrustPolicy) { fmt.Fprintf(w, "%s", text) }))
	}
	return cmd
}

func (r replayer) replay(raw []byte) (report replayReport, err error) {
	log, err := bootlog.Parse(raw)
	if err != nil {
		return report, err
	}
	banks := log.Banks()
	if r.bank != "" {
		if banks = []tpm.Bank{tpm.Bank(strings.ToLower(r.bank))}; !slices.Contains(log.Banks(), banks[0]) {
			return report, fmt.Errorf("--bank: the log has only %v", log.Banks())
		}
	}
	report.PCRs = map[tpm.Bank]map[int]string{}
	for i, bank := range banks {
		pcrs, err := log.Replay(bank)
		if i == 0 {
			if err != nil {
				return report, err
			}
			report.boot = bootlog.Examine(pcrs, raw)
		} else if err != nil {
			continue // Some firmware names a bank that it does not fill.
		}
		report.PCRs[bank] = map[int]string{}
		for index, value := range pcrs.Values {
			report.PCRs[bank][index] = hex.EncodeToString(value)
		}
	}
	if report.SecureBoot = report.boot.SecureBoot; len(report.boot.PCRs) == 0 {
		return report, errors.New("it holds no measurement")
	}
	return report, nil
}

func (r replayer) suggest(boot v1alpha3.BootStatus) (p v1alpha3.TrustPolicy, err error) {
	const maxName = 50
	var ms mistakes
	if len(r.policy) > maxName || len(validation.IsDNS1123Subdomain(r.policy)) > 0 {
		ms.check("policy", fmt.Errorf("must be at most %d lower-case letters, digits, '-' and '.'", maxName))
	}
	p.SetGroupVersionKind(v1alpha3.GroupVersion.WithKind("TrustPolicy"))
	p.Name, p.Spec = r.policy, v1alpha3.TrustPolicySpec{
		Mode: v1alpha3.TrustModeAudit, RequireSecureBoot: boot.SecureBoot == v1alpha3.SecureBootEnabled, AllowSHA1: boot.Bank == string(tpm.SHA1),
	}
	if r.selector != "" {
		var selector *metav1.LabelSelector
		if selector, err = parseSelector(r.selector); err == nil {
			p.Spec.MachineSelector = *selector
		}
		ms.check("selector", err)
	}
	set := v1alpha3.PCRSet{Name: r.policy, Bank: boot.Bank}
	for _, index := range slices.Compact(slices.Sorted(slices.Values(r.pcrs))) {
		if i := slices.IndexFunc(boot.PCRs, func(v v1alpha3.PCRValue) bool { return v.Index == index }); i >= 0 {
			set.PCRs = append(set.PCRs, boot.PCRs[i])
		} else {
			ms.check("pcrs", fmt.Errorf("the log has no event for PCR %d, or that PCR is not quoted; leave it out", index))
		}
	}
	p.Spec.AllowedPCRs = []v1alpha3.PCRSet{set}
	return p, ms.err()
}

func printReplay(out io.Writer, report replayReport) {
	boot := report.boot
	fmt.Fprintf(out, "Secure Boot: %s\n\n", boot.SecureBoot)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintf(w, "PCR\t%s\tMEASURES\n", strings.ToUpper(boot.Bank))
	for _, pcr := range boot.PCRs {
		fmt.Fprintf(w, "%d\t%s\t%s\n", pcr.Index, pcr.Value, trust.Meaning(pcr.Index))
	}
}
