// Package download takes the agent's program out of a downloaded build.
package download

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/fetch"
)

// MaxSize bounds a download, and the program in it.
const MaxSize = 256 << 20

// Program stores, durably, the program in a download, which is the program itself or a .tar.gz with a file named
// berth. It returns the program's SHA-256. An error that is the download's fault matches fetch.ErrUnfit.
func Program(from, to string) (string, error) {
	build, err := os.Open(from)
	if err != nil {
		return "", err
	}
	defer build.Close()
	durable.Sweep(to)
	file, err := renameio.NewPendingFile(to, renameio.WithTempDir(filepath.Dir(to)), renameio.WithStaticPermissions(0o755))
	if err != nil {
		return "", err
	}
	defer file.Cleanup() //nolint:errcheck // A leftover is swept by the next download.

	hash := sha256.New()
	program, err := unpack(bufio.NewReader(build))
	if err == nil {
		_, err = io.Copy(io.MultiWriter(file, hash), program)
	}
	if _, disks := errors.AsType[*fs.PathError](err); disks {
		return "", err
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", fetch.ErrUnfit, err)
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), durable.SyncDir(filepath.Dir(to))
}

func unpack(r *bufio.Reader) (io.Reader, error) {
	if magic, _ := r.Peek(2); !bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		return r, nil
	}
	inflated, err := gzip.NewReader(r)
	if err != nil {
		return nil, err
	}
	for archive := tar.NewReader(limit(inflated)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil, errors.New("the archive holds no file named berth")
		}
		if err != nil || (header.Typeflag == tar.TypeReg && path.Base(header.Name) == "berth") {
			return archive, err
		}
	}
}

type limited struct{ io.LimitedReader }

func limit(r io.Reader) io.Reader { return &limited{io.LimitedReader{R: r, N: MaxSize + 1}} }

func (l *limited) Read(p []byte) (int, error) {
	if l.N == 0 {
		return 0, fmt.Errorf("it unpacks to more than %d MiB", MaxSize>>20)
	}
	return l.LimitedReader.Read(p)
}
