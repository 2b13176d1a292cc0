package controller

import (
	"maps"
	"strings"

	certv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/vitals"
)

// cacheOptions watches no more than the controller's roles allow, and keeps no more than it reads.
func cacheOptions() cache.Options {
	only := func(namespace string) cache.ByObject {
		return cache.ByObject{Namespaces: map[string]cache.Config{namespace: {}}}
	}
	return cache.Options{
		DefaultTransform: trim,
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Secret{}:         only(clusterconfig.Namespace),
			&corev1.ConfigMap{}:      only(clusterconfig.Namespace),
			&corev1.ServiceAccount{}: only(clusterconfig.MachineNamespace),
			&coordinationv1.Lease{}:  only(clusterconfig.MachineNamespace),
			&corev1.Namespace{}:      {Field: fields.OneTermEqualSelector("metadata.name", clusterconfig.MachineNamespace)},
		},
	}
}

func trim(object any) (any, error) {
	if o, ok := object.(metav1.Object); ok {
		o.SetManagedFields(nil)
	}
	switch o := object.(type) {
	case *corev1.Node:
		maps.DeleteFunc(o.Annotations, func(key, _ string) bool {
			return !strings.HasPrefix(key, fleet.AnnotationPrefix) && key != v1alpha3.AnnotationConfigurationVersion
		})
		o.Spec = corev1.NodeSpec{Taints: o.Spec.Taints, Unschedulable: o.Spec.Unschedulable, PodCIDRs: o.Spec.PodCIDRs}
		o.Status = corev1.NodeStatus{Addresses: o.Status.Addresses, Conditions: []corev1.NodeCondition{vitals.Readiness(o)}}
	case *coordinationv1.Lease:
		o.Labels, o.OwnerReferences, o.Spec.HolderIdentity = nil, nil, nil
		maps.DeleteFunc(o.Annotations, func(key, _ string) bool { return key != clusterconfig.TokenExpiresAnnotation })
	case *corev1.ConfigMap:
		if o.Name != clusterconfig.TPMRoots {
			o.BinaryData = nil
		}
	case *certv1.CertificateSigningRequest:
		if len(o.Status.Conditions) > 0 {
			o.Spec, o.Status.Certificate = certv1.CertificateSigningRequestSpec{}, nil
		}
	}
	return object, nil
}
