package download

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/fetch"
)

func archive(t *testing.T, name string) []byte {
	t.Helper()
	var out bytes.Buffer
	packed := gzip.NewWriter(&out)
	files := tar.NewWriter(packed)
	err := files.WriteHeader(&tar.Header{Name: name, Size: int64(len(program))})
	_, writeErr := io.WriteString(files, program)
	if err := errors.Join(err, writeErr, files.Close(), packed.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

const program = "the program"

func TestProgram(t *testing.T) {
	good := archive(t, "./dist/berth")
	for name, c := range map[string]struct {
		build []byte
		says  string
	}{
		"the program itself": {[]byte(program), ""},
		"an archive":         {good, ""},
		"another archive":    {archive(t, "README"), "no file named berth"},
		"half an archive":    {good[:20], "unexpected EOF"},
	} {
		t.Run(name, func(t *testing.T) {
			from, dir := filepath.Join(t.TempDir(), "build"), t.TempDir()
			if err := os.WriteFile(from, c.build, 0o600); err != nil {
				t.Fatal(err)
			}
			got, err := Program(from, filepath.Join(dir, "berth"))
			if c.says == "" {
				want := fmt.Sprintf("%x", sha256.Sum256([]byte(program)))
				if stored, _ := fetch.Sum(filepath.Join(dir, "berth")); err != nil || got != want || stored != got {
					t.Errorf("got %s, stored %s, %v", got, stored, err)
				}
				return
			}
			if !errors.Is(err, fetch.ErrUnfit) || !strings.Contains(err.Error(), c.says) {
				t.Errorf("got %v", err)
			}
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}
}
