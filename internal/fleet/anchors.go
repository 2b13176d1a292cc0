package fleet

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
)

// APIServer returns the API server as hosts are told of it.
func APIServer(ctx context.Context, r client.Reader, settings clusterconfig.Config) (e enroll.Endpoint, err error) {
	if e.URL, e.CA = settings.APIServer, settings.APIServerCA; e.CA == "" {
		if e.CA, err = Entry(ctx, r, SystemObject("kube-root-ca.crt"), "ca.crt"); err != nil {
			return e, fmt.Errorf("find the API server's CA, which `kubectl berth install --api-server-ca` can give: %w", err)
		}
	}
	return e, nil
}

// ClientCA returns the bundle by which the API server verifies its clients. No cache holds it.
func ClientCA(ctx context.Context, live client.Reader) (string, error) {
	bundle, err := Entry(ctx, live, client.ObjectKey{Namespace: "kube-system", Name: "extension-apiserver-authentication"}, "client-ca-file")
	if err != nil {
		return "", fmt.Errorf("find the cluster's client CA, which is the API server's --client-ca-file: %w", err)
	}
	return bundle, nil
}

// Entry returns one value of a ConfigMap, which must not be empty.
func Entry(ctx context.Context, r client.Reader, configMap client.ObjectKey, key string) (string, error) {
	var cm corev1.ConfigMap
	if err := r.Get(ctx, configMap, &cm); err != nil {
		return "", err
	}
	if cm.Data[key] == "" {
		return "", fmt.Errorf("ConfigMap %s has no %s", configMap, key)
	}
	return cm.Data[key], nil
}

// TPMRoots returns the ConfigMap with the trusted makers of TPMs, which is empty if there is none, and its revision.
// It must not be changed.
func TPMRoots(ctx context.Context, cache client.Reader) (cm corev1.ConfigMap, revision string, err error) {
	if err := cache.Get(ctx, SystemObject(clusterconfig.TPMRoots), &cm, client.UnsafeDisableDeepCopy); err != nil {
		return cm, "none", client.IgnoreNotFound(err)
	}
	return cm, cm.ResourceVersion, nil
}
