// Package support packs what a host knows about its own state into an archive of bounded size, without its secrets.
package support

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"path"
	"time"
)

// MaxFile bounds each file before compression.
const MaxFile = 2 << 20

// File is one entry of a bundle.
type File struct {
	Name string
	Text string
}

// Pack returns a .tar.gz of at most limit bytes, with the files in one folder. It hides the known secrets, and all that
// looks like one. To make room it cuts the longest files at their start, since a log's end says most.
func Pack(folder string, files []File, known []string, limit int) ([]byte, error) {
	hide := newHider(known)
	clean := make([]File, len(files))
	for i, f := range files {
		clean[i] = File{f.Name, hide(f.Text)}
	}
	for each := MaxFile; each > 0; each /= 2 {
		if archive, err := pack(folder, clean, each); err != nil || len(archive) <= limit {
			return archive, err
		}
	}
	return nil, fmt.Errorf("%d files do not fit in %d bytes", len(files), limit)
}

func pack(folder string, files []File, each int) ([]byte, error) {
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	w, now := tar.NewWriter(zipper), time.Now()
	for _, f := range files {
		text := []byte(f.Text)
		if len(text) > each {
			_, rest, _ := bytes.Cut(text[len(text)-each:], []byte("\n"))
			text = append(fmt.Appendf(nil, "[%d bytes before this are left out]\n", len(text)-len(rest)), rest...)
		}
		if err := w.WriteHeader(&tar.Header{Name: path.Join(folder, f.Name), Mode: 0o600, Size: int64(len(text)), ModTime: now}); err != nil {
			return nil, err
		}
		if _, err := w.Write(text); err != nil {
			return nil, err
		}
	}
	err := errors.Join(w.Close(), zipper.Close())
	return archive.Bytes(), err
}
