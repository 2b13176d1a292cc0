package plugin

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/ekcert"
	"github.com/berth-project/berth/internal/enroll"
)

type ekReport struct {
	EKHash       enroll.Hash `json:"ekHash"`
	Fingerprint  string      `json:"fingerprint"`
	Manufacturer string      `json:"manufacturer,omitempty"`
	Model        string      `json:"model,omitempty"`
	Verified     bool        `json:"verified"`
	// Chain holds the subjects above the certificate, up to the trusted CA.
	Chain []string `json:"chain,omitempty"`
}

func verifyEKCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify-ek FILE",
		Short: "Check the certificate of a TPM's endorsement key, and print the hash to list",
		Long: `Check a certificate as the controller would. FILE holds it in PEM or DER form, with any header or padding, followed by
any intermediates; "-" is standard input. With --ca, no cluster is asked.`,
		Example: "  ssh rack-7 sudo berth tpm info --certificate | kubectl berth tpm verify-ek -\n  kubectl berth tpm verify-ek ek.der --ca makers.pem",
		Args:    cobra.ExactArgs(1),
	}
	caFiles, format := cmd.Flags().StringArray("ca", nil, "a `FILE` of CAs to trust in place of the cluster's; may be repeated"), output.Flag(cmd)
	trusted := func() ([]*x509.Certificate, error) {
		if len(*caFiles) > 0 {
			return readCAs(cmd, *caFiles)
		}
		c, err := connect(kube)
		if err != nil {
			return nil, fmt.Errorf("%w\nTo work without a cluster, give --ca", err)
		}
		cas, _, err := c.trustedMakers(cmd)
		return cas, err
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		content, err := readInput(cmd, args[0])
		if err != nil {
			return err
		}
		certs, err := ekcert.Parse(content)
		if err != nil {
			return fmt.Errorf("%s: %s", args[0], brief.OneLine(err.Error()))
		}
		key, err := x509.MarshalPKIXPublicKey(certs[0].PublicKey)
		if err != nil {
			return fmt.Errorf("%s is not for a key of a TPM 2.0", args[0])
		}
		cas, err := trusted()
		if err != nil {
			return err
		}
		chip, hash := ekcert.ChipOf(certs[0]), enroll.HashKey(key)
		report := ekReport{EKHash: hash, Fingerprint: hash.Fingerprint(), Manufacturer: chip.Manufacturer, Model: chip.Model}
		chain, err := ekcert.NewRoots(cas).Verify(certs[0], certs[1:])
		if report.Verified = err == nil; report.Verified {
			for _, ca := range chain[1:] {
				report.Chain = append(report.Chain, ca.Subject.String())
			}
		} else {
			err = fmt.Errorf("not verified: %s", brief.OneLine(err.Error()))
		}
		return errors.Join(err, output.Print(cmd.OutOrStdout(), *format, report, printEK))
	}
	return cmd
}

func printEK(w io.Writer, r ekReport) {
	fmt.Fprintf(w, "EK hash:      %s\nFingerprint:  %s\n", r.EKHash, r.Fingerprint)
	if r.Manufacturer != "" {
		fmt.Fprintf(w, "TPM:          %s\n", brief.OneLine(r.Manufacturer+" "+r.Model))
	}
	for _, subject := range r.Chain {
		fmt.Fprintf(w, "Verified by:  %s\n", brief.OneLine(subject))
	}
}
