package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/test/lab"
)

type imageList struct {
	Images []struct {
		Image string
		For   []string
	}
}

func (l imageList) lines() (lines []string) {
	for _, image := range l.Images {
		lines = append(lines, image.Image+" "+strings.Join(image.For, ", "))
	}
	return lines
}

func TestImagesList(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	c.Apply(t, fmt.Sprintf(`{apiVersion: %s, kind: Machine, metadata: {name: images-gpu},
        spec: {agent: {image: "list.test/gpu-node:1"}, kubernetes: {nodeLabels: {list.test/gpu: "yes"}}}}`, v1alpha3.GroupVersion))
	for name, pod := range map[string]string{
		"everywhere": `initContainers: [{name: i, image: "busybox:1"}]`,
		"arm":        `nodeSelector: {kubernetes.io/arch: arm64}`,
		"gpu":        `nodeSelector: {list.test/gpu: "yes"}`,
		"windows":    `nodeSelector: {kubernetes.io/os: windows}`,
		"cloud": `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
            {matchExpressions: [{key: berth.unbounded-cloud.io/node, operator: DoesNotExist}]}]}}}`,
	} {
		c.Apply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: %s, namespace: default},
            spec: {selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}},
            spec: {containers: [{name: c, image: "list.test/%[1]s:1"}], %s}}}}`, name, pod))
		t.Cleanup(func() { c.Kubectl(t, "delete", "daemonset", name, "--namespace=default") })
	}

	lines := pluginReport[imageList](t, c, "images", "list", "list.test/gpu:1").lines()
	for _, want := range []string{
		c.NodeImage + " node image",
		node.DefaultSandboxImage + " sandbox image",
		"list.test/gpu-node:1 node image of Machine images-gpu",
		"list.test/everywhere:1 DaemonSet default/everywhere",
		"docker.io/library/busybox:1 DaemonSet default/everywhere",
		"list.test/arm:1 DaemonSet default/arm",
		"list.test/gpu:1 given, DaemonSet default/gpu",
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("the list lacks %q: %q", want, lines)
		}
	}
	if all := strings.Join(lines, "\n"); strings.Contains(all, "default/windows") || strings.Contains(all, "default/cloud") {
		t.Errorf("the list has images that no Berth node would run:\n%s", all)
	}

	text := pluginSays(t, c, []string{"images", "list", "--offline", "busybox", "list.test/a:1"}, 0).Stdout
	edited := fileHolding(t, "\ufeff# ours\r\n\r\n"+strings.ReplaceAll(text, "\n", "\r\n"))
	lines = pluginReport[imageList](t, c, "images", "list", "--offline", "--file", edited, "docker.io/library/busybox").lines()
	if want := []string{"docker.io/library/busybox:latest given", "list.test/a:1 given"}; !slices.Equal(lines, want) {
		t.Errorf("got %q, want %q", lines, want)
	}
	pluginSays(t, c, []string{"images", "list", "--file", fileHolding(t, "ok\nNot An Image\n")}, 1, "line 2", "not an image reference")
	pluginSays(t, c, []string{"images", "save", "--platform=amd64", "--to", edited}, 1, "--platform", "not a bundle")
	pluginSays(t, c, []string{"images", "copy", "--to=list.test/app:1"}, 1, "--to")
}
