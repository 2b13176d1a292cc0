package podnet

import (
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func TestStoredSamplesOpen(t *testing.T) {
	golden.Stored(t, "network.json", storedFile(""))
}
