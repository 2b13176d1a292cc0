package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cidr"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/site"
)

var (
	sitesResource = v1alpha3.GroupVersion.WithResource("sites")
	// poolsFrom is where a pool is sought, clear of the ranges that installers and routers usually take.
	poolsFrom, firstPool = netip.MustParsePrefix("10.128.0.0/9"), netip.MustParseAddr("10.200.0.0")
	protocols            = []v1alpha3.TunnelProtocol{
		v1alpha3.TunnelProtocolAuto, v1alpha3.TunnelProtocolNone, v1alpha3.TunnelProtocolVXLAN,
		v1alpha3.TunnelProtocolGENEVE, v1alpha3.TunnelProtocolIPIP, v1alpha3.TunnelProtocolWireGuard,
	}
)

type siteFlags struct {
	nodes, pods             []string
	tunnel                  string
	otherCNI, metal, dryRun bool
}

func siteCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	create := &cobra.Command{
		Use:   "create NAME --node-cidr RANGE",
		Short: "Make a Site, whose nodes get a pod network with nothing else installed",
		Long: `Make a Site. Machines belong to it by their site label, or else by an address within --node-cidr.

If the cluster gives Nodes their pod ranges, the Site takes those. Otherwise it gets a pool of its own: a free /16 unless
--pod-cidr names one.`,
		Example: `  kubectl berth site create shop-12 --node-cidr 192.168.12.0/24
  kubectl berth site create rack-a --node-cidr 10.1.0.0/22 --tunnel WireGuard --dry-run > rack-a.yaml`,
		Args: cobra.ExactArgs(1),
	}
	var f siteFlags
	flags := create.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&f.nodes, "node-cidr", nil, "`RANGE` that holds the nodes' addresses; may be repeated")
	flags.StringSliceVar(&f.pods, "pod-cidr", nil, "`RANGE` to give pods their addresses from; may be repeated, and may be IPv6")
	flags.StringVar(&f.tunnel, "tunnel", "Auto", "`PROTOCOL` between nodes: Auto, None, VXLAN, GENEVE, IPIP or WireGuard")
	flags.BoolVar(&f.otherCNI, "other-cni", false, "leave the pod network to the cluster's own CNI")
	flags.BoolVar(&f.metal, "metal", false, "run a metal controller in the Site")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the Site as YAML, and make nothing")
	format := output.Flag(create)
	create.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := f.site(args[0])
		if err != nil {
			return err
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		if err := c.completeSite(cmd, s); err != nil {
			return err
		}
		if err := site.Read(s).Invalid; err != nil {
			return fmt.Errorf("nothing was done: %w", err)
		}
		if !f.dryRun {
			if err := c.create(cmd.Context(), "Site", s); err != nil {
				return fmt.Errorf("create Site %s: %w", s.Name, err)
			}
		}
		return output.Print(cmd.OutOrStdout(), *format, s, func(w io.Writer, s *v1alpha3.Site) {
			if f.dryRun {
				text, _ := yaml.Marshal(s) // It has just been read as a Site.
				fmt.Fprint(w, string(text))
				return
			}
			fmt.Fprintf(w, "Site %s is made. To add a host to it:\n  %s\n", s.Name, kubectlLine(cmd, "berth", "token", "create", "--site", s.Name))
		})
	}
	cmd := group(&cobra.Command{Use: "site", Short: "Make Sites"})
	cmd.AddCommand(create)
	return cmd
}

func (f siteFlags) site(name string) (*v1alpha3.Site, error) {
	if len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) > 0 {
		return nil, fmt.Errorf("%.80q cannot name a Site; use at most 63 small letters, digits, dashes and dots", name)
	}
	var ms mistakes
	ranges := func(flag string, texts []string) []string {
		for _, text := range texts {
			_, err := cidr.Parse(text)
			ms.check(flag, err)
		}
		return cidr.Texts(cidr.Valid(texts))
	}
	s := &v1alpha3.Site{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha3.GroupVersion.String(), Kind: "Site"}, ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1alpha3.SiteSpec{
			NodeCidrs: ranges("node-cidr", f.nodes), PodCidrAssignments: []v1alpha3.PodCidrAssignment{{CidrBlocks: ranges("pod-cidr", f.pods)}},
			ManageCniPlugin: new(!f.otherCNI),
		},
	}
	if len(f.nodes) == 0 {
		ms.check("node-cidr", errors.New("is needed, such as 192.168.12.0/24"))
	}
	if i := slices.IndexFunc(protocols, func(p v1alpha3.TunnelProtocol) bool { return strings.EqualFold(string(p), f.tunnel) }); i >= 0 {
		s.Spec.TunnelProtocol = &protocols[i]
	} else {
		ms.check("tunnel", fmt.Errorf("must be one of %v", protocols))
	}
	// The schema would turn Gantry on, which Berth does not have.
	s.Spec.Components.Gantry = &v1alpha3.GantryComponentSpec{SiteComponentSpec: v1alpha3.SiteComponentSpec{Enabled: new(false)}}
	if f.metal {
		s.Spec.Components.Metalman = &v1alpha3.MetalmanComponentSpec{SiteComponentSpec: v1alpha3.SiteComponentSpec{Enabled: new(true)}}
	}
	return s, ms.err()
}

