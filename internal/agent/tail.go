package agent

import "bytes"

// tail keeps the last whole lines of what is written to it, up to a number of bytes.
type tail struct {
	keep int
	text []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	if t.text = append(t.text, p...); len(t.text) > t.keep {
		t.text, t.cut = t.text[len(t.text)-t.keep:], true
	}
	return len(p), nil
}

// String leaves out a line that has lost its start, in which a secret would not be recognised.
func (t *tail) String() string {
	if _, whole, _ := bytes.Cut(t.text, []byte("\n")); t.cut {
		return string(whole)
	}
	return string(t.text)
}
