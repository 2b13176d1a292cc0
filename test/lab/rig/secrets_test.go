package rig

import (
	"testing"

	"github.com/berth-project/berth/internal/enroll"
)

func TestEachKindOfSecretIsFound(t *testing.T) {
	token := enroll.NewToken()
	secretPasswords.Store("a test's password", true)
	for text, secret := range map[string]bool{
		token.Reveal(): true, token.String(): false, "Bearer eyJhbGciOiJFUzI1NiJ9.eyJhdWQiOlsiaHR0cHMi.x": true,
		"-----BEGIN EC PRIVATE KEY-----": true, "-----BEGIN PUBLIC KEY-----": false, "a test's password": true,
	} {
		if err := findSecret("a log", "before "+text+" after"); (err != nil) != secret {
			t.Errorf("%q: %v", text, err)
		}
	}
}
