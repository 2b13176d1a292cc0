package e2e_test

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"

	"github.com/berth-project/berth/test/lab"
)

const noRegistry = `table ip gap {
	chain out {
		type filter hook output priority 0
		ip daddr ` + lab.Gateway + ` tcp dport 5000 reject
	}
}`

// partialBundle saves, for this platform alone, an image that has several.
func partialBundle(t *testing.T, c *lab.Cluster, name string) string {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	for _, arch := range []string{"386", "arm", runtime.GOARCH} {
		image, err := random.Image(1024, 1)
		if err != nil {
			t.Fatal(err)
		}
		config, _ := image.ConfigFile()
		config.OS, config.Architecture = "linux", arch
		if image, err = mutate.ConfigFile(image, config); err != nil {
			t.Fatal(err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	dir, bundle := t.TempDir(), filepath.Join(t.TempDir(), "next.tar")
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index})); err != nil {
		t.Fatal(err)
	}
	wantSuccess(t, c.Plugin(t, "images", "save", "--from", dir, "--to", bundle, "--platform", "linux/"+runtime.GOARCH, name))
	return bundle
}

func TestJoinFromABundleWithNoRegistryInReach(t *testing.T) {
	t.Parallel()
	h := lab.Host(t)
	c, registry := h.Cluster, lab.Gateway+":5000"

	// Only hosts reach the lab's registry, so this one first stands in for the operator's computer.
	var list string
	for line := range strings.Lines(wantSuccess(t, c.Plugin(t, "images", "list", c.Busybox)).Stdout) {
		if !strings.Contains(line, "# node image of ") { // Those are other tests', and some are broken on purpose.
			list += line
		}
	}
	h.WriteFile("/root/images.txt", list, 0o644)
	h.Upload(lab.Program(t, "kubectl-berth"), "/root/kubectl-berth")
	h.MustRun("chmod", "+x", "/root/kubectl-berth")
	images := func(args ...string) string {
		return h.MustRun(append(append([]string{"/root/kubectl-berth", "images"}, args...), "--plain-http-registry", registry)...)
	}
	images("save", "--file=/root/images.txt", "--to=/root/berth.tar")
	copyBusybox := []string{"copy", "--from=/root/berth.tar", "--to", registry + "/site", c.Busybox}
	wantText(t, "copy", images(copyBusybox...), "Copied", "--registry-mirror '"+registry+"=http://"+registry+"/site/"+lab.Gateway+"-5000'")
	wantText(t, "the second copy", images(copyBusybox...), "Already there")
	wantSuccess(t, h.Berth("image", "pull", "images.invalid/busybox:lab",
		"--registry-mirror", "*=http://"+registry+"/site/"+lab.Gateway+"-5000"))

	h.WriteFile("/root/gap.nft", noRegistry, 0o644)
	h.MustRun("nft", "-f", "/root/gap.nft")
	wantFailure(t, h.Berth("image", "pull", "--plain-http-registry", registry, c.NodeImage), "connection refused")
	h.Join("--bundle=/root/berth.tar")
	awaitWell(t, h)
	pod := c.RunPod(t, h.Name())

	ctr := func(args ...string) string {
		return wantSuccess(t, h.Berth(append([]string{"shell", "ctr", "--namespace=k8s.io", "images"}, args...)...)).Stdout
	}
	pinned := func() string { return ctr("list", "--quiet", `labels."io.cri-containerd.pinned"==pinned`) }
	wantText(t, "the pinned images", pinned(), c.Busybox, "/busybox@sha256:", "/sandbox:lab", "/kube-proxy:lab", "/cni:lab")
	if all := ctr("list", "--quiet"); strings.Contains(all, c.NodeImage) {
		t.Errorf("containerd was given the node image:\n%s", all)
	}

	// A new bundle is noticed, here after a power cut in the middle of a load.
	h.MustRun("systemctl", "stop", "berth-agent")
	const record = "/var/lib/berth/data/root/var/lib/containerd/berth-bundle.json"
	h.MustRun("sed", "-i", `s|"pinned":|"loading": ["torn.test/app:1"], "boot": "earlier", &|`, record)
	ctr("tag", c.Busybox, "torn.test/app:1")
	h.Upload(partialBundle(t, c, "shop/till:2"), "/root/berth.tar")
	h.MustRun("systemctl", "start", "berth-agent")
	lab.Await(t, "the new bundle's image to be pinned in place of the old", func() error {
		if now := pinned(); !strings.Contains(now, "docker.io/shop/till:2") || strings.Contains(now, c.Busybox) {
			return fmt.Errorf("these are pinned:\n%s", now)
		}
		return nil
	})
	if all := ctr("list", "--quiet"); strings.Contains(all, "torn.test") || strings.Contains(all, "berth.invalid") {
		t.Errorf("the image that the power cut tore, or the name of an unfinished one, is still there:\n%s", all)
	}

	h.MustRun("rm", "/root/berth.tar")
	h.MustRun("systemctl", "restart", "berth-agent")
	c.RunPod(t, h.Name())
	wantSuccess(t, h.Berth("join"))
	wantText(t, "the pinned images, after a bundle without a sandbox image", pinned(), "/sandbox:lab")
	awaitWell(t, h)
	if c.AwaitPod(t, pod); pod.Status.ContainerStatuses[0].RestartCount != 0 {
		t.Error("a pod was restarted")
	}
}
