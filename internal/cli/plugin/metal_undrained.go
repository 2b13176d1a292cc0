package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/vitals"
)

// nodesAskedSingly is a rack or two. Up to there, a request for each Node is cheaper than all pods of a large cluster.
const nodesAskedSingly = 100

// undrained warns of the pods that go down with their hosts. It is advice, so not being allowed to look stops nothing.
func (o *order) undrained(c *cluster, machines []v1alpha3.Machine) []string {
	var names []string
	for _, m := range machines {
		names = append(names, cmp.Or(cmp.Or(m.Status.Bootstrap, &v1alpha3.BootstrapStatus{}).NodeName, m.NodeName()))
	}
	busy, pods, err := c.busyNodes(o.cmd.Context(), names)
	if err != nil {
		return []string{"Nothing is drained, and it is not known whether pods run there: " + brief.OneLine(err.Error())}
	}
	if len(busy) == 0 {
		return nil
	}
	what, nodes := "Node "+busy[0]+" is Ready, and goes", busy[0]
	if len(busy) > 1 {
		what, nodes = fmt.Sprintf("%d Nodes (%s) are Ready, and go", len(busy), brief.AtMost(machinesShown, busy)), "NODE"
	}
	return []string{
		fmt.Sprintf("%s down UNDRAINED with %s, whatever their PodDisruptionBudgets say. To move them first:", what, count(pods, "pod")),
		"  " + o.kubectl("drain", nodes, "--ignore-daemonsets", "--delete-emptydir-data"),
		"and afterwards:",
		"  " + o.kubectl("uncordon", nodes),
	}
}

// busyNodes returns those of the named Nodes that are Ready and have pods that a drain would evict, and how many.
func (c *cluster) busyNodes(ctx context.Context, names []string) (busy []string, pods int, err error) {
	var options metav1.ListOptions
	if len(names) == 1 {
		options.FieldSelector = "metadata.name=" + names[0]
	}
	podsOn := map[string]int{}
	_, err = listAll(ctx, c, corev1.SchemeGroupVersion.WithResource("nodes"), options, func(n *corev1.Node) bool {
		if slices.Contains(names, n.Name) && vitals.IsReady(n) {
			podsOn[n.Name] = 0
		}
		return false
	})
	if err != nil {
		return nil, 0, err
	}
	places := []string{"spec.nodeName!="}
	if len(podsOn) <= nodesAskedSingly {
		places = nil
		for name := range podsOn {
			places = append(places, "spec.nodeName="+name)
		}
	}
	for _, place := range places {
		options.FieldSelector = place + ",status.phase!=Succeeded,status.phase!=Failed"
		if _, err := listAll(ctx, c, corev1.SchemeGroupVersion.WithResource("pods"), options, func(pod *corev1.Pod) bool {
			if _, ready := podsOn[pod.Spec.NodeName]; ready && evictable(pod) {
				podsOn[pod.Spec.NodeName]++
				pods++
			}
			return false
		}); err != nil {
			return nil, 0, err
		}
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return podsOn[name] == 0 }), pods, nil
}
