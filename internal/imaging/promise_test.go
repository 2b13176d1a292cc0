package imaging

import (
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func TestWireProtocol(t *testing.T) {
	golden.JSON[Hello](t, "hello.json")
	golden.JSON[Plan](t, "plan.json")
	golden.JSON[Claim](t, "claim.json")
	golden.JSON[Seed](t, "seed.json")
	golden.JSON[Progress](t, "progress.json")
	golden.JSON[End](t, "end.json")
	golden.JSON[Leave](t, "leave.json")
	golden.JSON[Refusal](t, "refusal.json")
	golden.JSON[Link](t, "link.json")
	golden.JSON[Reporter](t, "reporter.json")
}
