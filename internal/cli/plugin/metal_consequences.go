package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	metalorder "github.com/berth-project/berth/internal/metal/order"
)

var protocolNames = map[string]string{
	v1alpha3.PXEBootProtocolPXE: "PXE", v1alpha3.PXEBootProtocolHTTP: "UEFI HTTP boot", v1alpha3.PXEBootProtocolVirtualMedia: "virtual media",
}

// metalConsequences is consequences for the kinds that go through a BMC, none of which drains.
func (o *order) metalConsequences(c *cluster, machines []v1alpha3.Machine) ([]string, error) {
	lines, kind := o.scope(machines, len(machines)), o.op.Spec.OperationKind
	if kind == v1alpha3.OperationHostReplace {
		erased, err := o.erasures(c, machines)
		if err != nil {
			return nil, err
		}
		lines = append(lines, erased...)
	} else if patience := o.parameters.Metal.Shutdown; patience > 0 {
		lines = append(lines, fmt.Sprintf("The OS has %s to shut down. Then the power is cut, and data that is not yet on disk is lost.", patience))
	} else {
		lines = append(lines, "Pods get no warning, and data that is not yet on disk is lost.")
	}
	return append(lines, o.undrained(c, machines)...), nil
}

// erasures says what a HostReplace overwrites, and with what. It refuses to queue one erasure behind another, as
// running the command again after Ctrl-C would.
func (o *order) erasures(c *cluster, machines []v1alpha3.Machine) (lines []string, err error) {
	others, err := o.replacesUnderWay(c, machines)
	if err != nil {
		return nil, err
	}
	if len(others) > 0 {
		return nil, fmt.Errorf("nothing was done, since a HostReplace is under way (%s), and another would erase the disk again\nTo follow it:\n  %s\nTo cancel it:\n  %s",
			some(others), o.kubectl("get", others[0], "--watch"), o.kubectl("delete", others[0]))
	}
	settings, err := c.replacements(o.cmd.Context(), machines)
	if err != nil {
		return nil, err
	}
	for _, g := range groupBy(machines, func(m v1alpha3.Machine) string {
		s := settings[m.Name]
		return printable(fmt.Sprintf("%s gets %s, by %s", cmp.Or(s.TargetDisk, "the only eligible disk"), s.Image, protocolNames[s.TargetBootProtocol()]))
	}) {
		lines = append(lines, nameMachines(g.items)+": "+g.key)
	}
	lines = append(oneScreen(lines), "All data on that disk is lost, that of workloads too. Other disks are left alone.")
	if manual := only(machines, func(m *v1alpha3.Machine) bool { return bmcOf(m) == nil }); len(manual) > 0 {
		lines = append(lines, fmt.Sprintf("There is no BMC for %s: when the operation waits for the host, power it on or restart it yourself, and have it boot from the network.",
			nameMachines(manual)))
	}
	return lines, nil
}

func only(machines []v1alpha3.Machine, keep func(*v1alpha3.Machine) bool) []v1alpha3.Machine {
	return slices.DeleteFunc(slices.Clone(machines), func(m v1alpha3.Machine) bool { return !keep(&m) })
}

// replacesUnderWay names the unfinished HostReplaces of these Machines, and of the order's own selector.
func (o *order) replacesUnderWay(c *cluster, machines []v1alpha3.Machine) (refs []string, err error) {
	metal := map[string]bool{}
	for _, m := range only(machines, func(m *v1alpha3.Machine) bool { return m.Spec.Netboot() != nil }) {
		metal[m.Name] = true
	}
	if len(metal) == 0 {
		return nil, nil
	}
	var options metav1.ListOptions
	if name := o.op.Spec.MachineRef; name != "" {
		options.FieldSelector = "spec.machineRef=" + name
	}
	_, err = listAll(o.cmd.Context(), c, operationsResource, options, func(op *v1alpha3.MachineOperation) bool {
		same := metal[op.Spec.MachineRef] || (op.Spec.MachineSelector != nil && equality.Semantic.DeepEqual(op.Spec.MachineSelector, o.op.Spec.MachineSelector))
		if same && op.Spec.OperationKind == v1alpha3.OperationHostReplace && !op.Status.IsTerminal() && op.DeletionTimestamp == nil {
			refs = append(refs, operationRef(op))
		}
		return false
	})
	return refs, err
}

