package download

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/programs"
)

// FuzzRelease covers what a project publishes: an archive, a list of checksums, and the name of its latest release.
func FuzzRelease(f *testing.F) {
	var seed bytes.Buffer
	archive := tar.NewWriter(&seed)
	_ = archive.WriteHeader(&tar.Header{Name: "../bin/a", Size: 1})
	_, _ = archive.Write([]byte("x"))
	_ = archive.Flush()
	f.Add(seed.Bytes(), strings.Repeat("aB", 32)+" *dist/a.tgz\r\n")
	f.Add(bytes.Repeat(seed.Bytes(), 2), "v1.34.3-rc.1\n")
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	f.Fuzz(func(t *testing.T, plain []byte, text string) {
		packed.Reset()
		packer.Reset(&packed)
		_, _ = packer.Write(plain)
		check(t, packer.Close())
		taken := 0
		err := extractArchive(&packed, []programs.File{{Member: "bin/a"}}, func(_ programs.File, size int64, _ io.Reader) error {
			if taken++; size < 0 || size > maxUnpacked {
				t.Errorf("a program of %d bytes is taken", size)
			}
			return nil
		})
		if taken > 1 || err == nil && taken == 0 {
			t.Errorf("the program is taken %d times (%v)", taken, err)
		}

		d := programs.Download{Name: programs.Kubernetes, Version: "1.34", Arch: "amd64"}
		if sum, found := d.Checksum(&url.URL{Path: "/a.tgz"}, text); found && (len(sum) != 64 || !strings.Contains(strings.ToLower(text), sum)) {
			t.Errorf("the checksum is read as %q", sum)
		}
		if settled, ok := d.Settle(text); ok && (settled.Open() || !strings.HasPrefix(settled.Version, "1.34.") || strings.ContainsAny(settled.Version, "/?#% ")) {
			t.Errorf("the latest of 1.34 is read as %q", settled.Version)
		}
	})
}
