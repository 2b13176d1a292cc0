package host

import (
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func TestJSONOutput(t *testing.T) {
	golden.JSON[configReport](t, "output/config-check.json")
	golden.JSON[imageMountReport](t, "output/image-mount.json")
	golden.JSON[joinReport](t, "output/join.json")
	golden.JSON[preflightReport](t, "output/preflight.json")
	golden.JSON[resetReport](t, "output/reset.json")
	golden.JSON[tpmReport](t, "output/tpm-info.json")
}
