package download

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/klauspost/compress/gzip"

	"github.com/berth-project/berth/internal/programs"
)

// Taker is given one program of a download.
type Taker func(f programs.File, size int64, content io.Reader) error

func extract(d programs.Download, file string, take Taker) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	if !d.Archive() {
		info, err := f.Stat()
		if err != nil {
			return err
		}
		return take(d.Files[0], info.Size(), f)
	}
	err = extractArchive(f, d.Files, take)
	if _, local := errors.AsType[syscall.Errno](err); err != nil && !local {
		return fmt.Errorf("%w: %w; it must be laid out like the project's own .tar.gz", ErrContent, err)
	}
	return err
}

// extractArchive uses the archive's names only to pick entries, so none can lead anywhere else.
func extractArchive(r io.Reader, wanted []programs.File, take Taker) error {
	plain, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	wanted = slices.Clone(wanted)
	archive := tar.NewReader(plain)
	for room := int64(maxUnpacked); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		// A header counts too, which bounds the number of entries.
		if room -= min(h.Size, maxUnpacked) + 512; room < 0 {
			return fmt.Errorf("it unpacks to more than the limit of %d MiB", maxUnpacked>>20)
		}
		i := slices.IndexFunc(wanted, func(f programs.File) bool { return "/"+f.Member == path.Clean("/"+h.Name) })
		if i < 0 {
			continue
		}
		if h.Typeflag != tar.TypeReg {
			return fmt.Errorf("its %s is not a plain file", wanted[i].Member)
		}
		if err := take(wanted[i], h.Size, archive); err != nil {
			return err
		}
		wanted = slices.Delete(wanted, i, i+1)
	}
	if i := slices.IndexFunc(wanted, func(f programs.File) bool { return !f.Optional }); i >= 0 {
		return fmt.Errorf("it holds no %s", wanted[i].Member)
	}
	return nil
}
