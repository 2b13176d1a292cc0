package plugin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/internal/clusterconfig"
)

// A rangeSource is a field, of a YAML document in a ConfigMap of kube-system, that lists ranges with commas. Nodes'
// own ranges are no source, since they tell nothing of the nodes to come.
type rangeSource struct {
	configMap, key string
	field          []string
}

var (
	serviceRangeSources = []rangeSource{{"kubeadm-config", "ClusterConfiguration", []string{"networking", "serviceSubnet"}}}
	podRangeSources     = []rangeSource{
		{"kubeadm-config", "ClusterConfiguration", []string{"networking", "podSubnet"}},
		{"kube-proxy", "config.conf", []string{"clusterCIDR"}},
	}
)

// discoverRanges fills in the ranges of Services and pods if none is set, and says where each came from.
func (c *cluster) discoverRanges(cmd *cobra.Command, config *clusterconfig.Config) error {
	if len(config.ClusterRanges) > 0 {
		return nil
	}
	add := func(whose string, ranges []string, from string) {
		if len(ranges) == 0 {
			say(cmd, "Found no range of %s' addresses. If hosts use a proxy, give all ranges with --cluster-cidr.", whose)
			return
		}
		say(cmd, "Found %s at %s (%s).", whose, strings.Join(ranges, ", "), from)
		config.ClusterRanges = append(config.ClusterRanges, ranges...)
	}
	ranges, err := c.serviceCIDRs(cmd.Context())
	from := "ServiceCIDR objects"
	if err == nil && len(ranges) == 0 {
		ranges, from, err = c.firstRanges(cmd.Context(), serviceRangeSources)
	}
	if err != nil {
		return err
	}
	add("Services", ranges, from)
	if ranges, from, err = c.firstRanges(cmd.Context(), podRangeSources); err != nil {
		return err
	}
	add("pods", ranges, from)
	return nil
}

// serviceCIDRs finds none before Kubernetes 1.33.
func (c *cluster) serviceCIDRs(ctx context.Context) (ranges []string, err error) {
	list, err := c.dynamic.Resource(networkingv1.SchemeGroupVersion.WithResource("servicecidrs")).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("look for the range of Services (or give --cluster-cidr): %w", err)
	}
	for _, item := range list.Items {
		cidrs, _, _ := unstructured.NestedStringSlice(item.Object, "spec", "cidrs")
		ranges = append(ranges, cidrs...)
	}
	return soundRanges(ranges), nil
}

func (c *cluster) firstRanges(ctx context.Context, sources []rangeSource) (ranges []string, from string, err error) {
	for _, s := range sources {
		data, err := c.configMap(ctx, metav1.NamespaceSystem, s.configMap)
		if err != nil {
			return nil, "", err
		}
		var document unstructured.Unstructured
		_ = yaml.Unmarshal([]byte(data[s.key]), &document.Object) // A hint that makes no sense counts as none.
		list, _, _ := unstructured.NestedString(document.Object, s.field...)
		if ranges = soundRanges(strings.Split(list, ",")); len(ranges) > 0 {
			return ranges, "ConfigMap kube-system/" + s.configMap, nil
		}
	}
	return nil, "", nil
}

func soundRanges(texts []string) (ranges []string) {
	for _, text := range texts {
		if clean, err := cleanRange(strings.TrimSpace(text)); err == nil && !slices.Contains(ranges, clean) {
			ranges = append(ranges, clean)
		}
	}
	return ranges
}
