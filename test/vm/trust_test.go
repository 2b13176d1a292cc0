package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hosttpm"
	"github.com/berth-project/berth/test/lab"
)

func TestMeasuredBoot(t *testing.T) {
	h := lab.Host(t, lab.UEFI())
	c, log := h.Cluster, filepath.Join(t.TempDir(), "boot.log")
	if err := os.WriteFile(log, []byte(h.ReadFile(hosttpm.DefaultEventLog)), 0o600); err != nil {
		t.Fatal(err)
	}
	policy := plugin(t, "tpm", "replay", log, "--policy", "lab", "-l", "policy=lab", "--pcrs", "0,2,4,7,9")
	c.Apply(t, strings.Replace(policy, "mode: Audit", "mode: Enforce", 1))
	awaitVerdict := func(want metav1.ConditionStatus, says string) {
		t.Helper()
		h.AwaitMachine("the verdict", func(m *v1alpha3.Machine) error {
			found := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionAttested)
			if found == nil || found.Status != want || !strings.Contains(found.Message, says) {
				return fmt.Errorf("it is %+v", found)
			}
			n, passes := h.Node(), want == metav1.ConditionTrue
			if (n.Labels[v1alpha3.LabelAttested] == "true") != passes || strings.Contains(fmt.Sprint(n.Spec.Taints), v1alpha3.TaintUntrusted) == passes {
				return fmt.Errorf("the Node has %v and %v", n.Labels, n.Spec.Taints)
			}
			t.Log(found.Message)
			return nil
		})
	}

	// Its clock has lost its battery, too.
	h.MustRun("date", "--utc", "--set=2024-02-03 04:05")
	if r := h.Berth(append(h.JoinArgs(c.Token(t, "--label", "policy=lab")), "--no-wait")...); r.Code != 0 {
		t.Fatal(r)
	}
	awaitOutput(t, "both times", "the controller's says "+time.Now().UTC().Format("2006-"), func() lab.Result {
		return h.Run("sh", "-c", "berth status | grep 'it says 2024-02-03'")
	})
	h.MustRun("date", fmt.Sprint("--set=@", time.Now().Unix()))
	awaitRealNode(t, h)
	awaitVerdict(metav1.ConditionTrue, "passes lab")
	h.MustRun("sync")

	h.BootWith("lockdown=none")
	awaitVerdict(metav1.ConditionFalse, "PCR 9")
	awaitOutput(t, "the refusal", "PolicyFailed", func() lab.Result { return h.Run("sh", "-c", "berth status || true") })
	h.BootWith("")
	awaitVerdict(metav1.ConditionTrue, "passes lab")
}
