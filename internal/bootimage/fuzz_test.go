package bootimage

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"testing"
)

func FuzzDisk(f *testing.F) {
	f.Add(rawDisk(1, headSize)[:512], uint16(headSize))
	f.Add(append(make([]byte, 512), "EFI PART"...), uint16(1<<16-1))
	f.Add([]byte("QFI\xfb"), uint16(0))
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	f.Fuzz(func(t *testing.T, head []byte, padding uint16) {
		const limit = 32 << 10
		disk := append(bytes.Clone(head), make([]byte, padding)...)
		packed.Reset()
		packer.Reset(&packed)
		_, _ = packer.Write(disk)
		must(t, packer.Close())
		size, err := inflate(bufio.NewReaderSize(bytes.NewReader(packed.Bytes()), headSize), limit)
		if err != nil {
			return
		}
		if size != int64(len(disk)) || size > limit || extent(disk) > uint64(size) {
			t.Errorf("a disk of %d bytes, with a table for %d, passes as one of %d", len(disk), extent(disk), size)
		}
		if _, err := inflate(bufio.NewReaderSize(bytes.NewReader(packed.Bytes()[:packed.Len()-1]), headSize), limit); err == nil {
			t.Error("it passes without its last byte")
		}
	})
}
