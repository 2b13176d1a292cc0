package parts

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const maxDownload = 512 << 20

// download saves the program at url, or the one of that name in a .tgz, once it matches the checksum beside it.
func download(ctx context.Context, url, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()
	sums, err := get(ctx, url+".sha256")
	if err != nil {
		return err
	}
	data, err := get(ctx, url)
	if err != nil {
		return err
	}
	want, _, _ := strings.Cut(strings.TrimSpace(string(sums)), " ")
	if got := fmt.Sprintf("%x", sha256.Sum256(data)); !strings.EqualFold(got, want) {
		return fmt.Errorf("%s has the checksum %s, but %.64s was published", url, got, want)
	}
	if strings.HasSuffix(url, ".tgz") {
		if data, err = member(data, filepath.Base(path)); err != nil {
			return fmt.Errorf("look for %s in %s: %w", filepath.Base(path), url, err)
		}
	}
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return os.Chmod(path, 0o755)
}

func get(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", url, resp.Status)
	}
	return io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxDownload))
}

func member(tgz []byte, name string) ([]byte, error) {
	plain, err := gzip.NewReader(bytes.NewReader(tgz))
	if err != nil {
		return nil, err
	}
	archive := tar.NewReader(plain)
	for {
		header, err := archive.Next()
		if err != nil {
			return nil, err
		}
		if filepath.Clean(header.Name) == name {
			return io.ReadAll(archive)
		}
	}
}
