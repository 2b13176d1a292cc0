package resolve

import (
	"encoding/json"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
)

// FuzzTemplate covers the texts in a template: containerd's drop-ins, static pods and the kubelet's settings.
func FuzzTemplate(f *testing.F) {
	f.Add("version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.gpu]\nruntime_type = 'io.containerd.runc.v2'\n",
		"apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a, image: a}]}\n---\n", `{"maxPods":250,"featureGates":{"A":true}}`)
	f.Add("Root = '/x'\n[[grpc]]\naddress = 1", `{"apiVersion":"v1","kind":"Pod"}`, `{"Authentication":null,"rotate-certificates":false}`)
	f.Fuzz(func(t *testing.T, dropIn, pod, kubelet string) {
		var faults Faults
		overlay := containerdOverlay(&v1alpha3.ContainerdSpec{DropIns: []v1alpha3.ContainerdDropIn{{Name: "a", Content: dropIn}}}, &faults)
		if len(faults) == 0 {
			var merged node.Table
			var own struct {
				Root, State *string
				Imports     []string
			}
			if err := toml.Unmarshal([]byte(overlay), &merged); err != nil {
				t.Errorf("containerd could not read %q: %v", overlay, err)
			} else if _ = toml.Unmarshal([]byte(overlay), &own); own.Root != nil || own.State != nil || own.Imports != nil {
				t.Errorf("%q passes, and has one of Berth's own settings", overlay)
			}
		}

		faults = nil
		if manifests := staticPods([]v1alpha3.StaticPod{{Name: "a", Manifest: pod}}, &faults); len(faults) == 0 && !json.Valid([]byte(manifests["a"])) {
			t.Errorf("the kubelet could not read %q", manifests["a"])
		}

		faults = nil
		settings := kubeletOverlay(&runtime.RawExtension{Raw: []byte(kubelet)}, &faults)
		for key, value := range settings {
			if len(faults) == 0 && (!json.Valid([]byte(value)) || key == "authentication" || key == "authorization" || key == "rotateCertificates") {
				t.Errorf("the kubelet would get %s: %s", key, value)
			}
		}
	})
}
