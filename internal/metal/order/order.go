// Package order decides what a HostReplace is to install, and on which host it may. It does nothing itself.
package order

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/image/oci"
)

// Replacement is all that a HostReplace takes from its Machine.
type Replacement struct {
	// Netboot has both images, and the netboot image's pull secret, filled in.
	Netboot *v1alpha3.PXESpec
	Format  v1alpha3.ProvisioningFormat
}

// Replace works out the Replacement of a Machine with netboot settings. shared is its configuration's host, or nil.
func Replace(m *v1alpha3.Machine, shared *v1alpha3.MachineConfigurationHostSpec, defaults clusterconfig.Metal) (Replacement, error) {
	r := Replacement{Netboot: m.Spec.Netboot().DeepCopy()}
	n := r.Netboot
	if pin := m.Status.Identity; pin != nil && pin.KeyType == v1alpha3.KeyTypeKeyFile {
		return r, errors.New("its host is known by a key file, which a reinstall would erase; delete the Machine and its Node, and create it anew")
	}
	links, err := Links(n.DHCPLeases)
	if err != nil {
		return r, err
	}
	if len(links) == 0 && n.TargetBootProtocol() != v1alpha3.PXEBootProtocolVirtualMedia {
		return r, fmt.Errorf("dhcpLeases: %s boot needs the MAC of the card that boots", n.TargetBootProtocol())
	}
	if err := r.chooseImage(m, cmp.Or(shared, &v1alpha3.MachineConfigurationHostSpec{})); err != nil {
		return r, err
	}
	if n.Image == "" {
		return r, errors.New("image: none is named; set it, spec.host.image or the configuration's host.image")
	}
	if n.NetbootImage == "" {
		n.NetbootImage, n.NetbootPullSecretRef = defaults.NetbootImage, nil
		if defaults.NetbootPullSecret != "" {
			n.NetbootPullSecretRef = &v1alpha3.NamespacedSecretReference{Namespace: clusterconfig.MetalNamespace, Name: defaults.NetbootPullSecret}
		}
	}
	if n.NetbootImage == "" {
		return r, errors.New("netbootImage: the cluster has no default; set it, or run `kubectl berth install --netboot-image IMAGE`")
	}
	if _, err := oci.ParseReference(n.Image); err != nil {
		return r, fmt.Errorf("image: %w", err)
	}
	if _, err := oci.ParseReference(n.NetbootImage); err != nil {
		return r, fmt.Errorf("netbootImage: %w", err)
	}
	return r, nil
}

// chooseImage never pairs the Machine's own image with the format that its configuration states for another.
func (r *Replacement) chooseImage(m *v1alpha3.Machine, shared *v1alpha3.MachineConfigurationHostSpec) error {
	own, observed := cmp.Or(m.Spec.Host, &v1alpha3.HostSpec{}), m.Status.ObservedProvisioningFormat
	if r.Format = own.ProvisioningFormat; own.Image == "" || shared.Image == "" || own.Image == shared.Image {
		r.Format = cmp.Or(r.Format, shared.ProvisioningFormat)
	}
	explicit := cmp.Or(own.Image, shared.Image)
	if explicit != "" && r.Format == "" && observed == v1alpha3.ProvisioningFormatIgnition {
		return fmt.Errorf("the host was installed by Ignition, and nothing says what %s reads; set provisioningFormat beside that image", explicit)
	}
	r.Netboot.Image, r.Format = cmp.Or(explicit, r.Netboot.Image), cmp.Or(r.Format, observed, v1alpha3.ProvisioningFormatCloudInit)
	return nil
}
