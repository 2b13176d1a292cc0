package api_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

// TestVersionsOnTheirOwnCluster needs a pull secret, an empty selector, and a controller that it can stop.
func TestVersionsOnTheirOwnCluster(t *testing.T) {
	t.Parallel()
	c := lab.NewControlPlane(t)
	c.Install(t)
	registry, controller := c.StartLoopbackRegistry(t), c.StartController(t)
	t.Run("registries", func(t *testing.T) {
		for title, test := range map[string]func(*testing.T, *lab.ControlPlane, string){
			"moved tag": movedTagChangesNothing, "late image": unpinnedVersionSaysWhy, "mirrors": pinningTakesTheHostsWay, "lock": lockCoversTheWholeTemplate,
			"kernel modules": kernelModulesFindTheirImages,
		} {
			t.Run(title, func(t *testing.T) { t.Parallel(); test(t, c, registry) })
		}
	})

	t.Log("While no controller runs, a cordoned Node is deleted and registers again, and a number is left without its version.")
	w := newWorker(t, c, "missed", jointoken.Spec{})
	everyone := profile{t, c, "everyone"}
	everyone.create(`{machineSelector: {}, priority: -1, template: {}}`)
	everyone.gives(w.name, 1)
	n := w.cordon(t, true, "")
	w.awaitNoted(t, n)
	controller.Stop()
	w.losesNode(t)
	c.Kubectl(t, "patch", "mc", "everyone", "--type=merge", "-p", `{"spec":{"template":{"kubernetes":{"nodeLabels":{"a":"b"}}}}}`)
	c.Kubectl(t, "patch", "mc", "everyone", "--type=merge", "--subresource=status", "-p", `{"status":{"latestVersion":2}}`)
	c.StartController(t)
	w.awaitOnlyRepaveFor(t, n)
	everyone.gives(w.name, 3)
}

// pushDeclaring pushes an index with one image that declares a Kubernetes version, and returns the index's digest.
func pushDeclaring(t *testing.T, ref, arch, kubernetes string) string {
	t.Helper()
	image, err := random.Image(16, 1)
	succeed(t, err)
	config, err := image.ConfigFile()
	succeed(t, err)
	config.OS, config.Architecture, config.Config.Labels = "linux", arch, map[string]string{clusterconfig.KubernetesImageLabel: kubernetes}
	image, err = mutate.ConfigFile(image, config)
	succeed(t, err)
	index := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	tag, err := name.NewTag(ref)
	succeed(t, err)
	succeed(t, remote.WriteIndex(tag, index))
	digest, err := index.Digest()
	succeed(t, err)
	return digest.String()
}

func (p profile) froze(number int32, digest, kubernetes string) {
	p.t.Helper()
	if got := p.version(number).Spec; got.ImageDigest != digest || got.KubernetesVersion != kubernetes {
		p.t.Errorf("version %d has %q and %s, want %q and %s", number, got.ImageDigest, got.KubernetesVersion, digest, kubernetes)
	}
}

func movedTagChangesNothing(t *testing.T, c *lab.ControlPlane, registry string) {
	ref := registry + "/moved:stable"
	first := pushDeclaring(t, ref, "arm64", "v1.33.1")
	p := newProfile(t, c, "moved", `{agent: {image: "`+ref+`"}}`)
	m := newMember(t, c, "moved", p.token())
	p.gives(m.name, 1)
	p.says(v1alpha3.ConfigurationConditionImagePinned, "Pinned", first)

	second := pushDeclaring(t, ref, "amd64", "v1.33.2")
	p.relabel("a")
	p.gives(m.name, 2)
	p.froze(2, first, "v1.33.1")
	for _, number := range []int32{1, 2} {
		succeed(t, c.Client.Delete(t.Context(), p.version(number)))
	}
	p.gives(m.name, 3)
	p.froze(3, first, "v1.33.1")

	p.edit(`{template: {agent: {image: "` + ref + "@" + second + `"}}}`)
	p.gives(m.name, 4)
	p.froze(4, second, "v1.33.2")

	t.Log("Taking the edit back leads to what the host still runs, and not to where the tag has moved.")
	p.runsOn(m, 3)
	p.has("3:1 4*:0")
	p.edit(`{template: {agent: {image: "` + ref + `"}}}`)
	p.gives(m.name, 5)
	p.froze(5, first, "v1.33.1")
}

