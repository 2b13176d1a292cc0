package operation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestRepaveParameters(t *testing.T) {
	const kind = v1alpha3.OperationNodeRepave
	p, err := Parse(kind, map[string]string{ParamUpTo: " repave", ParamNotAfter: "2030-01-01T05:00:00+01:00"})
	if err != nil || p.UpTo != v1alpha3.DisruptionRepave || p.Settle != DefaultSettle || !p.NotAfter.Equal(time.Date(2030, 1, 1, 4, 0, 0, 0, time.UTC)) {
		t.Errorf("got %+v, %v", p, err)
	}
	if got, want := Steps(kind, p), []Step{Claim, Stage, CheckBudgets, Cordon, Drain, SwitchNode, ConfirmNode, Uncordon, Report}; !slices.Equal(got, want) {
		t.Errorf("a rollout's steps are %v", got)
	}
	p.Drain = false
	if got, want := Steps(kind, p), []Step{Claim, Stage, SwitchNode, ConfirmNode, Report}; !slices.Equal(got, want) {
		t.Errorf("without a drain the steps are %v", got)
	}

	wrong := map[string]string{ParamSettle: "0s", ParamHealthTimeout: "1h", ParamUpTo: "Reboot", ParamVersion: " ", ParamNotAfter: "tonight"}
	_, err = Parse(kind, wrong)
	for key := range wrong {
		if err == nil || !strings.Contains(err.Error(), "parameter "+key+" must") {
			t.Errorf("%s is not named in: %v", key, err)
		}
	}
}
