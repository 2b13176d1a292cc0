package enrolment

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
	g.APIServer = enroll.Endpoint{URL: settings.APIServer, CA: settings.APIServerCA}
	if g.APIServer.CA == "" {
		if g.APIServer.CA, err = s.entry(ctx, fleet.SystemObject("kube-root-ca.crt"), "ca.crt"); err != nil {
			return g, fmt.Errorf("find the API server's CA, which `kubectl berth install --api-server-ca` can give: %w", err)
		}
	}
	authentication := client.ObjectKey{Namespace: "kube-system", Name: "extension-apiserver-authentication"}
	if g.ClientCA, err = s.entry(ctx, authentication, "client-ca-file"); err != nil {
		if !renewal {
			return g, fmt.Errorf("find the cluster's client CA, which is the API server's --client-ca-file: %w", err)
		}
		s.report.note("renewing without the client CA, so the host keeps the one that it has", "machine", a.name, "cause", err.Error())
	}
	if settings.PullSecret == "" {
		g.LoginsRevision = clusterconfig.NoLogins
		return g, nil
	}
	var secret corev1.Secret
	if err = s.live.Get(ctx, fleet.SystemObject(settings.PullSecret), &secret); err == nil {
		g.PullCredentials, err = fleet.PullCredentials(secret.Data[corev1.DockerConfigJsonKey])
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

func (s *server) entry(ctx context.Context, configMap client.ObjectKey, key string) (string, error) {
	var cm corev1.ConfigMap
	if err := s.live.Get(ctx, configMap, &cm); err != nil {
		return "", err
	}
	if cm.Data[key] == "" {
		return "", fmt.Errorf("ConfigMap %s has no %s", configMap, key)
	}
	return cm.Data[key], nil
}
