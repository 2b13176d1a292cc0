package jointoken

import (
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func TestStoredSamplesOpen(t *testing.T) {
	golden.JSON[Spec](t, "spec.json")
}
