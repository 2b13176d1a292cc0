package host

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"k8s.io/client-go/util/cert"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/ekcert"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hosttpm"
	"github.com/berth-project/berth/tpm"
)

type tpmReport struct {
	Path         string      `json:"path"`
	Manufacturer string      `json:"manufacturer"`
	Firmware     string      `json:"firmware"`
	InLockout    bool        `json:"inLockout"`
	EKKind       string      `json:"ekKind"`
	EKHash       enroll.Hash `json:"ekHash"`
	Fingerprint  string      `json:"fingerprint"`
	// Certificates holds the EK's and then any intermediates, as PEM.
	Certificates       string         `json:"certificates,omitempty"`
	CertificateIssuer  string         `json:"certificateIssuer,omitempty"`
	CertificateProblem string         `json:"certificateProblem,omitempty"`
	Bank               tpm.Bank       `json:"bank,omitempty"`
	PCRs               map[int]string `json:"pcrs"`
	EventLogSize       int            `json:"eventLogSize"`
	EventLogProblem    string         `json:"eventLogProblem,omitempty"`
}

func tpmCommand() *cobra.Command {
	info := &cobra.Command{
		Use:   "info",
		Short: "Show this host's TPM: its key, certificate and PCRs",
		Long: "Show what the TPM would prove to the controller. It changes nothing, and works before a join.\n" +
			"List the EK hash in a Machine's spec.identity.ekHash, and the host joins without a token.",
		Example: "  berth tpm info\n  berth tpm info --certificate >ek.pem  # for `kubectl berth tpm verify-ek`",
		Args:    cobra.NoArgs,
	}
	var given config.Config
	info.Flags().StringVar(&given.Identity.TPM, "tpm", "", "the TPM's device or socket `path` (default: as configured, or "+tpm.DefaultPath+")")
	info.Flags().StringVar(&given.Identity.TPMPasswordFile, "tpm-password-file", "", "a `file` that holds the TPM's endorsement password")
	onlyCertificate := info.Flags().Bool("certificate", false, "print only the EK's certificate and any intermediates, as PEM")
	format := output.Flag(info)
	info.MarkFlagsMutuallyExclusive("certificate", "output")
	info.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, _ := config.Installed.Load() // A host that has not joined has none.
		cfg.Override(given)
		cfg.Identity.KeyFile = false
		report, err := inspectTPM(cfg.Identity.Chip())
		switch {
		case err != nil:
			return err
		case !*onlyCertificate:
			return output.Print(cmd.OutOrStdout(), *format, report, printTPM)
		case report.Certificates == "":
			return fmt.Errorf("no certificate: %s", report.CertificateProblem)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), report.Certificates)
		return err
	}
	cmd := &cobra.Command{Use: "tpm", Short: "Look at this host's TPM", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(info)
	return cmd
}

func inspectTPM(settings hosttpm.Settings) (r tpmReport, err error) {
	chip, err := settings.Open()
	if err != nil {
		return r, err
	}
	defer chip.Close()
	info, err := chip.Info()
	if err != nil {
		return r, err
	}
	keys, err := chip.Keys()
	if err != nil {
		return r, err
	}
	ek, err := keys.EKPublicKey()
	if err != nil {
		return r, err
	}
	evidence := settings.Evidence(chip)
	r = tpmReport{
		Path: settings.Path, Manufacturer: info.Manufacturer, Firmware: info.Firmware, InLockout: info.InLockout,
		EKKind: info.EKKind, EKHash: enroll.HashKey(ek), Fingerprint: enroll.HashKey(ek).Fingerprint(),
		Bank: info.PCRs.Bank, PCRs: map[int]string{}, EventLogSize: len(evidence.EventLog), EventLogProblem: evidence.EventLogError,
	}
	for index, value := range info.PCRs.Values {
		r.PCRs[index] = fmt.Sprintf("%x", value)
	}
	if len(evidence.Certificates.EK) == 0 {
		r.CertificateProblem = cmp.Or(evidence.CertificateError, "the TPM holds none")
		return r, nil
	}
	certs, err := ekcert.Parse(evidence.Certificates.EK)
	if len(certs) > 0 {
		issuers, _ := ekcert.Parse(evidence.Certificates.Issuers) // Most TPMs hold none.
		text, _ := cert.EncodeCertificates(slices.Concat(certs, issuers)...)
		r.Certificates, r.CertificateIssuer, err = string(text), certs[0].Issuer.String(), ekcert.CheckKey(certs[0], ek)
	}
	if err != nil {
		r.CertificateProblem = err.Error()
	}
	return r, nil
}

func printTPM(out io.Writer, r tpmReport) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintf(w, "TPM:\t%s, made by %q, firmware %s\n", r.Path, r.Manufacturer, r.Firmware)
	if r.InLockout {
		fmt.Fprint(w, "Lockout:\tyes, which does not hold Berth up\n")
	}
	fmt.Fprintf(w, "EK:\t%s\nEK hash:\t%s\nFingerprint:\t%s\n", r.EKKind, r.EKHash, r.Fingerprint)
	fmt.Fprintf(w, "Certificate:\t%s\n", cmp.Or(r.CertificateProblem, fmt.Sprintf("for this key, issued by %q", r.CertificateIssuer)))
	fmt.Fprintf(w, "Event log:\t%s\n", cmp.Or(r.EventLogProblem, fmt.Sprint(r.EventLogSize, " bytes")))
	fmt.Fprintf(w, "PCR bank:\t%s\n", cmp.Or(r.Bank, "none is active"))
	for _, index := range tpm.QuotedPCRs() {
		if value := r.PCRs[index]; value != "" {
			fmt.Fprintf(w, "  %d\t%s\n", index, value)
		}
	}
}
