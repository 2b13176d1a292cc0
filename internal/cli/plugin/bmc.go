package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/util/retry"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/redfish"
)

func bmcCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := group(&cobra.Command{Use: "bmc", Short: "Look at a BMC, or accept its new certificate"})
	cmd.AddCommand(bmcProbeCommand(), bmcAcceptCommand(kube))
	return cmd
}

// acceptance is the command line of `bmc accept`.
type acceptance struct {
	cmd         *cobra.Command
	fingerprint string
	yes         bool
	format      *output.Format
}

type acceptedCertificate struct {
	Machine         string `json:"machine"`
	CertFingerprint string `json:"certFingerprint,omitempty"`
	Changed         bool   `json:"changed"`
}

func bmcAcceptCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	a := acceptance{cmd: &cobra.Command{
		Use:   "accept MACHINE",
		Short: "Pin the new certificate of a Machine's BMC",
		Long: `Berth pins a BMC's certificate at the first contact, and sends no password to another. This shows the pinned certificate
and the one that was refused, and pins that one in its place. It needs no access to the BMC.`,
		Example:           "  kubectl berth bmc accept rack-7\n  kubectl berth bmc accept rack-7 --fingerprint sha256:9f86… --yes",
		ValidArgsFunction: completeName(kube, machinesResource),
	}}
	a.cmd.Flags().StringVar(&a.fingerprint, "fingerprint", "", "accept only the certificate with this SHA-256 `FINGERPRINT`, also before the BMC has shown it")
	a.cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask")
	a.format = output.Flag(a.cmd)
	a.cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) != 1 || len(validation.IsDNS1123Subdomain(args[0])) > 0 {
			return fmt.Errorf("give the name of one MACHINE\nSee `%s --help`", cmd.CommandPath())
		}
		if cmd.Flags().Changed("fingerprint") {
			if a.fingerprint, err = redfish.ParseFingerprint(a.fingerprint); err != nil {
				return fmt.Errorf("--fingerprint: %w", err)
			}
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		return a.run(c, args[0])
	}
	return a.cmd
}

func (a *acceptance) run(c *cluster, name string) error {
	_, m, err := a.read(c, name)
	if err != nil {
		return err
	}
	bmc, pins := bmcOf(m), pinsOf(m)
	if bmc == nil {
		return fmt.Errorf("there is no BMC in %s.redfish of Machine %s", netbootField(m), name)
	}
	inSpec, _ := redfish.ParseFingerprint(bmc.CertFingerprint) // The API server has checked it.
	pinned := cmp.Or(inSpec, pins.CertFingerprint)
	if pins.RefusedFingerprint == pinned {
		pins.RefusedFingerprint = "" // It has been accepted by an edit of the spec.
	}
	wanted := cmp.Or(a.fingerprint, pins.RefusedFingerprint)
	say(a.cmd, "The BMC of Machine %s, at %s\n  pinned:  %s\n  refused: %s", name, brief.OneLine(bmc.URL),
		brief.OneLine(cmp.Or(pinned, "none yet")), brief.OneLine(cmp.Or(pins.RefusedFingerprint, "none")))

	switch {
	case a.fingerprint != "" && pins.RefusedFingerprint != "" && a.fingerprint != pins.RefusedFingerprint:
		return fmt.Errorf("nothing was done, since the BMC has shown another certificate than %s. Find out why before you accept it", a.fingerprint)
	case wanted == "" || wanted == pinned:
		return output.Print(a.cmd.OutOrStdout(), *a.format, acceptedCertificate{Machine: name, CertFingerprint: pinned}, func(w io.Writer, _ acceptedCertificate) {
			fmt.Fprintln(w, "There is no other certificate to accept.")
		})
	case inSpec != "":
		return a.specWins(m, wanted)
	}
	say(a.cmd, "This pins %s, and the BMC's password goes to whoever has that certificate.", brief.OneLine(wanted))
	if a.fingerprint == "" {
		say(a.cmd, "A firmware update or a reset changes a BMC's certificate, but so does an impostor. Compare it with what the BMC itself shows.")
	}
	if !a.yes {
		if err := ask(a.cmd, c); err != nil {
			return err
		}
	}
	if err := a.pin(c, m, wanted); err != nil {
		return err
	}
	return output.Print(a.cmd.OutOrStdout(), *a.format, acceptedCertificate{name, wanted, true}, func(w io.Writer, _ acceptedCertificate) {
		fmt.Fprintf(w, "Pinned %s for Machine %s. Repeat any operation that the old pin has failed.\n", brief.OneLine(wanted), name)
	})
}

// specWins leaves the spec to its owner, who may keep it in Git.
func (a *acceptance) specWins(m *v1alpha3.Machine, wanted string) error {
	path := "/spec/host/netboot/redfish/certFingerprint"
	if m.Spec.PXE != nil {
		path = "/spec/pxe/redfish/certFingerprint"
	}
	patch := fmt.Sprintf(`[{"op":"replace","path":%q,"value":%q}]`, path, wanted)
	return fmt.Errorf("nothing was done, since %s.redfish.certFingerprint is set, and wins over any pin in the status\n"+
		"If the BMC itself shows the new certificate, change the field where you keep the Machine's manifest, or run:\n  %s",
		netbootField(m), kubectlLine(a.cmd, "patch", "machine", m.Name, "--type", "json", "-p", patch))
}

// pin writes only over the state that was shown. Others write the rest of the status all the time, hence the retry.
func (a *acceptance) pin(c *cluster, shown *v1alpha3.Machine, fingerprint string) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		live, m, err := a.read(c, shown.Name)
		if err != nil {
			return err
		}
		if m.UID != shown.UID || m.Generation != shown.Generation || pinsOf(m) != pinsOf(shown) {
			return errors.New("nothing was done, since the Machine or its BMC's certificate changed before you answered; run the command again")
		}
		unstructured.RemoveNestedField(live.Object, "status", "redfish", "refusedFingerprint")
		if err := unstructured.SetNestedField(live.Object, fingerprint, "status", "redfish", "certFingerprint"); err != nil {
			return err
		}
		if _, err := c.machines().UpdateStatus(a.cmd.Context(), live, metav1.UpdateOptions{FieldManager: fieldManager}); err != nil {
			return fmt.Errorf("pin the certificate: %w", err)
		}
		return nil
	})
}

func (a *acceptance) read(c *cluster, name string) (*unstructured.Unstructured, *v1alpha3.Machine, error) {
	live, err := c.machines().Get(a.cmd.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil, fmt.Errorf("there is no Machine %s; see `%s`", name, kubectlLine(a.cmd, "get", "machines"))
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read Machine %s: %w", name, err)
	}
	m, err := decode[v1alpha3.Machine](live)
	return live, m, err
}

func bmcOf(m *v1alpha3.Machine) *v1alpha3.RedfishSpec {
	return cmp.Or(m.Spec.Netboot(), &v1alpha3.PXESpec{}).Redfish
}

func pinsOf(m *v1alpha3.Machine) v1alpha3.RedfishStatus {
	return *cmp.Or(m.Status.Redfish, &v1alpha3.RedfishStatus{})
}
