package cri

import (
	"bytes"
	"slices"
	"testing"
)

func FuzzWire(f *testing.F) {
	f.Add(probeRequest(), "30", uint64(3))
	f.Add([]byte("\x0b\x0c\x0d1234\x0a\xff"), "99999999999999999", uint64(1<<63))
	f.Fuzz(func(t *testing.T, data []byte, text string, number uint64) {
		if parseGrace(text) < 0 {
			t.Errorf("the grace period %q is negative", text)
		}
		if _, err := parse(data); err != nil {
			return
		}
		// Whatever a newer runtime sends first, the fields that follow it are read right.
		const entries, count, raw = 1 << 20, 1<<20 + 1, 1<<20 + 2
		m, err := parse(slices.Concat(data, nested(entries, textField(1, "key"), textField(2, text)), numberField(count, number), nested(raw, data)))
		if err != nil || m.child(entries).text(2) != text || m.number(count) != number || !bytes.Equal(m.last(raw).bytes, data) {
			t.Errorf("read %v (%v)", m, err)
		}
		if pairs := m.children(1); len(pairs) > len(data) || len(m.entry(1, text)) > len(data) {
			t.Errorf("%d bytes are read as %v", len(data), pairs)
		}
	})
}
