package sites

import (
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func TestStoredSamplesOpen(t *testing.T) {
	golden.JSON[claim](t, "claim.json")
}
