package rollout

import (
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func TestStoredSamplesOpen(t *testing.T) {
	golden.JSON[note](t, "note.json")
}
