package fanout

import (
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func TestStoredSamplesOpen(t *testing.T) {
	golden.JSON[snapshot](t, "snapshot.json")
}
