package authority

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
)

// addOwn adds the user's certificate and the bundle to a loaded CA. While the settings or the user's Secret cannot be
// used, both stay as they are: replicas that remember different certificates must still agree on what to publish.
func (k *Keeper) addOwn(ctx context.Context, trust *ca.Trust, published *corev1.ConfigMap) error {
	trust.Bundle = trust.PEM()
	before, _ := k.Current()
	// From the cache, an error lasts until the ConfigMap changes, which brings us back. A failed request would not.
	settings, err := fleet.Settings(ctx, k.client)
	name := settings.Controller.TLSSecret
	if err == nil && name == "" {
		return nil
	}
	if err == nil {
		var secret corev1.Secret
		if err := k.live.Get(ctx, fleet.SystemObject(name), &secret); client.IgnoreNotFound(err) != nil {
			return err
		}
		trust.Own, err = ca.LoadOwn(secret.Data)
	}
	log := ctrl.LoggerFrom(ctx).WithValues("secret", name)
	if err != nil {
		log.Info("the settings or the TLS Secret are missing or unusable, so the serving certificate stays as it is", "cause", err.Error())
		trust.Own = before.Own
		if bundle := published.Data[clusterconfig.CAKey]; strings.HasPrefix(bundle, trust.Bundle) {
			trust.Bundle = bundle
		}
		return nil
	}
	if leaf := trust.Own.Certificate.Leaf; before.Own == nil || !before.Own.Certificate.Leaf.Equal(leaf) {
		log.Info("loaded the serving certificate", "expires", leaf.NotAfter)
	}
	trust.Bundle += trust.Own.AnchorPEM()
	return nil
}
