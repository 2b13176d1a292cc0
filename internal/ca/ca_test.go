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
