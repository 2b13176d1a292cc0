package metal

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/metal/order"
	"github.com/berth-project/berth/internal/seed"
	"github.com/berth-project/berth/internal/userdata"
)

const managedBy = "app.kubernetes.io/managed-by"

// seed renders the new OS's first boot. It stores nothing, so its token is worthless until issueToken.
func (s *site) seed(ctx context.Context, r *record, m *v1alpha3.Machine) (imaging.Seed, error) {
	b := r.BootMedia
	links, err := order.Links(b.Netboot.DHCPLeases)
	if err != nil {
		return imaging.Seed{}, fail(reasonInvalidSpec, "%v", err)
	}
	server, err := addressFor(s.Netboot, links, r.Input.Redfish, s.apiServer)
	if err != nil {
		return imaging.Seed{}, err
	}
	in := seed.Input{
		Format: r.Input.ProvisioningFormat, InstanceID: "berth-" + string(r.op.UID), Hostname: b.NodeName, Links: links,
		Install:  userdata.Install{Config: config.New()},
		Reporter: imaging.Reporter{Server: s.installerURL(server.String()), Pin: s.keys.pin, Secret: s.keys.reporterSecret(r.op.UID)},
	}
	cfg := &in.Install.Config
	cfg.Name, cfg.Identity.KeyFile = m.Name, b.WithoutTPM
	if needsToken(m) {
		cfg.Join.Token = s.keys.joinToken(r.op.UID).Reveal()
	}
	if cfg.Controller, err = s.controller(ctx); err != nil {
		return imaging.Seed{}, err
	}
	if a := m.Spec.Agent; a != nil {
		if in.Install.Agent, err = (userdata.Source{Version: a.Version, BaseURL: a.BaseURL, URL: a.URL}).Clean(); err != nil {
			return imaging.Seed{}, fail(reasonInvalidSpec, "%v", err)
		}
	}
	if c := b.Netboot.CloudInit; c != nil && c.UserDataConfigMapRef != nil {
		if in.UserData, err = s.userData(ctx, *c.UserDataConfigMapRef); err != nil {
			return imaging.Seed{}, err
		}
	}
	rendered, err := seed.Render(in)
	if err != nil {
		return imaging.Seed{}, fail(reasonInvalidSpec, "%v", err)
	}
	return rendered, nil
}

// controller says where hosts enrol.
func (s *site) controller(ctx context.Context) (config.Controller, error) {
	settings, err := fleet.Settings(ctx, s.live)
	if err != nil {
		return config.Controller{}, err
	}
	var published corev1.ConfigMap
	if err := s.live.Get(ctx, fleet.SystemObject(clusterconfig.CAName), &published); client.IgnoreNotFound(err) != nil {
		return config.Controller{}, err
	}
	cas, err := cert.ParseCertsPEM([]byte(published.Data[clusterconfig.CAKey]))
	if err != nil {
		return config.Controller{}, waitFor("berth-controller to publish its CA")
	}
	own, err := cert.EncodeCertificates(cas[0])
	return config.Controller{URL: settings.Endpoint, CA: string(own)}, err
}

func (s *site) userData(ctx context.Context, ref v1alpha3.ConfigMapKeySelector) ([]byte, error) {
	const field = "cloudInit.userDataConfigMapRef"
	var cm corev1.ConfigMap
	if err := getNamed(ctx, s.live, field, ref.Namespace, ref.Name, &cm); err != nil {
		return nil, err
	}
	if text, found := cm.Data[ref.Key]; found {
		return []byte(text), nil
	}
	if raw, found := cm.BinaryData[ref.Key]; found {
		return raw, nil
	}
	return nil, fail(reasonInvalidSpec, "%s: ConfigMap %s/%s has no entry %s", field, ref.Namespace, ref.Name, ref.Key)
}

// getNamed reads the Secret or ConfigMap that a field of a Machine names.
func getNamed(ctx context.Context, live client.Reader, field, namespace, name string, into client.Object) error {
	if namespace == "" || name == "" {
		return fail(reasonInvalidSpec, "%s needs a namespace and a name", field)
	}
	// The controller may read some objects in Berth's own namespaces for its own ends, and must hand none of them out.
	forbidden := namespace == clusterconfig.Namespace
	var err error
	if !forbidden {
		err = live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	}
	switch {
	case forbidden || apierrors.IsForbidden(err):
		return fail(reasonInvalidSpec, "%s: the metal controller may not read %s/%s; put it into the namespace %s, or into one "+
			"that `kubectl berth install --metal-secret-namespace` has named", field, namespace, name, clusterconfig.MetalNamespace)
	case apierrors.IsNotFound(err):
		return fail(reasonInvalidSpec, "%s: %v in the namespace %s", field, err, namespace)
	case err == nil && into.GetLabels()[managedBy] == clusterconfig.MetalAccount:
		return fail(reasonInvalidSpec, "%s: %s/%s holds a metal controller's own keys", field, namespace, name)
	}
	return err
}
