package resolve

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	yamlstream "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/textfile"
)

// staticPods returns the manifests as JSON, so that an edit of a comment or of the order of keys is no change.
func staticPods(given []v1alpha3.StaticPod, faults *Faults) map[string]string {
	if len(given) == 0 {
		return nil
	}
	manifests, owners := map[string]string{}, map[string]string{}
	for i, p := range given {
		field := fmt.Sprintf("%sstaticPods[%d].", inKubernetes, i)
		if _, twice := manifests[p.Name]; twice || len(validation.IsDNS1123Label(p.Name)) > 0 {
			faults.check(field+"name", fmt.Errorf("%.80q is given twice, or is not a name of lower-case letters, digits and '-'", p.Name))
		}
		var pod corev1.Pod
		manifest, err := onlyDocument(p.Manifest)
		if err == nil {
			err = decodePod(manifest, &pod)
		}
		id := cmp.Or(pod.Namespace, corev1.NamespaceDefault) + "/" + pod.Name
		if owner, taken := owners[id]; taken && err == nil {
			err = fmt.Errorf("the pod %s is also that of %q", id, owner)
		}
		faults.check(field+"manifest", err)
		manifests[p.Name], owners[id] = string(manifest), p.Name
	}
	return manifests
}

// onlyDocument returns YAML as JSON. A kubelet would run the first of several documents and drop the rest in silence.
func onlyDocument(text string) (only []byte, err error) {
	clean, err := textfile.Clean([]byte(text))
	if err != nil {
		return nil, err
	}
	for documents := yamlstream.NewYAMLReader(bufio.NewReader(bytes.NewReader(clean))); ; {
		document, err := documents.Read()
		if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		switch {
		case errors.Is(err, io.EOF) && only == nil:
			return nil, errors.New("is empty; it must hold a Pod")
		case errors.Is(err, io.EOF):
			return only, nil
		case err != nil:
			return nil, fmt.Errorf("is neither YAML nor JSON: %w", err)
		case string(document) == "null":
		case only != nil:
			return nil, errors.New("holds several documents; give each Pod its own entry")
		default:
			only = document
		}
	}
}

// decodePod refuses the usual reasons for which a kubelet skips a manifest with no more than a line in its log.
func decodePod(manifest []byte, pod *corev1.Pod) error {
	unknown, err := json.UnmarshalStrict(manifest, pod)
	switch {
	case pod.APIVersion != "v1" || pod.Kind != "Pod":
		return errors.New("must have apiVersion v1 and kind Pod")
	case err != nil || len(unknown) > 0:
		return fmt.Errorf("is not a Pod: %w", cmp.Or(append(unknown, err)...))
	case len(validation.IsDNS1123Subdomain(pod.Name)) > 0:
		return errors.New("needs a metadata.name of lower-case letters, digits, '-' and '.'")
	case len(pod.Spec.Containers) == 0:
		return errors.New("needs a container in spec.containers")
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if len(validation.IsDNS1123Label(c.Name)) > 0 || c.Image == "" {
			return fmt.Errorf("the container %.80q needs an image, and a name of lower-case letters, digits and '-'", c.Name)
		}
	}
	if usesAPI(pod.Spec) {
		return errors.New("a static pod cannot use a ServiceAccount, Secret, ConfigMap or claim; use agent.files with a hostPath volume")
	}
	return nil
}

func usesAPI(pod corev1.PodSpec) bool {
	variable := func(v corev1.EnvVar) bool {
		return v.ValueFrom != nil && (v.ValueFrom.SecretKeyRef != nil || v.ValueFrom.ConfigMapKeyRef != nil)
	}
	container := func(c corev1.Container) bool { return len(c.EnvFrom) > 0 || slices.ContainsFunc(c.Env, variable) }
	projection := func(p corev1.VolumeProjection) bool { return p.DownwardAPI == nil }
	volume := func(v corev1.Volume) bool {
		return v.Secret != nil || v.ConfigMap != nil || v.PersistentVolumeClaim != nil || v.Ephemeral != nil ||
			(v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, projection))
	}
	return pod.ServiceAccountName != "" || len(pod.ImagePullSecrets) > 0 || len(pod.ResourceClaims) > 0 ||
		slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), container) || slices.ContainsFunc(pod.Volumes, volume)
}
