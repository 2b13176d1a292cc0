package fuzz

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/checkpoint"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/isolated"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/rollout"
)

func asJSON[T any](t *testing.T, value T) string {
	t.Helper()
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}

// FuzzRecords covers what one of Berth's programs writes and another reads, after any damage.
func FuzzRecords(f *testing.F) {
	for _, seed := range []string{
		`{"format":1,"data":{"image":"r/node:1","kubernetesVersion":"v1.34.3"}}`,
		`{"format":1,"data":{"kubelet":["cpu_manager_state"]}}`,
		`{"format":1,"data":{"kubelet":["../../../../outside/kept"]}}`,
		`{"uses":2,"expiresAt":"2030-01-01T00:00:00Z","labels":{"a":"b"},"taints":["k:NoSchedule"],"settled":1,"claims":[{"name":"a"}]}`,
		`{"server":"https://10.0.0.1:8443","pin":"sha256:0","secret":"s","links":[{"mac":"02:00:00:00:00:07","address":"10.0.0.7/24"}]}`,
		"endpoint: https://c.example\nclusterDNS: [10.96.0.10]\n", "quiet berth.ticket=e30",
	} {
		f.Add([]byte(seed))
	}
	jail := isolated.NewJail(f)
	f.Fuzz(func(t *testing.T, raw []byte) {
		checkToken(t, raw)
		checkTicket(t, raw)
		if settings, err := clusterconfig.Parse(map[string]string{clusterconfig.ConfigKey: string(raw)}); err == nil {
			asJSON(t, settings)
		}
		jail.Enter(t)
		checkStateFiles(t, raw)
	})
}

func checkToken(t *testing.T, raw []byte) {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: jointoken.SecretName("id")}, Type: jointoken.SecretType,
		Data: map[string][]byte{"spec": raw, "uses": raw, "sha256": raw},
	}
	record, err := jointoken.FromSecret(secret)
	if err != nil {
		return
	}
	if record.Matches(enroll.Token{ID: "id"}) {
		t.Error("a damaged token matches an empty secret")
	}
	if before := record.Used(); before < 0 {
		t.Errorf("the token has been used %d times, which would give it more uses than it was made with", before)
	}
	claim := jointoken.Claim{Name: "new", Key: "key"}
	if held, usedUp := record.Holds(claim), record.UsedUp(); record.Claim(claim) != (held || !usedUp) {
		t.Errorf("a claim's outcome does not follow from %+v", record)
	}
}

func checkTicket(t *testing.T, raw []byte) {
	if ticket, err := imaging.ParseTicket(string(raw)); err == nil && (ticket.Pin == "" || ticket.Secret == "") {
		t.Errorf("a ticket is read as %+v", ticket)
	}
	var ticket imaging.Ticket
	if json.Unmarshal(raw, &ticket) != nil || ticket.Server == "" || ticket.Pin == "" || ticket.Secret == "" {
		return
	}
	if argument, err := ticket.Argument(); err == nil {
		again, err := imaging.ParseTicket("quiet " + argument + " console=tty0\n")
		if err != nil || asJSON(t, again) != asJSON(t, ticket) || strings.ContainsAny(argument, " \"'$;&|<>\\") {
			t.Errorf("%+v travels as %s, and arrives as %+v (%v)", ticket, argument, again, err)
		}
	}
}

func checkStateFiles(t *testing.T, raw []byte) {
	layBait(t)
	write(t, "/state/deep/down/saved/contents.json", raw)
	write(t, "/state/deep/down/saved/kubelet/cpu_manager_state", []byte("saved"))
	write(t, "/state/outside/kept", []byte("saved"))
	_ = checkpoint.RestoreKubelet("/root", "/state/deep/down/saved")
	wantOnly(t, "/state", "/root")

	state := durable.State[node.Spec]{Path: "/state/deep/down/saved/contents.json", Format: 1}
	spec, err := state.Load()
	if err != nil {
		return
	}
	must(t, state.Save(spec))
	if again, err := state.Load(); err != nil || asJSON(t, again) != asJSON(t, spec) {
		t.Errorf("%+v is read back as %+v (%v)", spec, again, err)
	}
}

// FuzzOperationSettings covers an operation's parameters and a maintenance window.
func FuzzOperationSettings(f *testing.F) {
	f.Add("drain=TRUE,drainTimeout=5m,force=1", "Europe/Oslo", "02:30", "03:00", "Sunday", uint32(1774744200))
	f.Add("upTo=live,version=w-v3,notAfter=2026-01-31T04:00:00Z,settle=1s", "Australia/Lord_Howe", "22:00", "22:00", "", uint32(0))
	f.Add("downloadURL=http://example.com/b,sha256="+digits, "", "23:59", "0:00", "Friday", uint32(1<<31))
	f.Add("bmcTimeout=1m,joinTimeout=1h", "Local", "24:00", "", "Funday", uint32(1))
	f.Fuzz(func(t *testing.T, pairs, zone, start, end, day string, seconds uint32) {
		checkParameters(t, pairs)
		window := v1alpha3.MaintenanceWindow{Start: start, End: end}
		if day != "" {
			window.Days = []v1alpha3.Weekday{v1alpha3.Weekday(day)}
		}
		spec := v1alpha3.MachineSpec{Maintenance: &v1alpha3.Maintenance{TimeZone: zone, Windows: []v1alpha3.MaintenanceWindow{window}}}
		schedule, err := rollout.ScheduleOf(v1alpha3.MachineConfigurationUpdateStrategy{}, spec)
		if err != nil {
			return
		}
		now := time.Unix(int64(seconds), 0)
		opens, closes := schedule.Next(now)
		if opens.Before(now) || !closes.IsZero() && !closes.After(opens) {
			t.Fatalf("at %s, the next window is from %s to %s", now, opens, closes)
		}
		if open, _ := schedule.Next(opens); !open.Equal(opens) {
			t.Errorf("the window that opens at %s is closed then", opens)
		}
	})
}

func checkParameters(t *testing.T, pairs string) {
	given := map[string]string{}
	for pair := range strings.SplitSeq(pairs, ",") {
		key, value, _ := strings.Cut(pair, "=")
		given[key] = value
	}
	for _, kind := range []v1alpha3.OperationKind{
		v1alpha3.OperationNodeRepave, v1alpha3.OperationAgentReset, v1alpha3.OperationAgentUpgrade, v1alpha3.OperationHostReplace,
	} {
		p, err := operation.Parse(kind, given)
		switch {
		case err != nil && (!printable(err.Error()) || !reflect.ValueOf(p).IsZero()):
			t.Errorf("%s: %+v comes with the error %q", kind, p, err)
		case p.Drain != (p.DrainTimeout > 0), p.Force && !p.Drain, strings.HasPrefix(p.DownloadURL, "http:") && p.SHA256 == "":
			t.Errorf("%s: %q is read as %+v", kind, pairs, p)
		}
		asJSON(t, p) // A host stores them.
	}
}
