package netboot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// The files of a netboot image. The kernel and the initrd are served under the same names.
const (
	shimFile    = "shim.efi"
	netGRUBFile = "grub-net.efi"
	cdGRUBFile  = "grub-cd.efi"
	kernelFile  = "vmlinuz"
	initrdFile  = "initrd.img"
	cmdlineFile = "cmdline"
)

// A boot's files are at berth/ID/NAME, by TFTP and by HTTP.
const (
	folder     = "berth"
	configName = "grub.cfg"
	scriptName = "boot.ipxe"
	isoName    = "berth-installer.iso"
)

// loaders has the names that UEFI and shim give their next stages. The first is shim, or GRUB in an image without it.
var loaders = map[string]struct{ first, second string }{
	"amd64": {"bootx64.efi", "grubx64.efi"},
	"arm64": {"bootaa64.efi", "grubaa64.efi"},
}

func pathOf(b Boot, name string) string { return folder + "/" + b.ID + "/" + name }

type urls struct{ port uint16 }

func (u urls) of(b Boot, name string) string {
	return fmt.Sprintf("http://%s/%s", netip.AddrPortFrom(b.Server, u.port), pathOf(b, name))
}

// parseName splits what a client asks for into a Boot.ID, if it has one, and a base name. Other folders do not matter,
// and no part of it ever becomes a path on this machine.
func parseName(asked string) (id, name string) {
	for strings.HasSuffix(asked, quirks.strayBytes) {
		asked = strings.TrimSuffix(asked, quirks.strayBytes)
	}
	parts := strings.FieldsFunc(asked, func(r rune) bool { return strings.ContainsRune(quirks.separators, r) })
	if i := slices.Index(parts, folder); i >= 0 && i+1 < len(parts) {
		id, parts = parts[i+1], parts[i+2:]
	}
	if len(parts) > 0 {
		name = parts[len(parts)-1]
	}
	return id, name
}

var (
	errNotFound  = errors.New("file not found")
	errWithdrawn = errors.New("the installer is no longer on offer")
)

// content is what a client gets.
type content struct {
	io.ReaderAt
	size int64
	// file is nil for a text that is made as it is asked for.
	file *os.File
}

func (c content) close() {
	if c.file != nil {
		c.file.Close()
	}
}

func text(b []byte, err error) (content, error) {
	return content{ReaderAt: bytes.NewReader(b), size: int64(len(b))}, err
}

func whole(f *os.File, err error) (content, error) {
	if err != nil {
		return content{}, err
	}
	info, err := f.Stat()
	if err != nil {
		f.Close()
		return content{}, err
	}
	return content{f, info.Size(), f}, nil
}

// download is content on its way to a host.
type download struct {
	content
	// host has no Boot if the content only sends GRUB away.
	host Host
	name string
}

// open finds a file of a boot. Its only error is errNotFound; the cause goes to the log and the Directory.
func (s *Server) open(ctx context.Context, id, name string) (download, error) {
	h, live := s.live(id)
	if !live {
		return download{}, errNotFound
	}
	s.memory.fetched(id)
	c, err := s.content(*h.Boot, name)
	if err != nil {
		s.missed(h, name, err)
		return download{}, errNotFound
	}
	c.ReaderAt = guarded{c.ReaderAt, func() bool {
		_, live := s.live(id)
		return live && ctx.Err() == nil
	}}
	return download{c, h, name}, nil
}

func (s *Server) live(id string) (Host, bool) {
	if id == "" {
		return Host{}, false
	}
	h, found := s.hosts.ByID(id)
	return h, found && h.Boot != nil && h.Boot.ID == id
}

func (s *Server) content(b Boot, name string) (content, error) {
	switch loader := loaders[b.Architecture]; name {
	case loader.first:
		if c, err := whole(os.OpenInRoot(b.Dir, shimFile)); !errors.Is(err, fs.ErrNotExist) {
			return c, err
		}
		fallthrough
	case loader.second:
		return whole(os.OpenInRoot(b.Dir, netGRUBFile))
	case kernelFile, initrdFile:
		return whole(os.OpenInRoot(b.Dir, name))
	case configName:
		return text(netConfig(b, s.policy.urls))
	case scriptName:
		return text(ipxeScript(b, s.policy.urls))
	case isoName:
		return openISO(b)
	}
	return content{}, errNotFound
}

func (s *Server) missed(h Host, name string, err error) {
	name = strings.ReplaceAll(name, h.Boot.ID, "ID")
	switch {
	case !errors.Is(err, errNotFound):
		s.trouble(h, fmt.Sprintf("%s cannot be served: %v", name, err))
	case expectedToBeGone(name):
		s.note(slog.LevelInfo, h, "a loader asked for an optional file that is not there", "file", fmt.Sprintf("%.80s", name))
	default:
		s.trouble(h, fmt.Sprintf("it asked for %.80q, which is no file of the installer", name))
	}
}

// guarded ends a transfer as soon as its boot is withdrawn.
type guarded struct {
	io.ReaderAt
	allowed func() bool
}

func (g guarded) ReadAt(p []byte, offset int64) (int, error) {
	if !g.allowed() {
		return 0, errWithdrawn
	}
	return g.ReaderAt.ReadAt(p, offset)
}
