package fanout

import (
	"bytes"
	"compress/gzip"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// FuzzParentRecords covers what a parent operation keeps: its snapshot, and status.turns.
func FuzzParentRecords(f *testing.F) {
	f.Add("2c1r997w", uint16(1000), []byte(`{"names":["a"],"uids":["1"]}`))
	f.Add("999999999f", uint16(1), []byte(`{"names":["a","b"],"uids":[]}`))
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	f.Fuzz(func(t *testing.T, text string, total uint16, stored []byte) {
		if turns, err := decodeTurns(text, int(total)); err == nil {
			members := make([]member, len(turns))
			for i, turn := range turns {
				members[i].turn = turn
			}
			if again, err := decodeTurns(encodeTurns(members), int(total)); err != nil || !bytes.Equal(again, turns) {
				t.Errorf("%q is read back as %q (%v)", turns, again, err)
			}
		}
		packed.Reset()
		packer.Reset(&packed)
		_, _ = packer.Write(stored)
		_ = packer.Close()
		s, err := readSnapshot(&corev1.ConfigMap{BinaryData: map[string][]byte{snapshotKey: packed.Bytes()}})
		if err == nil && len(s.Names) != len(s.UIDs) || err != nil && !errors.Is(err, errRecordLost) {
			t.Errorf("the snapshot is read as %+v (%v)", s, err)
		}
	})
}