// completeSite finds the Site's pool, and whether the cluster or Berth is to cut it up. Both must not: a controller
// manager that gives out ranges fails to start if a Node has one from elsewhere.
func (c *cluster) completeSite(cmd *cobra.Command, s *v1alpha3.Site) error {
	ctx, pool := cmd.Context(), &s.Spec.PodCidrAssignments[0]
	settings, err := c.storedConfig(ctx)
	if err != nil {
		return err
	}
	others, err := listAll[v1alpha3.Site](ctx, c, sitesResource, metav1.ListOptions{}, nil)
	if err != nil {
		return err
	}
	taken, berths := cidr.SetOf(cidr.Valid(slices.Concat(settings.ClusterRanges, s.Spec.NodeCidrs))...), cidr.Set{}
	for _, other := range others {
		if other.Name == s.Name {
			return fmt.Errorf("there is a Site %s already; change it with `%s`", s.Name, kubectlLine(cmd, "edit", "site", s.Name))
		}
		taken.Add(cidr.Valid(other.Spec.NodeCidrs)...)
		for _, a := range other.Spec.PodCidrAssignments {
			if taken.Add(cidr.Valid(a.CidrBlocks)...); other.Spec.PodCIDRAssignmentEnabled(a) {
				berths.Add(cidr.Valid(a.CidrBlocks)...)
			}
		}
	}
	ranges, sign, err := c.clustersOwnPool(ctx, berths, cidr.Valid(settings.ClusterRanges))
	switch {
	case err != nil:
		return err
	case sign != "":
		say(cmd, "The cluster gives Nodes their pod ranges (%s), so the Site takes those.", sign)
		if pool.AssignmentEnabled = new(false); pool.CidrBlocks == nil {
			pool.CidrBlocks = ranges
		}
		if pool.CidrBlocks == nil {
			return errors.New("nothing was done; give the cluster's whole range of pods, its --cluster-cidr, with --pod-cidr")
		}
	case pool.CidrBlocks == nil:
		free, found := taken.FirstFree(poolsFrom, firstPool, 16)
		if !found {
			return errors.New("nothing was done, since no /16 from 10.200.0.0 on is free; give a pool with --pod-cidr")
		}
		pool.CidrBlocks = []string{free.String()}
		say(cmd, "Its pods get addresses from %s, which has room for 256 nodes.", free)
	}
	return nil
}

// clustersOwnPool returns what shows that the cluster assigns ranges, if anything does, and from where if that is known.
func (c *cluster) clustersOwnPool(ctx context.Context, berths cidr.Set, known []netip.Prefix) (ranges []string, sign string, err error) {
	nodes, err := listAll(ctx, c, corev1.SchemeGroupVersion.WithResource("nodes"), metav1.ListOptions{}, func(n *corev1.Node) bool {
		return slices.ContainsFunc(cidr.Valid(n.Spec.PodCIDRs), func(p netip.Prefix) bool { return !berths.Covers(p) })
	})
	if err != nil {
		return nil, "", err
	}
	// kubeadm has the controller manager assign ranges whenever it is given a podSubnet.
	if ranges, sign, err = c.firstRanges(ctx, podRangeSources[:1]); err != nil || len(nodes) == 0 {
		return ranges, sign, err
	}
	own := cidr.SetOf(cidr.Valid(nodes[0].Spec.PodCIDRs)...)
	if ranges == nil {
		ranges = cidr.Texts(slices.DeleteFunc(known, func(p netip.Prefix) bool { return !own.Overlaps(p) }))
	}
	return ranges, cmp.Or(sign, "Node "+nodes[0].Name+" has "+nodes[0].Spec.PodCIDR), nil
}
