package plugin

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/ekcert"
	"github.com/berth-project/berth/internal/textfile"
)

func tpmCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := group(&cobra.Command{Use: "tpm", Short: "Trust makers of TPMs, verify a certificate, or replay an event log"})
	cmd.AddCommand(trustCommand(kube), verifyEKCommand(kube), replayCommand())
	return cmd
}

// readInput reads a file of any kind, or standard input for "-".
func readInput(cmd *cobra.Command, path string) ([]byte, error) {
	from := cmd.InOrStdin()
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		from = f
	}
	content, err := io.ReadAll(io.LimitReader(from, textfile.MaxSize+1))
	if len(content) > textfile.MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB", path)
	}
	return content, err
}

// readCAs goes on past a certificate that it cannot use, and says so, since makers' collections often hold one.
func readCAs(cmd *cobra.Command, paths []string) (cas []*x509.Certificate, err error) {
	for _, path := range paths {
		content, err := readInput(cmd, path)
		if err != nil {
			return nil, err
		}
		found, err := ekcert.Parse(content)
		if err != nil {
			say(cmd, "Passing over what cannot be read in %s: %s", path, brief.OneLine(err.Error()))
		}
		for _, cert := range found {
			if !cert.IsCA {
				say(cmd, "Passing over a certificate in %s that is not a CA's, issued by %q.", path, cert.Issuer)
			} else if !slices.ContainsFunc(cas, cert.Equal) {
				cas = append(cas, cert)
			}
		}
	}
	if len(cas) == 0 {
		return nil, errors.New("nothing was done, since there is no certificate of a CA in " + strings.Join(paths, ", "))
	}
	return cas, nil
}

// trustedMakers returns the CAs that the cluster trusts, and the resource version of their ConfigMap if there is one.
func (c *cluster) trustedMakers(cmd *cobra.Command) (cas []*x509.Certificate, version string, err error) {
	if _, err := c.storedConfig(cmd.Context()); err != nil {
		return nil, "", err
	}
	cm, err := c.core.ConfigMaps(clusterconfig.Namespace).Get(cmd.Context(), clusterconfig.TPMRoots, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	files := clusterconfig.Files(cm.Data, cm.BinaryData)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		found, err := ekcert.Parse(files[name])
		if cas = append(cas, found...); err != nil {
			say(cmd, "The entry %s of ConfigMap %s: %s", name, cm.Name, brief.OneLine(err.Error()))
		}
	}
	return cas, cm.ResourceVersion, nil
}
