// Package api_test runs the built controller and plugin against a real API server, under the RBAC that Berth ships.
package api_test

import (
	"testing"

	"github.com/berth-project/berth/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
