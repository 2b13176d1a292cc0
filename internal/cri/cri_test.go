package cri

import (
	"net/http"
	"strings"
	"testing"
	"time"
)

// The e2e tests cover what containerd answers. These are the answers that it should never give.
func TestBadAnswers(t *testing.T) {
	for want, answer := range map[string]struct{ status, message, body string }{
		"not initialized yet (gRPC status 2)": {"2", "not%20initialized yet", ""},
		"gRPC status missing":                 {"", "", "\x00\x00\x00\x00\x00"},
		"not one uncompressed gRPC message":   {"0", "", "\x00\x00\x00\x00\x09\x0a"},
		"unexpected EOF":                      {"0", "", "\x00\x00\x00\x00\x02\x0a\x05"},
		"more than 16 MiB":                    {"0", "", strings.Repeat("x", 17<<20)},
	} {
		client := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Grpc-Status", answer.status)
			w.Header().Set("Grpc-Message", answer.message)
			_, _ = w.Write([]byte(answer.body))
		}))
		if pods, err := client.Pods(t.Context()); err == nil || !strings.Contains(err.Error(), want) || pods != nil {
			t.Errorf("got %v and %v, want an error with %q", pods, err, want)
		}
	}
}

func TestParseGrace(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "45": 45 * time.Second, "": DefaultGrace, "-1": DefaultGrace} {
		if got := parseGrace(text); got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
	if got := parseGrace("9223372036854775807"); got < 24*time.Hour {
		t.Errorf("the longest grace period gives %s", got)
	}
}