func unpinnedVersionSaysWhy(t *testing.T, c *lab.ControlPlane, registry string) {
	const pinned = v1alpha3.ConfigurationConditionImagePinned
	p := newProfile(t, c, "late", `{agent: {image: "`+registry+`/late:1"}}`)
	p.says(pinned, "NotResolved", "404")
	digest := pushDeclaring(t, registry+"/late:1", "amd64", "v1.33.1")
	p.says(pinned, "Pinned", digest)
	p.froze(1, digest, "v1.33.1")

	m := newMember(t, c, "late", p.token())
	p.gives(m.name, 1)
	p.edit(`{template: {agent: {image: "` + registry + `/late:2"}}}`)
	p.gives(m.name, 2)
	p.says(pinned, "NotResolved", "404")
	p.froze(2, "", "v"+lab.Kubernetes)
}

// pinningTakesTheHostsWay has a mirror that never answers before one that wants a login and has its own CA.
func pinningTakesTheHostsWay(t *testing.T, c *lab.ControlPlane, registry string) {
	digest := pushDeclaring(t, registry+"/copy/mirrored:1", "amd64", "")
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	private := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "node" || password != "right" {
			w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry}).ServeHTTP(w, r)
	}))
	defer private.Close()
	c.Kubectl(t, "-n", clusterconfig.Namespace, "create", "secret", "docker-registry", "logins",
		"--docker-server="+strings.TrimPrefix(private.URL, "https://"), "--docker-username=node", "--docker-password=right")
	c.Install(t, "--pull-secret=logins")

	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: private.Certificate().Raw})
	p := newProfile(t, c, "mirrored", fmt.Sprintf(`{agent: {image: "%s/mirrored:1", registries: {extraCA: %q,
		mirrors: [{registry: %[1]q, url: %[3]q}, {registry: %[1]q, url: "%[4]s/copy"}]}}}`, registry, authority, silent.URL, private.URL))
	p.says(v1alpha3.ConfigurationConditionImagePinned, "Pinned", digest)
	p.froze(1, digest, "v"+lab.Kubernetes)
}

func lockCoversTheWholeTemplate(t *testing.T, c *lab.ControlPlane, registry string) {
	p := newProfile(t, c, "locked", `{kubernetes: {kubelet: {maxPods: 50, evictionHard: {memory.available: 1Gi}}}, agent: {image: "`+registry+`/none:1"}}`)
	m := newMember(t, c, "locked", p.token())
	p.gives(m.name, 1)
	for _, edit := range []string{
		`imageDigest: "sha256:` + strings.Repeat("0", 64) + `"`, `kubernetesVersion: v1.33.0`,
		`template: {kubernetes: {kubelet: {maxPods: 51}}}`,
		`template: {kubernetes: {kubelet: {podPidsLimit: 1}}}`,
		`template: {kubernetes: {kubelet: {maxPods: null}}}`,
		`template: {kubernetes: {kubelet: {evictionHard: {memory.available: 2Gi}}}}`,
		`template: {kubernetes: {kubelet: null}}`,
		`template: {kubernetes: {staticPods: [{name: a, manifest: a}]}}`,
		`template: {agent: {downloads: {runc: {version: 1.2.0}}}}`,
		`template: {agent: {registries: {plainHTTP: [a]}}}`,
		`template: {agent: {proxy: {noProxy: [a]}}}`,
		`template: {agent: {containerd: {dropIns: [{name: a, content: a}]}}}`,
		`template: {agent: {hostMounts: [{hostPath: /a}]}}`,
		`template: {agent: {files: [{path: /etc/a}]}}`,
	} {
		wantVerdict(t, edit, c.Client.Patch(t.Context(), p.version(1), p.patchOf("spec", "{"+edit+"}")), "a deployed version is immutable")
	}
	p.edit(`{template: {kubernetes: {kubelet: {maxPods: 51}}}}`)
	p.gives(m.name, 2)
}
