package clusterconfig

import (
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func TestStoredSamplesOpen(t *testing.T) {
	golden.JSON[Config](t, "config.json")
}
