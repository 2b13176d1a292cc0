package plugin

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/util/cert"

	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/clusterconfig"
)

// maxMakers is what a ConfigMap holds, less room for its name.
const maxMakers = 1000 << 10

type makersReport struct {
	// Trusted holds the subject of each CA.
	Trusted []string `json:"trusted"`
}

func trustCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trust [FILE...]",
		Short: "Add the CAs of TPM manufacturers that the cluster trusts, or list them",
		Long: `Add CAs, in PEM or DER form, to the ConfigMap ` + clusterconfig.TPMRoots + `. Give each maker's roots, and the intermediates that
its TPMs do not hold themselves. Running hosts are judged again within minutes. Berth ships with none.`,
		Example: "  kubectl berth tpm trust infineon-root.crt infineon-ca-*.crt\n  kubectl berth tpm trust --replace makers.pem",
	}
	replace, format := cmd.Flags().Bool("replace", false, "trust only these, and no longer any other"), output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) (err error) {
		var given []*x509.Certificate
		if len(paths) > 0 {
			if given, err = readCAs(cmd, paths); err != nil {
				return err
			}
		} else if *replace {
			return errors.New("--replace needs a FILE; to trust no maker, delete the ConfigMap " + clusterconfig.TPMRoots)
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		cas, version, err := c.trustedMakers(cmd)
		if err != nil {
			return err
		}
		if given != nil {
			cas = append(slices.DeleteFunc(cas, func(ca *x509.Certificate) bool { return *replace || slices.ContainsFunc(given, ca.Equal) }), given...)
			if err := c.storeMakers(cmd, cas, version); err != nil {
				return fmt.Errorf("nothing was done: %w", err)
			}
		}
		report := makersReport{Trusted: []string{}}
		for _, ca := range cas {
			report.Trusted = append(report.Trusted, ca.Subject.String())
		}
		return output.Print(cmd.OutOrStdout(), *format, report, func(w io.Writer, r makersReport) {
			fmt.Fprintf(w, "Trusted CAs of TPM makers: %d\n", len(r.Trusted))
			for _, subject := range r.Trusted {
				if given == nil {
					fmt.Fprintln(w, " ", brief.OneLine(subject))
				}
			}
		})
	}
	return cmd
}

func (c *cluster) storeMakers(cmd *cobra.Command, cas []*x509.Certificate, version string) error {
	text, err := cert.EncodeCertificates(cas...)
	if err != nil {
		return err
	}
	if len(text) > maxMakers {
		return fmt.Errorf("the CAs come to more than the limit of %d KiB; give only those of your own hardware", maxMakers>>10)
	}
	configMaps := c.core.ConfigMaps(clusterconfig.Namespace)
	cm := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: clusterconfig.TPMRoots, ResourceVersion: version}, Data: map[string]string{clusterconfig.CAKey: string(text)},
	}
	if version == "" {
		_, err = configMaps.Create(cmd.Context(), cm, metav1.CreateOptions{FieldManager: fieldManager})
	} else {
		_, err = configMaps.Update(cmd.Context(), cm, metav1.UpdateOptions{FieldManager: fieldManager})
	}
	return err
}
