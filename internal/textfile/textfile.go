// Package textfile reads the small files that people write, however their editor saved them.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the largest file that Read takes, in bytes.
const MaxSize = 1 << 20

// Read returns a file as Clean makes it.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB", path)
	}
	text, err := Clean(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// Clean returns text as UTF-8 with plain line ends. A byte order mark selects UTF-8 or UTF-16.
func Clean(raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), err
}
