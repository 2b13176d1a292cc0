package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
)

var revokedKeysResource = v1alpha3.GroupVersion.WithResource("revokedkeys")

// manifest is an object as it is kept in Git.
type manifest[Spec any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

func exportCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [MACHINE... | -l SELECTOR]",
		Short: "Print Machines with their pins in the spec, for Git",
		Long: `Print Machines as YAML, with what is pinned in their status moved into their spec: the host's key, its SSH host keys
and its BMC's certificate. Applied again after a loss, they admit the same hosts without a token or an approval. They
hold no secret. An export of all Machines includes the RevokedKeys.`,
		Example:           "  kubectl berth export >machines.yaml",
		ValidArgsFunction: completeName(kube, machinesResource),
	}
	selector := cmd.Flags().StringP("selector", "l", "", "export the Machines whose labels match `SELECTOR`")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if *selector != "" && len(names) > 0 {
			return errors.New("give either MACHINEs or -l SELECTOR")
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		machines, err := listAll(cmd.Context(), c, machinesResource, metav1.ListOptions{LabelSelector: *selector},
			func(m *v1alpha3.Machine) bool { return len(names) == 0 || slices.Contains(names, m.Name) })
		if err != nil {
			return err
		}
		for _, name := range names {
			if !slices.ContainsFunc(machines, func(m v1alpha3.Machine) bool { return m.Name == name }) {
				return fmt.Errorf("there is no Machine %.80q", name)
			}
		}
		var revoked []v1alpha3.RevokedKey
		if *selector == "" && len(names) == 0 {
			if revoked, err = listAll[v1alpha3.RevokedKey](cmd.Context(), c, revokedKeysResource, metav1.ListOptions{}, nil); err != nil {
				return err
			}
		}
		for _, k := range revoked {
			if len(k.Status.BarredNodes) > 0 {
				k.Spec.NodeName = cmp.Or(k.Spec.NodeName, k.Status.BarredNodes[0])
			}
			err = cmp.Or(err, printManifestOf(cmd.OutOrStdout(), k.TypeMeta, k.ObjectMeta, k.Spec))
		}
		for _, m := range machines {
			err = cmp.Or(err, printManifestOf(cmd.OutOrStdout(), m.TypeMeta, m.ObjectMeta, withPins(&m)))
		}
		return err
	}
	return cmd
}

func printManifestOf[Spec any](w io.Writer, kind metav1.TypeMeta, object metav1.ObjectMeta, spec Spec) error {
	maps.DeleteFunc(object.Annotations, func(key, _ string) bool {
		return key == corev1.LastAppliedConfigAnnotation || strings.HasPrefix(key, "berth."+v1alpha3.GroupVersion.Group+"/")
	})
	text, err := yaml.Marshal(manifest[Spec]{kind, metav1.ObjectMeta{Name: object.Name, Labels: object.Labels, Annotations: object.Annotations}, spec})
	if err == nil {
		_, err = fmt.Fprintf(w, "---\n%s", text)
	}
	return err
}

// withPins leaves alone whatever the spec pins already.
func withPins(m *v1alpha3.Machine) v1alpha3.MachineSpec {
	spec := &m.Spec
	if _, listed := m.ListedKey(); listed == "" && m.Status.Identity != nil {
		if spec.Identity = cmp.Or(spec.Identity, &v1alpha3.IdentitySpec{}); m.Status.Identity.KeyType == v1alpha3.KeyTypeTPM {
			spec.Identity.EKHash = m.HostKey()
		} else {
			spec.Identity.KeyFileHash = m.HostKey()
		}
	}
	if seen := m.Status.SSH; seen != nil && spec.SSH != nil {
		if spec.SSH.Fingerprint = cmp.Or(spec.SSH.Fingerprint, seen.Fingerprint); spec.SSH.Bastion != nil {
			spec.SSH.Bastion.Fingerprint = cmp.Or(spec.SSH.Bastion.Fingerprint, seen.BastionFingerprint)
		}
	}
	if seen, netboot := m.Status.Redfish, spec.Netboot(); seen != nil && netboot != nil && netboot.Redfish != nil {
		netboot.Redfish.CertFingerprint = cmp.Or(netboot.Redfish.CertFingerprint, seen.CertFingerprint)
	}
	return *spec
}
