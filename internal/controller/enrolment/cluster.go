package enrolment

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
)

// describeCluster returns the part of a grant that is the same for all hosts.
func (s *server) describeCluster(ctx context.Context, a *attempt, renewal bool) (g enroll.Grant, err error) {
	settings, err := fleet.Settings(ctx, s.live)
	if err != nil {
		return g, err
	}
	g.Controller.URL = settings.Endpoint
	if g.APIServer, err = fleet.APIServer(ctx, s.live, settings); err != nil {
		return g, err
	}
	if g.ClientCA, err = fleet.ClientCA(ctx, s.live); err != nil {
		if !renewal {
			return g, err
		}
		s.report.note("renewing without the client CA, so the host keeps the one that it has", "machine", a.name, "cause", err.Error())
	}
	if settings.PullSecret == "" {
		g.LoginsRevision = clusterconfig.NoLogins
		return g, nil
	}
	var secret corev1.Secret
	if err = s.live.Get(ctx, fleet.SystemObject(settings.PullSecret), &secret); err == nil {
		g.PullCredentials, err = enroll.PullCredentials(secret.Data[corev1.DockerConfigJsonKey])
	} else if !apierrors.IsNotFound(err) {
		// A host that was told of new logins asks only until it has a grant.
		return g, fmt.Errorf("read the pull secret: %w", err)
	}
	if err == nil {
		g.LoginsRevision = clusterconfig.LoginsRevision(string(secret.UID), secret.Data[corev1.DockerConfigJsonKey])
		return g, nil
	}
	no := refuse(enroll.ReasonUnavailable, "the pull secret %s cannot be used (%v); make it with `kubectl -n %s create secret docker-registry %[1]s`",
		settings.PullSecret, err, clusterconfig.Namespace)
	if !renewal {
		return g, no
	}
	// A running host has its image, and must not lose its token over this.
	s.report.note("renewing without logins, so the host keeps those that it has", "machine", a.name, "cause", no.Message)
	s.report.warn(a, "PullSecretUnusable", no.Message)
	return g, nil
}
