package agent

import (
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzLogLines covers what the agent quotes from a journal into a status.
func FuzzLogLines(f *testing.F) {
	f.Add("I0101 00:00:00.0 7 a.go:1] starting\r\nE0101 00:00:01.0 7 a.go:2] no \xff\npanic: x\ngoroutine 1\n\ta.go\n")
	f.Add(`time="x" level=fatal ` + strings.Repeat("é", 300))
	f.Fuzz(func(t *testing.T, log string) {
		lines := condense(log)
		for _, line := range lines {
			if len(lines) > 8 || !utf8.ValidString(line) || utf8.RuneCountInString(line) > 240 || strings.Contains(line, "\n") {
				t.Errorf("one of %d lines is %q", len(lines), line)
			}
		}
		if line := tellingLine(log); !strings.Contains(log, line) || strings.Contains(line, "\n") {
			t.Errorf("the telling line is %q", line)
		}
	})
}
