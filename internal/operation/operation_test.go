package operation

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestParse(t *testing.T) {
	sum := strings.Repeat("ab", 32)
	type given = map[string]string
	for _, c := range []struct {
		kind  v1alpha3.OperationKind
		given given
		want  Parameters
		says  []string
	}{
		{kind: "NodeReboot"},
		{kind: "HostSoftReboot", want: Parameters{Drain: true, DrainTimeout: DefaultDrainTimeout}},
		{kind: "AgentReset", given: given{"drain": "False", "purge": " TRUE\n"}, want: Parameters{Purge: true}},
		{kind: "NodeReboot", given: given{"drain": "true", "force": "true", "drainTimeout": "90s"}, want: Parameters{Drain: true, Force: true, DrainTimeout: 90 * time.Second}},
		{kind: "AgentUpgrade", given: given{"downloadURL": "https://example.com/a"}, want: Parameters{DownloadURL: "https://example.com/a"}},
		{kind: "AgentUpgrade", given: given{"downloadURL": "http://a", "sha256": "SHA256:" + strings.ToUpper(sum)}, want: Parameters{DownloadURL: "http://a", SHA256: sum}},
		{kind: "AgentUpgrade", given: given{"downloadURL": "HTTP://a"}, says: []string{"sha256 is required"}},
		{kind: "AgentUpgrade", given: given{"downloadURL": "http://a", "sha256": ""}, says: []string{"64 hexadecimal"}},
		{kind: "AgentUpgrade", given: given{"downloadURL": "https://u:p@a"}, says: []string{"no password"}},
		{kind: "AgentUpgrade", given: given{"downloadURL": "file:///bin/sh"}, says: []string{"http or https"}},
		{kind: "NodeReboot", given: given{"force": "true"}, says: []string{"without drain"}},
		{kind: "HostSoftReboot", given: given{"purge": "true", "drain": "nope", "drainTimeout": "10"}, says: []string{`"purge"`, "true or false", "such as 10m"}},
	} {
		got, err := Parse(c.kind, c.given)
		if got != c.want || (err != nil) != (c.says != nil) {
			t.Errorf("%s %v: got %+v, %v", c.kind, c.given, got, err)
			continue
		}
		for _, part := range c.says {
			if !strings.Contains(err.Error(), part) {
				t.Errorf("%s %v: %q lacks %q", c.kind, c.given, err, part)
			}
		}
	}
}

func TestNext(t *testing.T) {
	op := func(name string, minute int, kind v1alpha3.OperationKind, phase v1alpha3.OperationPhase) *v1alpha3.MachineOperation {
		return &v1alpha3.MachineOperation{
			ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Date(2030, 1, 1, 0, minute, 0, 0, time.UTC)},
			Spec:       v1alpha3.MachineOperationSpec{OperationKind: kind},
			Status:     v1alpha3.MachineOperationStatus{Phase: phase},
		}
	}
	type ops = []*v1alpha3.MachineOperation
	soft, power := op("soft", 1, "HostSoftReboot", ""), op("power", 2, "HostPowerOff", "InProgress")
	mounted := op("mounted", 0, "HostReplace", "Failed")
	mounted.Status.Targets = []v1alpha3.MachineOperationTargetStatus{{BootMedia: &v1alpha3.MachineOperationBootMediaStatus{}}}
	for _, c := range []struct {
		name            string
		ops             ops
		next, blockedBy string
	}{
		{"oldest first, then by name", ops{op("a", 2, "NodeReboot", ""), op("c", 1, "NodeReboot", ""), op("b", 1, "AgentReset", "Pending"), op("done", 0, "NodeReboot", "Complete")}, "b", ""},
		{"only a soft reboot waits for out-of-band work", ops{power, op("a", 3, "NodeReboot", "")}, "a", ""},
		{"even for later work", ops{soft, power}, "soft", "power"},
		{"and for boot media that is still mounted", ops{soft, mounted}, "soft", "mounted"},
		{"but not for work that is over", ops{soft, op("over", 0, "HostPowerOn", "Complete")}, "soft", ""},
	} {
		if next, blockedBy := Next(c.ops); next.Name != c.next || blockedBy != c.blockedBy {
			t.Errorf("%s: got %s, blocked by %q", c.name, next.Name, blockedBy)
		}
	}
	if next, _ := Next(ops{power}); next != nil {
		t.Errorf("the agent would take %s", next.Name)
	}
}
