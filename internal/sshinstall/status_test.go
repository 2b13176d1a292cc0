package sshinstall

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/sshinstall/remote"
)

func TestWhatOvertakesALogin(t *testing.T) {
	fingerprint := func(letter string) string { return "SHA256:" + strings.Repeat(letter, 43) }
	seen := remote.HostKeys{Host: fingerprint("h"), Bastion: fingerprint("b")}
	m := &v1alpha3.Machine{Spec: v1alpha3.MachineSpec{SSH: &v1alpha3.SSHSpec{Host: "a", Bastion: &v1alpha3.BastionSSHSpec{Host: "b"}}}}
	for name, c := range map[string]struct {
		meanwhile func(*v1alpha3.Machine)
		want      bool
	}{
		"the same pin":          {func(m *v1alpha3.Machine) { m.Status.SSH = &v1alpha3.SSHStatus{Fingerprint: seen.Host} }, false},
		"a label":               {func(m *v1alpha3.Machine) { m.Labels = map[string]string{"a": "b"} }, false},
		"another pin":           {func(m *v1alpha3.Machine) { m.Status.SSH = &v1alpha3.SSHStatus{Fingerprint: fingerprint("x")} }, true},
		"another bastion's pin": {func(m *v1alpha3.Machine) { m.Status.SSH = &v1alpha3.SSHStatus{BastionFingerprint: fingerprint("x")} }, true},
		"another address":       {func(m *v1alpha3.Machine) { m.Spec.SSH.Host = "c" }, true},
		"no spec.ssh":           {func(m *v1alpha3.Machine) { m.Spec.SSH = nil }, true},
		"a deletion":            {func(m *v1alpha3.Machine) { m.DeletionTimestamp = new(metav1.Now()) }, true},
		"a join":                {func(m *v1alpha3.Machine) { m.Status.Identity = &v1alpha3.IdentityStatus{} }, true},
	} {
		live := m.DeepCopy()
		if c.meanwhile(live); overtaken(m, live, seen, outcome{reason: reasonLoggedIn}) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}

func TestAHostsWordsAreTamed(t *testing.T) {
	got := oneLine("start\x1b[2J\r\n" + strings.Repeat("ü", 5000) + "\xff the cause\n")
	if len([]rune(got)) > maxMessage || !strings.HasPrefix(got, "start [2J ü") || !strings.HasSuffix(got, " the cause") {
		t.Errorf("got %q", got)
	}
}
