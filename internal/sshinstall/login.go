package sshinstall

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/sshinstall/remote"
)

// pinned returns the host keys in a Machine's status.
func pinned(m *v1alpha3.Machine) remote.HostKeys {
	if s := m.Status.SSH; s != nil {
		return remote.HostKeys{Host: s.Fingerprint, Bastion: s.BastionFingerprint}
	}
	return remote.HostKeys{}
}

// expected returns the host keys that the servers must have. The spec wins, which is how a new key is accepted.
func expected(m *v1alpha3.Machine) remote.HostKeys {
	choose := func(given, pin string) string {
		text := cmp.Or(given, pin)
		normal, _ := remote.ParseFingerprint(text)
		return cmp.Or(normal, text) // One that is malformed matches no key.
	}
	pins, spec := pinned(m), m.Spec.SSH
	keys := remote.HostKeys{Host: choose(spec.Fingerprint, pins.Host)}
	if spec.Bastion != nil {
		keys.Bastion = choose(spec.Bastion.Fingerprint, pins.Bastion)
	}
	return keys
}

func (in *Installer) logIn(ctx context.Context, m *v1alpha3.Machine) (*remote.Conn, remote.HostKeys, error) {
	if _, err := enroll.NormalizeName(m.Name); err != nil {
		return nil, remote.HostKeys{}, outcome{reasonInvalidSpec, err.Error()}
	}
	spec, expect := m.Spec.SSH, expected(m)
	host := remote.Login{User: spec.Username, Key: remote.AgentKey(), Expect: expect.Host}
	if err := in.complete(ctx, &host, "spec.ssh", spec.Host, spec.PrivateKeyRef); err != nil {
		return nil, remote.HostKeys{}, err
	}
	if spec.Bastion == nil {
		return in.dialer.Dial(ctx, host, nil)
	}
	bastion := remote.Login{User: spec.Bastion.Username, Key: host.Key, Expect: expect.Bastion}
	if err := in.complete(ctx, &bastion, "spec.ssh.bastion", spec.Bastion.Host, spec.Bastion.PrivateKeyRef); err != nil {
		return nil, remote.HostKeys{}, err
	}
	return in.dialer.Dial(ctx, host, &bastion)
}

// complete gives a login its address, and its own key if it has one.
func (in *Installer) complete(ctx context.Context, l *remote.Login, field, host string, ref *v1alpha3.SecretKeySelector) (err error) {
	if l.Address, err = remote.ParseAddress(host); err != nil {
		return outcome{reasonInvalidSpec, field + ".host: " + err.Error()}
	}
	if ref == nil || in.UseAgent {
		return nil
	}
	if l.Key, err = in.readKey(ctx, ref); err != nil {
		return outcome{reasonKeyUnavailable, fmt.Sprintf("%s.privateKeyRef: Secret %s/%s: %v", field, ref.Namespace, ref.Name, err)}
	}
	return nil
}

func (in *Installer) readKey(ctx context.Context, ref *v1alpha3.SecretKeySelector) (remote.Key, error) {
	secret, err := in.secrets.Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return remote.Key{}, fmt.Errorf("it does not exist; create it with `%s`",
			in.Kubectl("create", "secret", "generic", ref.Name, "-n", ref.Namespace, "--from-file", ref.Key+"=FILE"))
	case apierrors.IsForbidden(err):
		return remote.Key{}, fmt.Errorf("%w; the installer in the cluster reads only the namespaces of `kubectl berth install --ssh-key-namespace`", err)
	case err != nil:
		return remote.Key{}, err
	}
	text, ok := secret.Data[ref.Key]
	if !ok {
		return remote.Key{}, fmt.Errorf("it has no entry %s; its entries are [%s]", ref.Key, strings.Join(slices.Sorted(maps.Keys(secret.Data)), " "))
	}
	key, err := remote.ParseKey(text)
	if err != nil {
		return key, fmt.Errorf("entry %s: %w", ref.Key, err)
	}
	return key, nil
}
