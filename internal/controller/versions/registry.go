package versions

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/image/oci"
)

const (
	// patience is how long one server may stall, and lookupLimit how long all of them may take together.
	patience    = 3 * time.Second
	lookupLimit = 12 * time.Second
	// maxCause bounds the words of a registry, which every agent can read in the condition.
	maxCause = 300
)

// image is what is known of a template's image. Either field may be empty.
type image struct{ digest, kubernetes string }

// inspect returns as much as it could find out, also beside an error. A digest that is given stays.
func (r reconciler) inspect(ctx context.Context, t v1alpha3.MachineConfigurationTemplate, digest string) (image, error) {
	ref, err := oci.ParseReference(assign.ImageOf(t))
	found := image{digest: cmp.Or(digest, ref.Digest)}
	if err != nil || found.digest != "" && assign.KubernetesOf(t) != "" {
		return found, err
	}
	if found.digest != "" {
		ref = ref.At(found.digest)
	}
	registries, unusable := r.registries(ctx, t.Agent.Registries)
	ctx, cancel := context.WithTimeoutCause(ctx, lookupLimit, fmt.Errorf("%s gave no answer in %s", ref.Registry, lookupLimit))
	defer cancel()
	origin := registries.Origin(ref)
	if assign.KubernetesOf(t) != "" {
		root, err := origin.Root(ctx)
		if err != nil {
			return found, errors.Join(unusable, err)
		}
		return image{digest: oci.Digest(root.Raw).String()}, nil
	}
	chain, _, err := origin.Resolve(ctx, "amd64")
	if errors.Is(err, oci.ErrPlatform) {
		chain, _, err = origin.Resolve(ctx, "arm64")
	}
	if err != nil {
		return found, errors.Join(unusable, err)
	}
	found.digest = oci.Digest(chain[0].Raw).String()
	found.kubernetes, err = declaredVersion(ctx, origin, chain[len(chain)-1])
	return found, err
}

func declaredVersion(ctx context.Context, origin *oci.Origin, m oci.Manifest) (string, error) {
	var file struct {
		Config struct{ Labels map[string]string }
	}
	err := origin.Blob(ctx, m.Config, oci.Transfer{}, func(r io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(r, oci.MaxDocument))
		if err != nil {
			return err
		}
		return json.Unmarshal(text, &file)
	})
	if err != nil {
		return "", err
	}
	return release(file.Config.Labels[clusterconfig.KubernetesImageLabel]), nil
}

// registries takes the way that hosts take, except for the proxy, which is the controller's own. The client is of use
// even beside an error, since an image may need neither the settings nor a login.
func (r reconciler) registries(ctx context.Context, own *v1alpha3.RegistriesSpec) (oci.Client, error) {
	own = cmp.Or(own, &v1alpha3.RegistriesSpec{})
	settings, err := fleet.Settings(ctx, r.live)
	var mirrors []egress.Mirror
	for _, m := range own.Mirrors {
		if clean, err := (egress.Mirror{Registry: m.Registry, URL: m.URL}).Clean(); err == nil {
			mirrors = append(mirrors, clean)
		}
	}
	plain, badHost := oci.ParsePlainHosts(slices.Concat(own.PlainHTTP, settings.PlainHTTPRegistries))
	logins, badSecret := r.logins(ctx, settings.PullSecret)
	transport := egress.Route{ExtraCA: strings.TrimSpace(own.ExtraCA + "\n" + settings.ExtraCA)}.Transport()
	transport.DisableKeepAlives = true
	return oci.Client{
		Transport: transport, PlainHTTP: plain, Mirrors: append(mirrors, settings.RegistryMirrors...), Logins: logins, Patience: patience,
	}, errors.Join(err, badHost, badSecret)
}

func (r reconciler) logins(ctx context.Context, name string) (logins oci.Logins, err error) {
	if name == "" {
		return nil, nil
	}
	var secret corev1.Secret
	if err := r.live.Get(ctx, fleet.SystemObject(name), &secret); err != nil {
		return nil, fmt.Errorf("read the pull secret: %w", err)
	}
	credentials, err := enroll.PullCredentials(secret.Data[corev1.DockerConfigJsonKey])
	if err != nil {
		return nil, fmt.Errorf("the pull secret %s cannot be used: %w", name, err)
	}
	for _, c := range credentials {
		logins = append(logins, oci.Login{Registry: c.Registry, Username: c.Username, Password: c.Password})
	}
	return logins, nil
}

// gist puts a cause on one short line.
func gist(err error) string {
	return brief.Clip(strings.Join(strings.Fields(err.Error()), " "), maxCause)
}
