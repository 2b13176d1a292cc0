package brief

import "testing"

func TestShortening(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Clip("short", 5), "short"},
		{Clip("naïve", 3), "na…"},
		{Clip("a\xffb", 9), "ab"},
		{OneLine(" a\r\n\tb\x1b[2J  c "), "a b [2J c"},
		{AtMost(2, []string{"a", "b"}), "a, b"},
		{AtMost(2, []string{"a", "b", "c", "d"}), "a, b and 2 more"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
