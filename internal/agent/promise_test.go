package agent

import (
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func TestStoredSamplesOpen(t *testing.T) {
	golden.Stored(t, "committed.json", commitFile(""))
	golden.Stored(t, "operations.json", journalFile(""))
	golden.Stored(t, "package.json", offerFile(""))
	golden.Stored(t, "slot-image.json", slotImage("", "a"))
}
