package agent

import (
	"slices"
	"strings"
	"testing"
)

func TestTellingLine(t *testing.T) {
	for _, c := range []struct{ name, log, want string }{
		{"nothing", "\n", ""},
		{"a plain last line", "E1225 11:00:00.000000      41 run.go:72] older\nflag is unknown\n", "flag is unknown"},
		{
			"the kubelet's error, without its time",
			"E1225 11:00:00.123456      41 run.go:72] \"command failed\" err=\"no config\"\nI1225 11:00:00.223456      41 x.go:1] stopping\n",
			`"command failed" err="no config"`,
		},
		{"containerd's", `time="2026-12-25T11:00:00Z" level=fatal msg="bad plugin"`, `msg="bad plugin"`},
		{"a panic", "panic: nil map\n\ngoroutine 1 [running]:\nmain.main()\n\t/src/main.go:3 +0x1d\n", "panic: nil map"},
	} {
		if got := tellingLine(c.log); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestCondense(t *testing.T) {
	crash := "I0102 10:00:00.000000     7 server.go:1] starting\nreading flags\npanic: no such flag\n\ngoroutine 1 [running]:\nmain.main()\n\t/src/main.go:9\n"
	if got, want := condense(strings.Repeat(crash, 20)), []string{"reading flags", "panic: no such flag"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	got := condense("1\n2\n3\n4\n5\n6\n7\n8\n\xff" + strings.Repeat("é", 5000))
	if len(got) != 8 || got[0] != "2" || got[7] != strings.Repeat("é", 240) {
		t.Errorf("a long log became %q", got)
	}
}
