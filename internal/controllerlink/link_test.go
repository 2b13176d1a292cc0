package controllerlink

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// newChain returns a certificate for berth.example.com and its CA.
func newChain(t *testing.T) []*x509.Certificate {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	sign := func(template, parent *x509.Certificate, key ed25519.PublicKey) *x509.Certificate {
		template.NotBefore, template.NotAfter, template.BasicConstraintsValid = noon.Add(-time.Hour), noon.Add(time.Hour), true
		der, err := x509.CreateCertificate(rand.Reader, template, parent, key, private)
		if err != nil {
			t.Fatal(err)
		}
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			t.Fatal(err)
		}
		return cert
	}
	template := &x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCertSign}
	template.Subject.CommonName = "CA"
	ca := sign(template, template, public)
	leafKey, _, _ := ed25519.GenerateKey(nil)
	return []*x509.Certificate{sign(&x509.Certificate{DNSNames: []string{"berth.example.com"}}, ca, leafKey), ca}
}

func TestVerify(t *testing.T) {
	ours, theirs := newChain(t), newChain(t)
	hash := enroll.HashKey(ours[1].RawSubjectPublicKeyInfo)
	for _, c := range []struct {
		name, url string
		chain     []*x509.Certificate
		now       time.Time
		want      error
	}{
		{"the pinned CA", "https://berth.example.com", ours, noon, nil},
		{"another CA", "https://berth.example.com", theirs, noon, ErrControllerUntrusted},
		{"another's leaf beside the pinned CA", "https://berth.example.com", append(theirs, ours[1]), noon, ErrControllerUntrusted},
		{"another name", "https://other.example.com", ours, noon, ErrControllerUntrusted},
		{"a clock in the past", "https://berth.example.com", ours, noon.AddDate(-5, 0, 0), ErrClock},
	} {
		got, err := Controller{URL: c.url, CAHash: string(hash)}.verify(c.chain, c.now)
		if !errors.Is(err, c.want) || (err == nil && got != hash) {
			t.Errorf("%s: got %q, %v", c.name, got, err)
		}
	}
}

func TestRenewalIsAtAThirdByTheHostsOwnClock(t *testing.T) {
	cluster := noon.AddDate(3, 0, 0)
	c := newCredential(enroll.Grant{IssuedAt: cluster, ExpiresAt: cluster.Add(24 * time.Hour)}, fileKey{}, "", noon)
	for after, want := range map[time.Duration]bool{0: false, 6 * time.Hour: false, 10 * time.Hour: true, -time.Hour: true} {
		if c.due("", noon.Add(after)) != want {
			t.Errorf("after %s, due is not %v", after, want)
		}
	}
}

func TestStatusIsWrittenOnlyWhenItDiffers(t *testing.T) {
	observe := func(status metav1.ConditionStatus, reason, message string) *Observation {
		return &Observation{Conditions: []metav1.Condition{{Type: "T", Status: status, Reason: reason, Message: message}}}
	}
	then, now := metav1.NewTime(noon), metav1.NewTime(noon.Add(time.Hour))
	present, _ := observe("False", "Crashed", "one").against(v1alpha3.MachineStatus{}, then)
	for _, c := range []struct {
		next  *Observation
		want  change
		since metav1.Time
	}{
		{observe("False", "Crashed", "one"), unchanged, then},
		{observe("False", "Crashed", "two"), reworded, then},
		{observe("False", "DiskFull", "one"), changed, then},
		{observe("True", "Healthy", ""), changed, now},
	} {
		if status, got := c.next.against(present, now); got != c.want || status.Conditions[0].LastTransitionTime != c.since {
			t.Errorf("%+v: got %v, %+v", c.next.Conditions, got, status.Conditions)
		}
	}
}

func TestProgressCanWait(t *testing.T) {
	observe := func(kind string, status metav1.ConditionStatus, reason, message string) *Observation {
		return &Observation{Conditions: []metav1.Condition{{Type: kind, Status: status, Reason: reason, Message: message}}}
	}
	const joined, healthy = v1alpha3.MachineConditionAgentBootstrapped, v1alpha3.MachineConditionNodeHealthy
	for _, c := range []struct {
		from, to *Observation
		want     change
	}{
		{observe(joined, "False", "Running", "pull"), observe(joined, "False", "Running", "start"), progressed},
		{observe(joined, "False", "Running", "pull"), observe(joined, "False", "DiskFull", "pull"), changed},
		{observe(joined, "False", "DiskFull", "pull"), observe(joined, "False", "Running", "pull"), changed},
		{observe(healthy, "True", "Healthy", ""), observe(healthy, "Unknown", "Starting", ""), progressed},
		{observe(healthy, "False", "KubeletFailed", ""), observe(healthy, "Unknown", "Starting", ""), changed},
		{observe(healthy, "Unknown", "Starting", ""), observe(healthy, "True", "Healthy", ""), changed},
	} {
		present, _ := c.from.against(v1alpha3.MachineStatus{}, metav1.Now())
		if _, got := c.to.against(present, metav1.Now()); got != c.want {
			t.Errorf("from %+v to %+v: got %v, want %v", c.from.Conditions, c.to.Conditions, got, c.want)
		}
	}
}

// A new agent must not tell the controller for a moment that nothing is pending.
func TestUnknownDriftIsKept(t *testing.T) {
	known := Observation{Drift: &Drift{
		Condition: metav1.Condition{Type: v1alpha3.MachineConditionRepavePending, Status: metav1.ConditionTrue, Reason: "NewVersion"},
		Pending:   &v1alpha3.PendingUpdate{VersionName: "workers-v2"},
	}}
	present, _ := known.against(v1alpha3.MachineStatus{}, metav1.NewTime(noon))
	if _, change := (&Observation{}).against(present, metav1.Now()); change != unchanged {
		t.Error("a report that knows nothing of the drift changes the status")
	}
	upgraded, _ := (&Observation{Agent: v1alpha3.AgentStatus{Version: "v2"}}).against(present, metav1.Now())
	if upgraded.Agent.Pending == nil || len(upgraded.Conditions) != 1 {
		t.Errorf("the drift is lost: %+v", upgraded)
	}
}
