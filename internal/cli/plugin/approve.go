package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/node"
)

var joinRequestsResource = v1alpha3.GroupVersion.WithResource("joinrequests")

// approver is the command line of approve.
type approver struct {
	cmd                         *cobra.Command
	known, create, allowKeyFile bool
	// labels are for the Machines that it creates.
	labels map[string]string
}

type approvals struct {
	// Waiting is the queue, if nothing was named. Approved is what this run has approved.
	Waiting  []v1alpha3.JoinRequest `json:"waiting,omitempty"`
	Approved []v1alpha3.JoinRequest `json:"approved,omitempty"`
}

func approveCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve [FINGERPRINT...]",
		Short: "Admit hosts that wait without a token, or list them",
		Long: `Admit a waiting host under the name that it asks for, and create its Machine if there is none.

Anyone who can reach the controller can ask, under any name and serial number. Only the fingerprint is proved, so take
it from the host itself, where ` + "`berth join`, `berth status` and `berth tpm info`" + ` print it.`,
		Example: `  kubectl berth approve
  kubectl berth approve 20ba-7424-0b07-1c2d-3e4f --site shop-12

  # After Machines were applied again, or restored without their status
  kubectl berth approve --known`,
		ValidArgsFunction: completeName(kube, joinRequestsResource),
	}
	a := approver{cmd: cmd}
	f := cmd.Flags()
	f.BoolVar(&a.known, "known", false, "approve each host whose Node still bears the controller's mark of its key")
	f.BoolVar(&a.create, "create", false, "with --known: create the Machines that are gone, without their former labels and taints")
	f.BoolVar(&a.allowKeyFile, "allow-key-file", false, "also approve a host that keeps its key in a file instead of a TPM")
	labels, site := f.StringSlice("label", nil, "`KEY=VALUE` for a new Machine; may be repeated"), f.String("site", "", "the `SITE` of a new Machine")
	format := output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var ms mistakes
		if a.labels = parsePairs("label", *labels, node.CheckLabel, &ms); *site != "" {
			a.labels[v1alpha3.MachineSiteLabelKey] = *site
			ms.check("site", node.CheckLabel(v1alpha3.MachineSiteLabelKey, *site))
		}
		if a.known && len(args) > 0 {
			ms.check("known", errors.New("cannot be combined with a FINGERPRINT"))
		}
		if err := ms.err(); err != nil {
			return err
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		report, err := a.run(c, args)
		if err != nil && report.Approved == nil {
			return err
		}
		return errors.Join(err, output.Print(cmd.OutOrStdout(), *format, report, printApprovals))
	}
	return cmd
}

func (a approver) run(c *cluster, fingerprints []string) (report approvals, err error) {
	waiting, err := listAll(a.cmd.Context(), c, joinRequestsResource, metav1.ListOptions{}, func(r *v1alpha3.JoinRequest) bool { return !a.known || r.Status.Known })
	if err != nil || (!a.known && len(fingerprints) == 0) {
		return approvals{Waiting: waiting}, err
	}
	var chosen []v1alpha3.JoinRequest
	for _, text := range fingerprints {
		i := slices.IndexFunc(waiting, func(r v1alpha3.JoinRequest) bool { return isFingerprintOf(text, r) })
		if i < 0 {
			return report, fmt.Errorf("nothing was done, since no host waits with the fingerprint %.80q; `%s` lists those that do", text, kubectlLine(a.cmd, "berth", "approve"))
		}
		chosen = append(chosen, waiting[i])
	}
	if a.known {
		chosen = waiting
	}
	machines, err := listAll[v1alpha3.Machine](a.cmd.Context(), c, machinesResource, metav1.ListOptions{}, nil)
	if err != nil {
		return report, err
	}
	existing, claimed := map[string]*v1alpha3.Machine{}, map[string]string{}
	for i := range machines {
		existing[machines[i].Name] = &machines[i]
	}
	for _, r := range chosen {
		name := r.Spec.MachineName
		if claimed[name] = cmp.Or(claimed[name], r.Name); claimed[name] != r.Name {
			return report, fmt.Errorf("nothing was done, since both %s and %s ask to be Machine %s", claimed[name], r.Name, name)
		}
		if err := a.check(r, existing[name]); err != nil {
			return report, fmt.Errorf("nothing was done, since %s %w", r.Name, err)
		}
	}
	for _, r := range chosen {
		if err := a.approve(c, r, existing[r.Spec.MachineName] == nil); err != nil {
			return report, fmt.Errorf("approve %s: %w\nOnce the cause is gone, run the same command again", r.Name, err)
		}
		r.Spec.Approved = true
		report.Approved = append(report.Approved, r)
	}
	return report, nil
}

