package enrolment

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

var elfMachines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// Agents are the builds of the agent that the controller serves.
type Agents struct {
	// Dir holds berth-linux-ARCH.tar.gz, or the program berth.
	Dir     string
	Version string
}

// build is an open build of the agent.
type build struct {
	*os.File
	info fs.FileInfo
}

// open prefers the archive. The error is fs.ErrNotExist if there is no build for the architecture.
func (a Agents) open(arch string) (build, error) {
	b, err := openRegular(filepath.Join(a.Dir, "berth-linux-"+arch+".tar.gz"))
	if !errors.Is(err, fs.ErrNotExist) {
		return b, err
	}
	if b, err = openRegular(filepath.Join(a.Dir, "berth")); err != nil {
		return b, err
	}
	want, known := elfMachines[arch]
	if program, err := elf.NewFile(b); err != nil || !known || program.Machine != want {
		b.Close()
		return build{}, fs.ErrNotExist
	}
	return b, nil
}

func openRegular(path string) (b build, err error) {
	if b.info, err = os.Stat(path); err != nil {
		return b, err
	}
	if !b.info.Mode().IsRegular() {
		return b, fmt.Errorf("%s is not a file: %w", path, fs.ErrNotExist)
	}
	if b.File, err = os.Open(path); err != nil {
		return b, err
	}
	// The file may have been replaced in between.
	if b.info, err = b.Stat(); err != nil {
		b.Close()
	}
	return b, err
}

// checksums reads each build once, however many hosts ask, and again only when its file has changed.
type checksums struct {
	mu     sync.Mutex
	byPath map[string]checksum
}

type checksum struct {
	of  fs.FileInfo
	hex string
}

func (c *checksums) of(b build) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, ok := c.byPath[b.Name()]
	if ok && os.SameFile(known.of, b.info) && known.of.Size() == b.info.Size() && known.of.ModTime().Equal(b.info.ModTime()) {
		return known.hex, nil
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(b, 0, b.info.Size())); err != nil {
		return "", err
	}
	known = checksum{b.info, hex.EncodeToString(sum.Sum(nil))}
	c.byPath[b.Name()] = known
	return known.hex, nil
}