func desiredVersion(m *v1alpha3.Machine) string {
	return cmp.Or(m.Status.DesiredConfiguration, &v1alpha3.MachineConfigurationRefStatus{}).VersionName
}

// replacements works out each Machine's settings, by its name, as the metal controller will.
func (c *cluster) replacements(ctx context.Context, machines []v1alpha3.Machine) (map[string]*v1alpha3.PXESpec, error) {
	config, err := c.storedConfig(ctx)
	if apierrors.IsForbidden(err) {
		// Whoever may order operations need not be allowed to read the settings, and this image is not shown.
		config.Metal.NetbootImage = "unknown"
	} else if err != nil {
		return nil, err
	}
	shared := map[string]*v1alpha3.MachineConfigurationHostSpec{}
	for _, g := range groupBy(machines, func(m v1alpha3.Machine) string { return desiredVersion(&m) }) {
		if g.key == "" {
			continue
		}
		live, err := c.dynamic.Resource(versionsResource).Get(ctx, g.key, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("nothing was done, since the OS image of %s is not known: %w", nameMachines(g.items), err)
		}
		version, err := decode[v1alpha3.MachineConfigurationVersion](live)
		if err != nil {
			return nil, err
		}
		shared[g.key] = version.Spec.Template.Host
	}
	settings := map[string]*v1alpha3.PXESpec{}
	return settings, checkEach(machines, func(m *v1alpha3.Machine) error {
		r, err := metalorder.Replace(m, shared[desiredVersion(m)], config.Metal)
		if err != nil {
			return fmt.Errorf("%s of Machine %s: %w", netbootField(m), m.Name, err)
		}
		settings[m.Name] = r.Netboot
		return nil
	})
}

// undrained warns of the pods that go down with their hosts. It is advice, so not being allowed to look stops nothing.
func (o *order) undrained(c *cluster, machines []v1alpha3.Machine) []string {
	var names []string
	for _, m := range machines {
		names = append(names, cmp.Or(cmp.Or(m.Status.Bootstrap, &v1alpha3.BootstrapStatus{}).NodeName, m.NodeName()))
	}
	busy, pods, err := c.busyNodes(o.cmd.Context(), names)
	if err != nil {
		return []string{"Nothing is drained, and it is not known whether pods run there: " + printable(err.Error())}
	}
	if len(busy) == 0 {
		return nil
	}
	what, nodes := "Node "+busy[0]+" is Ready, and goes", busy[0]
	if len(busy) > 1 {
		what, nodes = fmt.Sprintf("%d Nodes (%s) are Ready, and go", len(busy), atMost(machinesShown, busy)), "NODE"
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
	var nodeOptions metav1.ListOptions
	podOptions := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	if len(names) == 1 {
		nodeOptions.FieldSelector = "metadata.name=" + names[0]
		podOptions.FieldSelector += ",spec.nodeName=" + names[0]
	}
	podsOn := map[string]int{}
	_, err = listAll(ctx, c, corev1.SchemeGroupVersion.WithResource("nodes"), nodeOptions, func(n *corev1.Node) bool {
		if slices.Contains(names, n.Name) && slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			podsOn[n.Name] = 0
		}
		return false
	})
	if err != nil || len(podsOn) == 0 {
		return nil, 0, err
	}
	_, err = listAll(ctx, c, corev1.SchemeGroupVersion.WithResource("pods"), podOptions, func(pod *corev1.Pod) bool {
		if _, ready := podsOn[pod.Spec.NodeName]; ready && evictable(pod) {
			podsOn[pod.Spec.NodeName]++
			pods++
		}
		return false
	})
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return podsOn[name] == 0 }), pods, err
}
