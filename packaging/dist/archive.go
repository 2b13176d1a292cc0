package main

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

type member struct {
	from string
	mode fs.FileMode
	data []byte
}

// archive puts a program and the licence at the top of a .tar.gz or .zip. Of the files it keeps only name and content.
func (s stamp) archive(program, file string) (err error) {
	members := []member{{from: program, mode: 0o755}, {from: "LICENSE", mode: 0o644}}
	for i, m := range members {
		if members[i].data, err = os.ReadFile(m.from); err != nil {
			return err
		}
	}
	out, err := os.Create(file)
	if err != nil {
		return err
	}
	write := s.writeTar
	if filepath.Ext(file) == ".zip" {
		write = s.writeZip
	}
	return errors.Join(write(out, members), out.Close())
}

func (s stamp) writeTar(out io.Writer, members []member) error {
	compressed := gzip.NewWriter(out)
	w := tar.NewWriter(compressed)
	for _, m := range members {
		header := tar.Header{Name: filepath.Base(m.from), Mode: int64(m.mode), Size: int64(len(m.data)), ModTime: s.Time}
		if err := w.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := w.Write(m.data); err != nil {
			return err
		}
	}
	return errors.Join(w.Close(), compressed.Close())
}

func (s stamp) writeZip(out io.Writer, members []member) error {
	w := zip.NewWriter(out)
	for _, m := range members {
		header := zip.FileHeader{Name: filepath.Base(m.from), Method: zip.Deflate, Modified: s.Time}
		header.SetMode(m.mode)
		entry, err := w.CreateHeader(&header)
		if err != nil {
			return err
		}
		if _, err := entry.Write(m.data); err != nil {
			return err
		}
	}
	return w.Close()
}
