package output

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
)

// Bundle is where a command puts a support bundle.
type Bundle struct {
	file   string
	format *Format
}

// SavedBundle is the report of such a command.
type SavedBundle struct {
	File  string `json:"file"`
	Bytes int    `json:"bytes"`
}

// BundleFlags adds --file and -o to a command.
func BundleFlags(cmd *cobra.Command) *Bundle {
	b := &Bundle{format: Flag(cmd)}
	cmd.Flags().StringVarP(&b.file, "file", "f", "", "write the archive to this new `FILE`, or with - to standard output (default: berth-NAME-TIME.tar.gz)")
	return b
}

// Check finds what would keep Save from working, before the archive is made.
func (b *Bundle) Check() error {
	if b.file == "-" && *b.format != Text {
		return errors.New("--output: standard output is taken by --file -")
	}
	if _, err := os.Lstat(b.file); err == nil && b.file != "-" {
		return fmt.Errorf("--file: %s exists; name another, or remove it", b.file)
	}
	return nil
}

// Save writes the archive of a host, for its owner alone, and says where.
func (b *Bundle) Save(w io.Writer, host string, archive []byte) error {
	if b.file == "-" {
		_, err := w.Write(archive)
		return err
	}
	name := cmp.Or(b.file, fmt.Sprintf("berth-%s-%s.tar.gz", host, time.Now().UTC().Format("20060102-150405")))
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("--file: %w", err)
	}
	_, err = f.Write(archive)
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	return Print(w, *b.format, SavedBundle{name, len(archive)}, func(w io.Writer, s SavedBundle) {
		fmt.Fprintf(w, "Saved %s (%d KiB).\n", s.File, s.Bytes>>10)
	})
}
