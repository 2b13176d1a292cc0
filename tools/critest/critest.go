//go:build tools

// Package critest keeps cri-tools among the requirements. critest is a test binary, which no tool directive can name.
package critest

import (
	_ "sigs.k8s.io/cri-tools/pkg/benchmark"
	_ "sigs.k8s.io/cri-tools/pkg/validate"
)
