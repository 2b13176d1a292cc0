package enrolment

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
)

// moduleLogins reads the pull secrets that the Machine's desired version names. The version that it runs is the agent's
// own word, and so opens no Secret. One that is missing or unusable is left out, which the host reports.
func (s *server) moduleLogins(ctx context.Context, m *v1alpha3.Machine) (map[string][]enroll.PullCredential, error) {
	ref := m.Status.DesiredConfiguration
	if ref == nil {
		return nil, nil
	}
	var version v1alpha3.MachineConfigurationVersion
	if err := s.live.Get(ctx, client.ObjectKey{Name: ref.VersionName}, &version); err != nil || version.Spec.Template.Agent == nil {
		return nil, client.IgnoreNotFound(err)
	}
	logins := map[string][]enroll.PullCredential{}
	for _, module := range version.Spec.Template.Agent.KernelModules {
		if module.ImageRepoSecret == nil {
			continue
		}
		var secret corev1.Secret
		if err := s.live.Get(ctx, fleet.SystemObject(module.ImageRepoSecret.Name), &secret); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("read the pull secret of kernel module %s: %w", module.Name, err)
		}
		if found, err := enroll.PullCredentials(secret.Data[corev1.DockerConfigJsonKey]); err == nil && secret.Type == corev1.SecretTypeDockerConfigJson {
			logins[secret.Name] = found
		}
	}
	return logins, nil
}
