// Package crds holds the CustomResourceDefinitions that `go generate` makes from api/v1alpha3.
package crds

import "embed"

// FS has one YAML file for each kind, at its root.
//
//go:embed *.yaml
var FS embed.FS
