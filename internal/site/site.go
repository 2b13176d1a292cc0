// Package site decides which Site a node belongs to, which addresses its pods get, and what other nodes are told of
// it. It is pure.
package site

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cidr"
)

const (
	defaultPriority   = 100
	defaultMultiplier = 3
	defaultInterval   = 10 * time.Second
	minInterval       = 100 * time.Millisecond
	maxInterval       = time.Hour
	// maxRanges bounds each list that is copied into every slice.
	maxRanges = 256
)

// Site is a Site's spec, read.
type Site struct {
	Name string
	// Invalid names every mistake. With one, only Name and PodNetwork and the node ranges that could be read count.
	Invalid error
	// PodNetwork says that Berth is the CNI.
	PodNetwork bool

	nodes   []netip.Prefix
	network v1alpha3.SiteNetwork
	// pools are those that ranges are given from, the first to try first.
	pools []pool
}

type pool struct {
	priority int32
	names    []*regexp.Regexp
	// families has the blocks of each IP family, in the order in which the spec first names one.
	families [][]source
}

// source is a range to cut blocks of one prefix length from.
type source struct {
	within netip.Prefix
	bits   int
}

func (p pool) serves(node string) bool {
	return len(p.names) == 0 || slices.ContainsFunc(p.names, func(r *regexp.Regexp) bool { return r.MatchString(node) })
}

type faults []string

func (f *faults) check(field string, err error) {
	if err != nil {
		*f = append(*f, field+": "+err.Error())
	}
}

func (f *faults) ranges(field string, texts []string) []netip.Prefix {
	if len(texts) > maxRanges {
		f.check(field, fmt.Errorf("has more than %d ranges", maxRanges))
		return nil
	}
	for i, text := range texts {
		_, err := cidr.Parse(text)
		f.check(fmt.Sprintf("%s[%d]", field, i), err)
	}
	return cidr.Valid(texts)
}

// Read checks a Site and fills in its defaults.
func Read(object *v1alpha3.Site) *Site {
	var f faults
	spec := object.Spec
	if len(validation.IsValidLabelValue(object.Name)) > 0 {
		f.check("metadata.name", errors.New("is longer than the 63 characters that a label can hold"))
	}
	s := &Site{Name: object.Name, PodNetwork: spec.ManageCniPlugin == nil || *spec.ManageCniPlugin, nodes: f.ranges("spec.nodeCidrs", spec.NodeCidrs)}
	s.network = v1alpha3.SiteNetwork{
		TunnelProtocol:     valueOr(spec.TunnelProtocol, v1alpha3.TunnelProtocolAuto),
		TunnelMTU:          valueOr(spec.TunnelMTU, 0),
		NonMasqueradeCIDRs: cidr.Texts(f.ranges("spec.nonMasqueradeCIDRs", spec.NonMasqueradeCIDRs)),
		LocalCIDRs:         cidr.Texts(f.ranges("spec.localCidrs", spec.LocalCIDRs)),
	}
	if h := valueOr(spec.HealthCheckSettings, v1alpha3.HealthCheckSettings{}); valueOr(h.Enabled, true) {
		const field = "spec.healthCheckSettings."
		every := max(f.interval(field+"transmitInterval", h.TransmitInterval), f.interval(field+"receiveInterval", h.ReceiveInterval))
		s.network.ProbeMilliseconds = int32(cmp.Or(every, defaultInterval).Milliseconds())
		s.network.DetectMultiplier = valueOr(h.DetectMultiplier, defaultMultiplier)
	}
	var all cidr.Set
	for i, a := range spec.PodCidrAssignments {
		field := fmt.Sprintf("spec.podCidrAssignments[%d].", i)
		blocks := f.ranges(field+"cidrBlocks", a.CidrBlocks)
		if all.Add(blocks...); spec.PodCIDRAssignmentEnabled(a) {
			s.pools = append(s.pools, f.pool(field, a, blocks))
		}
	}
	if s.network.PodCIDRs = cidr.Texts(all); len(all) > maxRanges {
		f.check("spec.podCidrAssignments", fmt.Errorf("has more than %d ranges", maxRanges))
	}
	if i := slices.IndexFunc(s.nodes, all.Covers); i >= 0 {
		f.check("spec.podCidrAssignments", fmt.Errorf("a pool holds %s, which is for nodes", s.nodes[i]))
	}
	slices.SortStableFunc(s.pools, func(a, b pool) int { return cmp.Compare(a.priority, b.priority) })
	if len(f) > 0 {
		s.Invalid = errors.New(strings.Join(f, "; "))
	}
	return s
}

func (f *faults) interval(field string, value *intstr.IntOrString) time.Duration {
	if value == nil {
		return 0
	}
	text := strings.TrimSpace(value.String())
	if _, err := strconv.Atoi(text); err == nil {
		text += "ms"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < minInterval || d > maxInterval {
		f.check(field, fmt.Errorf("%.40q is not a time from %s to %s", value, minInterval, maxInterval))
	}
	return d
}

func (f *faults) pool(field string, a v1alpha3.PodCidrAssignment, blocks []netip.Prefix) pool {
	p := pool{priority: valueOr(a.Priority, defaultPriority)}
	for i, text := range a.NodeRegex {
		r, err := regexp.Compile(text)
		f.check(fmt.Sprintf("%snodeRegex[%d]", field, i), err)
		p.names = append(p.names, r)
	}
	sizes := valueOr(a.NodeBlockSizes, v1alpha3.NodeBlockSizes{})
	for _, block := range blocks {
		size, bits := "ipv6", cmp.Or(int(sizes.IPv6), block.Bits()+16)
		if block.Addr().Is4() {
			size, bits = "ipv4", cmp.Or(int(sizes.IPv4), 24)
		}
		// The first two addresses and the last are not for pods.
		if longest := block.Addr().BitLen() - 2; bits < block.Bits() || bits > longest {
			f.check(field+"nodeBlockSizes."+size, fmt.Errorf("is %d, and must be from %d to %d for the pool %s", bits, block.Bits(), longest, block))
		}
		if !block.Addr().IsGlobalUnicast() {
			f.check(field+"cidrBlocks", fmt.Errorf("%s holds addresses that no pod can have", block))
		}
		i := slices.IndexFunc(p.families, func(family []source) bool { return family[0].within.Addr().Is4() == block.Addr().Is4() })
		if i < 0 {
			i, p.families = len(p.families), append(p.families, nil)
		}
		p.families[i] = append(p.families[i], source{block, bits})
	}
	return p
}

func valueOr[T any](p *T, otherwise T) T {
	if p == nil {
		return otherwise
	}
	return *p
}