// isFingerprintOf takes a fingerprint in any case and grouping, or the key's whole hash.
func isFingerprintOf(text string, r v1alpha3.JoinRequest) bool {
	if hash, err := enroll.ParseHash(text); err == nil {
		return string(hash) == r.Spec.KeyHash
	}
	bare := strings.NewReplacer("-", "", " ", "", ":", "")
	return strings.EqualFold(bare.Replace(strings.TrimSpace(text)), bare.Replace(enroll.Hash(r.Spec.KeyHash).Fingerprint()))
}

const bareMachine = "a new one takes the old one's labels and taints off its Node, and is outside the policies and configurations that selected it"

func (a approver) check(r v1alpha3.JoinRequest, m *v1alpha3.Machine) error {
	allowed := a.allowKeyFile || r.Status.Known || (m != nil && m.Spec.Identity != nil && m.Spec.Identity.AllowKeyFile)
	switch {
	case m != nil && m.HostKey() != "" && m.HostKey() != r.Spec.KeyHash:
		return fmt.Errorf("asks to be Machine %s, which is bound to another key; if this host replaces that one, first run `%s`",
			m.Name, kubectlLine(a.cmd, "berth", "forget-key", m.Name))
	case r.Spec.KeyType != v1alpha3.KeyTypeTPM && !allowed:
		return errors.New("has no TPM, and whoever copies its key file can pose as it; to accept that, add --allow-key-file")
	case m == nil && a.known && !a.create:
		return fmt.Errorf("asks to be Machine %s, which is gone. Apply your Machines first, or add --create; %s", r.Spec.MachineName, bareMachine)
	case m == nil && r.Status.Known:
		say(a.cmd, "Machine %s is gone, and %s.", r.Spec.MachineName, bareMachine)
	case m != nil && len(a.labels) > 0:
		say(a.cmd, "Machine %s exists, and keeps the labels that it has.", m.Name)
	}
	return nil
}

func (a approver) approve(c *cluster, r v1alpha3.JoinRequest, create bool) error {
	ctx := a.cmd.Context()
	if create {
		m := &v1alpha3.Machine{ObjectMeta: metav1.ObjectMeta{Name: r.Spec.MachineName, Labels: a.labels}}
		if err := c.create(ctx, "Machine", m); err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("create its Machine: %w", err)
		}
	}
	// The UID is that of the request which was seen. A host that changes its name gets another.
	patch := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "spec": {"approved": true}}`, r.UID)
	_, err := c.dynamic.Resource(joinRequestsResource).Patch(ctx, r.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	return err
}

func printApprovals(out io.Writer, r approvals) {
	for _, request := range r.Approved {
		fmt.Fprintf(out, "Approved %s as Machine %s. The host joins when it next asks.\n", request.Name, request.Spec.MachineName)
	}
	if len(r.Waiting) == 0 {
		if len(r.Approved) == 0 {
			fmt.Fprintln(out, "No such host is waiting.")
		}
		return
	}
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	defer w.Flush()
	fmt.Fprintln(w, "FINGERPRINT\tMACHINE\tSERIAL\tMACS\tFROM\tKEY\tKNOWN\tAPPROVED")
	for _, request := range r.Waiting {
		status, key := request.Status, string(request.Spec.KeyType)
		if status.Certificate != nil {
			key += ", certificate " + strings.ToLower(string(status.Certificate.State))
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%t\t%t\n", request.Name, request.Spec.MachineName, cmp.Or(brief.OneLine(status.SerialNumber), none),
			cmp.Or(strings.Join(status.MACs, ","), none), status.Address, key, status.Known, request.Spec.Approved)
	}
}
