package plugin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/metadata"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/resolve"
)

// addClusters adds the images that the cluster's hosts and its installation of Berth need.
func (s *imageSet) addClusters(cmd *cobra.Command, kube *genericclioptions.ConfigFlags, noMetal bool) error {
	ctx := cmd.Context()
	c, err := connect(kube)
	if err == nil {
		s.cluster, err = c.storedConfig(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w\nTo do without a cluster, name the images and add --offline", err)
	}
	machines, err := listAs[v1alpha3.MachineList](ctx, c.machines(), metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the Machines: %w", err)
	}
	lineages, err := c.lineages(ctx)
	if err != nil {
		return err
	}
	versions := versionsInUse(lineages)
	nodes, err := c.possibleNodes(ctx, machines.Items, versions)
	if err != nil {
		return fmt.Errorf("list the Nodes: %w", err)
	}
	sets, err := listAs[appsv1.DaemonSetList](ctx, c.dynamic.Resource(appsv1.SchemeGroupVersion.WithResource("daemonsets")), metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the DaemonSets: %w", err)
	}

	// One object's mistake must not keep the rest from being listed.
	add := func(image, use string, node bool) {
		if image == "" {
			return
		}
		if err := s.add(image, use, node); err != nil {
			say(cmd, "Left out (%s): %v", use, err)
		}
	}
	add(s.cluster.NodeImage, "node image", forNodes)
	add(node.Spec{SandboxImage: s.cluster.SandboxImage}.Sandbox(), "sandbox image", forPods)
	add(s.cluster.Controller.Image, "controller", forPods)
	for _, m := range machines.Items {
		if m.Spec.Agent != nil {
			add(m.Spec.Agent.Image, "node image of Machine "+m.Name, forNodes)
		}
	}
	for _, v := range versions {
		add(node.Spec{Image: assign.ImageOf(v.Spec.Template), ImageDigest: v.Spec.ImageDigest}.PullRef(), "node image of "+v.Name, forNodes)
		for _, image := range moduleImages(v, machines.Items) {
			add(image.ref, image.use, forNodes)
		}
		for _, static := range kubernetesOf(v.Spec.Template).StaticPods {
			var pod corev1.Pod
			if err := yaml.Unmarshal([]byte(static.Manifest), &pod); err != nil {
				say(cmd, "Left out (static pod %s of %s): %v", static.Name, v.Name, err)
			}
			for _, image := range podImages(pod.Spec) {
				add(image, "static pod "+static.Name+" of "+v.Name, forPods)
			}
		}
	}
	for _, set := range sets.Items {
		if pod := set.Spec.Template.Spec; fitsAny(pod, nodes) {
			for _, image := range podImages(pod) {
				add(image, "DaemonSet "+set.Namespace+"/"+set.Name, forPods)
			}
		}
	}
	metal := metalImages(s.cluster.Metal, machines.Items, versions)
	if noMetal && len(metal) > 0 {
		say(cmd, "Left out the netboot and OS images, which only the metal controller reads. For `images copy --from`, add --metal.")
		return nil
	}
	for _, image := range metal {
		add(image.ref, image.use, forPods)
	}
	return nil
}

type usedImage struct{ ref, use string }

// moduleImages returns those for the kernels that a version names, and that its configuration's Machines run.
func moduleImages(v v1alpha3.MachineConfigurationVersion, machines []v1alpha3.Machine) (images []usedImage) {
	modules, _ := resolve.KernelModules(v.Spec.Template)
	for _, module := range modules {
		kernels := map[string]bool{}
		for _, mapping := range module.Mappings {
			kernels[mapping.Literal] = true
		}
		for _, m := range machines {
			if ref := m.Status.DesiredConfiguration; ref != nil && v1alpha3.MachineConfigurationVersionName(ref.Name, v.Spec.Version) == v.Name {
				kernels[kernelOf(&m)] = true
			}
		}
		delete(kernels, "")
		for _, kernel := range slices.Sorted(maps.Keys(kernels)) {
			images = append(images, usedImage{module.For(kernel).Image, "kernel module " + module.Name + " of " + v.Name})
		}
	}
	return images
}

// metalImages returns the images that a HostReplace may fetch.
func metalImages(settings clusterconfig.Metal, machines []v1alpha3.Machine, versions []v1alpha3.MachineConfigurationVersion) []usedImage {
	images, ofVersion := []usedImage{{settings.NetbootImage, "netboot image"}}, map[string]string{}
	for _, v := range versions {
		if host := v.Spec.Template.Host; host != nil {
			ofVersion[v.Name] = host.Image
		}
	}
	// Only a bare-metal host's OS image is known to be in a registry.
	for _, m := range machines {
		if netboot := m.Spec.Netboot(); netboot != nil {
			disk := cmp.Or(cmp.Or(m.Spec.Host, &v1alpha3.HostSpec{}).Image, ofVersion[desiredVersion(&m)], netboot.Image)
			images = append(images, usedImage{netboot.NetbootImage, "netboot image of Machine " + m.Name}, usedImage{disk, "OS image of Machine " + m.Name})
		}
	}
	return slices.DeleteFunc(images, func(image usedImage) bool { return image.ref == "" })
}

// versionsInUse returns the versions that Machines have or are about to get.
func versionsInUse(lineages []lineage) (versions []v1alpha3.MachineConfigurationVersion) {
	for _, l := range lineages {
		for _, v := range l.versions {
			if n := v.Spec.Version; v.Status.DeployedMachines > 0 || n == l.Status.TargetVersion || n == l.latest() {
				versions = append(versions, *v)
			}
		}
	}
	return versions
}

// possibleNodes returns the names and labels of Berth's Nodes, and of those that a Machine, a version or any new host
// would get.
func (c *cluster) possibleNodes(ctx context.Context, machines []v1alpha3.Machine, versions []v1alpha3.MachineConfigurationVersion) ([]*corev1.Node, error) {
	client, err := metadata.NewForConfig(c.config)
	if err != nil {
		return nil, err
	}
	joined, err := client.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, metav1.ListOptions{LabelSelector: clusterconfig.NodeLabel})
	if err != nil {
		return nil, err
	}
	var nodes []*corev1.Node
	for _, n := range joined.Items {
		nodes = append(nodes, &corev1.Node{ObjectMeta: n.ObjectMeta})
	}
	expect := func(name string, own map[string]string) {
		for _, arch := range []string{"amd64", "arm64"} {
			labels := map[string]string{
				clusterconfig.NodeLabel: "true", corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: arch,
				"beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": arch,
			}
			maps.Copy(labels, own)
			nodes = append(nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
		}
	}
	expect("a-new-berth-host", nil)
	for _, v := range versions {
		expect("a-new-berth-host", kubernetesOf(v.Spec.Template).NodeLabels)
	}
	for _, m := range machines {
		expect(m.Name, cmp.Or(m.Spec.Kubernetes, &v1alpha3.KubernetesSpec{}).NodeLabels)
	}
	return nodes, nil
}

// fitsAny ignores taints, which come and go: an image too many does less harm than one too few.
func fitsAny(pod corev1.PodSpec, nodes []*corev1.Node) bool {
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: pod})
	return slices.ContainsFunc(nodes, func(n *corev1.Node) bool {
		fits, _ := required.Match(n)
		return fits && cmp.Or(pod.NodeName, n.Name) == n.Name
	})
}

func podImages(pod corev1.PodSpec) (images []string) {
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		images = append(images, container.Image)
	}
	for _, volume := range pod.Volumes {
		if volume.Image != nil {
			images = append(images, volume.Image.Reference)
		}
	}
	return images
}
