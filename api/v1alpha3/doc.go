// Package v1alpha3 holds the kinds of unbounded-cloud.io/v1alpha3, the API that Berth serves. It depends on no
// Kubernetes client, so that the agent can link it and stay small.
//
// +kubebuilder:object:generate=true
// +groupName=unbounded-cloud.io
package v1alpha3

//go:generate go tool -modfile=../../tools/go.mod controller-gen object crd paths=. output:crd:dir=../../packaging/crds
