package plugin

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/resolve"
	"github.com/berth-project/berth/internal/textfile"
)

// maxBundle leaves room for two bundles in a ConfigMap, and in the annotation that `kubectl apply` copies it to.
const maxBundle = 96 << 10

// readCertificates keeps nothing of a file but its certificates, because every agent can read the result.
func readCertificates(path string) (string, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return "", err
	}
	if bytes.Contains(text, []byte("PRIVATE KEY-----")) {
		return "", fmt.Errorf("%s holds a PRIVATE KEY; give a file of certificates alone", path)
	}
	bundle, err := resolve.CleanPEM(text)
	switch {
	case err != nil:
		return "", fmt.Errorf("%s: %w", path, err)
	case len(bundle) > maxBundle:
		return "", fmt.Errorf("%s holds more than 96 KiB of certificates; give only the CAs that are needed", path)
	}
	return bundle, nil
}

const maxProviders = 32 << 10

var providerConfigVersion = regexp.MustCompile(`^kubelet\.config\.k8s\.io/v1(alpha1|beta1)?$`)

// readProviders reads a kubelet's CredentialProviderConfig.
func readProviders(path string) ([]node.CredentialProvider, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	if len(text) > maxProviders {
		return nil, fmt.Errorf("%s is larger than the limit of 32 KiB", path)
	}
	var file struct {
		APIVersion string                    `json:"apiVersion"`
		Kind       string                    `json:"kind"`
		Providers  []node.CredentialProvider `json:"providers"`
	}
	if err := decodeOne(text, &file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if file.Kind != "CredentialProviderConfig" || !providerConfigVersion.MatchString(file.APIVersion) {
		return nil, fmt.Errorf("%s must have the apiVersion kubelet.config.k8s.io/v1 and the kind CredentialProviderConfig", path)
	}
	if len(file.Providers) == 0 {
		return nil, fmt.Errorf("%s lists no providers; to have none, give the flag an empty value", path)
	}
	faults := resolve.Host{CredentialProviders: file.Providers}.Check()
	if len(faults) == 0 {
		return file.Providers, nil
	}
	for i, f := range faults {
		faults[i].Field = strings.Replace(f.Field, "credentialProviders", "providers", 1)
	}
	return nil, fmt.Errorf("%s: %w", path, faults)
}

// decodeOne reads YAML or JSON, and refuses whatever it would otherwise drop: unknown or repeated fields, and a second
// document.
func decodeOne[T any](text []byte, into *T) error {
	documents := 0
	for decoder := utilyaml.NewYAMLToJSONDecoder(bytes.NewReader(text)); ; {
		var document *struct{}
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if document != nil {
			documents++
		}
	}
	if documents != 1 {
		return fmt.Errorf("must hold one YAML or JSON document, not %d", documents)
	}
	text, err := yaml.YAMLToJSONStrict(text)
	if err != nil {
		return err
	}
	unknown, err := strictjson.UnmarshalStrict(text, into)
	return errors.Join(append(unknown, err)...)
}
