package hostimage

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func diskFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "disk")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func rawDisk() []byte {
	disk := make([]byte, 2<<20)
	copy(disk[510:], "\x55\xaa")
	copy(disk[1<<20:], "a file system")
	return disk
}

func TestWrap(t *testing.T) {
	path := diskFile(t, rawDisk())
	image := must(Wrap(path, "arm64", t.TempDir()))
	if err := validate.Layer(must(image.Layers())[0]); err != nil {
		t.Error(err)
	}
	if got := must(image.ConfigFile()).Platform().String(); got != "linux/arm64" {
		t.Errorf("the platform is %s", got)
	}
	if again := must(Wrap(path, "arm64", t.TempDir())); must(again.Digest()) != must(image.Digest()) {
		t.Error("the same disk gave another digest")
	}
	content := mutate.Extract(image)
	defer content.Close()
	files := tar.NewReader(content)
	for must(files.Next()).Name != "disk/disk.img.gz" {
		continue
	}
	if !bytes.Equal(must(io.ReadAll(must(gzip.NewReader(files)))), rawDisk()) {
		t.Error("the image holds another disk")
	}
}

func TestWrapRefuses(t *testing.T) {
	for want, content := range map[string]string{
		"qemu-img convert":   "QFI\xfb" + string(rawDisk()),
		"gunzip":             "\x1f\x8b\x08",
		"unxz":               "\xfd7zXZ\x00",
		"no partition table": "",
		"of a whole disk":    string(make([]byte, 4096)),
	} {
		if _, err := Wrap(diskFile(t, []byte(content)), "amd64", t.TempDir()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := Wrap(diskFile(t, rawDisk()), "x86_64", t.TempDir()); err == nil || !strings.Contains(err.Error(), "amd64") {
		t.Errorf("for x86_64, got %v", err)
	}
}
