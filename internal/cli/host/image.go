package host

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/image"
)

func imageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Pull and inspect node images",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(imagePullCommand(), imageMountCommand())
	return cmd
}

func imagePullCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pull REF",
		Short: "Fetch, verify and unpack an image into this host's store",
		Long: "Fetch, verify and unpack an image into this host's store, so that a join or a repave finds it there.\n" +
			"The agent may remove an image that it has not come to use within 7 days.",
		Example: "  berth image pull registry.example.com/berth/node:v1.34.3\n" +
			"  berth image pull registry.example.com/berth/node:v1.34.3 --bundle /media/usb/berth.tar",
		Args: cobra.ExactArgs(1),
	}
	source, format := addImageFlags(cmd), output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		store, err := source.open()
		if err != nil {
			return err
		}
		img, err := source.pull(cmd, store, args[0])
		if err != nil {
			return err
		}
		return output.Print(cmd.OutOrStdout(), *format, img, func(w io.Writer, img image.Image) {
			fmt.Fprintf(w, "Pulled %s (%s)\n", img.Ref, img.Digest)
		})
	}
	return cmd
}

type imageMountReport struct {
	image.Image
	Dir string `json:"dir"`
}

func imageMountCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mount REF DIR",
		Short: "Mount an image's root, read-only",
		Long: "Mount an image's root, read-only, as a slot sees it. An image that was pulled before needs no registry;\n" +
			"any other is pulled first. DIR is made if it is missing, and must be empty. Undo with umount DIR.",
		Example: "  berth image mount registry.example.com/berth/node:v1.34.3 /mnt/node",
		Args:    cobra.ExactArgs(2),
	}
	source, format := addImageFlags(cmd), output.Flag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ref, dir := args[0], args[1]
		if err := checkImageMountPoint(dir); err != nil {
			return err
		}
		store, err := source.open()
		if err != nil {
			return err
		}
		img, err := store.Lookup(ref)
		if errors.Is(err, image.ErrNotFound) {
			img, err = source.pull(cmd, store, ref)
		}
		if err != nil {
			return err
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := store.Mount(cmd.Context(), img, dir); err != nil {
			return err
		}
		return output.Print(cmd.OutOrStdout(), *format, imageMountReport{img, dir}, func(w io.Writer, r imageMountReport) {
			fmt.Fprintf(w, "Mounted %s (%s) at %s, read-only\n", r.Ref, r.Digest, r.Dir)
		})
	}
	return cmd
}

// checkImageMountPoint keeps a slip of the hand from hiding a folder that the host needs.
func checkImageMountPoint(dir string) error {
	files, err := os.ReadDir(dir)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return nil
	case err != nil:
		return fmt.Errorf("cannot mount there: %w", err)
	case len(files) == 0:
		return nil
	}
	if mounted, _ := mountinfo.Mounted(dir); mounted {
		return fmt.Errorf("something is already mounted at %s; unmount it, or name an empty folder", dir)
	}
	return fmt.Errorf("%s is not empty, and a mount would hide its files; name an empty folder", dir)
}

// imageProgress redraws one line on a terminal. Elsewhere it prints a line every few seconds.
type imageProgress struct {
	w        io.Writer
	terminal bool
	printed  time.Time
}

func (p *imageProgress) show(now image.Progress) {
	p.clear()
	if now.Pause > 0 {
		fmt.Fprintf(p.w, "The registry is busy or rate limiting this host; waiting %s\n", now.Pause.Round(100*time.Millisecond))
		return
	}
	line := fmt.Sprintf("Fetched %.1f of %.1f MB (%d%%)", float64(now.Done)/1e6, float64(now.Total)/1e6, 100*now.Done/max(now.Total, 1))
	if p.terminal {
		fmt.Fprint(p.w, line)
	} else if now.Done == now.Total || time.Since(p.printed) >= 5*time.Second {
		p.printed = time.Now()
		fmt.Fprintln(p.w, line)
	}
}

func (p *imageProgress) clear() {
	if p.terminal {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}
