package ca

import (
	"crypto/x509"
	"testing"
	"time"
)

func TestServingCertificateIsAlwaysUsable(t *testing.T) {
	start := time.Now()
	data, err := Generate(start)
	if err != nil {
		t.Fatal(err)
	}
	c, err := Load(data)
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.PEM()))
	for _, host := range []string{"berth.example", "Berth.Example.", "192.0.2.1", "2001:db8::1"} {
		for days := 0; days < 400; days += 13 {
			now := start.AddDate(0, 0, days)
			cert, err := c.Serving([]string{"new.example", host}, now)
			if err != nil {
				t.Fatal(err)
			}
			for _, skew := range []time.Duration{-day, 0, 50 * day} {
				if _, err := cert.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: now.Add(skew)}); err != nil {
					t.Fatalf("%s on day %d, with a clock off by %s: %v", host, days, skew, err)
				}
			}
			if again, _ := c.Serving([]string{"new.example", host}, now); again != cert {
				t.Fatal("a good certificate was replaced")
			}
		}
	}
}

func TestEveryEarlierCAVerifiesTheControllerUntilItIsRetired(t *testing.T) {
	now := time.Now()
	load := func(data map[string][]byte, err error) (*CA, map[string][]byte) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		c, err := Load(data)
		if err != nil {
			t.Fatal(err)
		}
		return c, data
	}
	verifies := func(trusted, serving *CA) bool {
		served, err := serving.Serving([]string{"berth.example"}, now)
		if err != nil {
			t.Fatal(err)
		}
		options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
		options.Roots.AddCert(trusted.pair.Leaf)
		for _, der := range served.Certificate {
			options.Intermediates.AppendCertsFromPEM(encodeCertificate(der))
		}
		_, err = served.Leaf.Verify(options)
		return err == nil
	}
	current, data := load(Generate(now))
	var earlier []*CA
	for range maxEarlier {
		earlier = append(earlier, current)
		current, data = load(current.Rotate(now))
	}
	if _, err := current.Rotate(now); err == nil {
		t.Error("the chain grows without a limit")
	}
	retired, _ := load(Retire(data), nil)
	for i, old := range earlier {
		if !verifies(old, current) || current.Earlier()[maxEarlier-1-i] != old.Hash() || verifies(old, retired) {
			t.Errorf("CA %d is not honoured until it is retired, or is honoured after", i)
		}
		if _, err := current.Open(old.Seal(nil)); err == nil {
			t.Errorf("whoever has the Secret of CA %d can still forge a challenge", i)
		}
	}
	if !verifies(current, current) || !verifies(current, retired) || len(retired.Earlier()) > 0 {
		t.Error("the present CA does not verify")
	}
}
