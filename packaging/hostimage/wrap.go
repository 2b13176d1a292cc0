package hostimage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/parts"
)

const packedName = "disk.img.gz"

// Wrap returns a host image that holds a raw disk. It leaves the compressed disk in dir, where the image reads it.
func Wrap(disk, architecture, dir string) (v1.Image, error) {
	if architecture != v1alpha3.PXEArchitectureAMD64 && architecture != v1alpha3.PXEArchitectureARM64 {
		return nil, fmt.Errorf("the architecture %q is neither amd64 nor arm64", architecture)
	}
	if err := pack(disk, dir); err != nil {
		return nil, err
	}
	return image(dir, architecture)
}

// mistakes are the files that people have in place of a raw disk, by their first bytes.
var mistakes = map[string]string{
	"QFI\xfb":          "is a qcow2 image; convert it with qemu-img convert -O raw",
	"KDMV":             "is a VMDK image; convert it with qemu-img convert -O raw",
	"\x1f\x8b":         "is compressed; unpack it with gunzip",
	"\xfd7zXZ":         "is compressed; unpack it with unxz",
	"BZh":              "is compressed; unpack it with bunzip2",
	"\x28\xb5\x2f\xfd": "is compressed; unpack it with unzstd",
}

func checkRaw(disk *os.File) error {
	sector := make([]byte, 512)
	if _, err := disk.ReadAt(sector, 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for magic, problem := range mistakes {
		if bytes.HasPrefix(sector, []byte(magic)) {
			return fmt.Errorf("%s %s", disk.Name(), problem)
		}
	}
	if !bytes.HasSuffix(sector, []byte{0x55, 0xaa}) {
		return fmt.Errorf("%s has no partition table; give the raw image of a whole disk", disk.Name())
	}
	return nil
}

func pack(disk, dir string) error {
	raw, err := os.Open(disk)
	if err != nil {
		return err
	}
	defer raw.Close()
	if err := checkRaw(raw); err != nil {
		return err
	}
	packed, err := os.Create(filepath.Join(dir, packedName))
	if err != nil {
		return err
	}
	compressor := gzip.NewWriter(packed)
	_, err = io.Copy(compressor, raw)
	return errors.Join(err, compressor.Close(), packed.Chmod(0o644), packed.Close())
}

func image(dir, architecture string) (v1.Image, error) {
	files := parts.Files{"disk/" + packedName: {From: filepath.Join(dir, packedName)}}
	archive := func() (io.ReadCloser, error) {
		r, w := io.Pipe()
		go func() { w.CloseWithError(files.WriteTar(w)) }()
		return r, nil
	}
	// Every registry takes a gzip layer, and this one has nothing left to compress.
	layer, err := tarball.LayerFromOpener(archive, tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(gzip.NoCompression))
	if err != nil {
		return nil, err
	}
	built, err := parts.Image(v1.Config{Labels: map[string]string{"org.opencontainers.image.title": "Berth host"}}, layer)
	if err != nil {
		return nil, err
	}
	config, err := built.ConfigFile()
	if err != nil {
		return nil, err
	}
	config.Architecture = architecture
	return mutate.ConfigFile(built, config)
}
