package bootimage

import (
	"bytes"
	"encoding/binary"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/klauspost/compress/zstd"

	"github.com/berth-project/berth/internal/image/oci"
	"github.com/berth-project/berth/internal/imaging"
)

func TestLayers(t *testing.T) {
	old, want := stream(1, 4096), stream(2, 4096)
	lower, mine := diskLayer(old), member{name: diskPath, content: want}
	mark := func(name string) []byte { return archive(member{name: name}) }
	for name, c := range map[string]struct {
		layers  [][]byte
		refusal string
	}{
		"gzip":                  {layers: [][]byte{gzipped(archive(mine))}},
		"zstd":                  {layers: [][]byte{zstded(archive(mine))}},
		"zstd after a skip":     {layers: [][]byte{append([]byte("\x50\x2a\x4d\x18\x01\x00\x00\x00x"), zstded(archive(mine))...)}},
		"below other layers":    {layers: [][]byte{archive(mine), gzipped(mark("disk/.wh.disk.img")), archive(), mark("etc/.wh..wh..opq")}},
		"the upper layer wins":  {layers: [][]byte{lower, archive(mine)}},
		"the later member wins": {layers: [][]byte{archive(member{name: diskPath, content: old}, mine)}},
		"a dot in front":        {layers: [][]byte{archive(member{name: "./" + diskPath, content: want})}},
		"beside its whiteout":   {layers: [][]byte{lower, archive(mine, member{name: "disk/.wh..wh..opq"})}},
		"paths that lead out":   {layers: [][]byte{archive(member{name: "../../stray"}, member{name: "disk/../../../stray"}, mine)}},

		"deleted":             {[][]byte{lower, mark("disk/.wh.disk.img.gz")}, "/disk/disk.img.gz is missing"},
		"its folder deleted":  {[][]byte{lower, mark(".wh.disk")}, "is missing"},
		"its folder opaque":   {[][]byte{lower, mark("disk/.wh..wh..opq")}, "is missing"},
		"the root opaque":     {[][]byte{lower, mark(".wh..wh..opq")}, "is missing"},
		"no layers":           {nil, "a raw disk, compressed with gzip"},
		"a link":              {[][]byte{lower, archive(member{name: diskPath, link: "other"})}, "must be a regular file"},
		"its folder a link":   {[][]byte{lower, archive(member{name: "disk", link: "other"})}, "/disk must be a folder"},
		"a layer cut short":   {[][]byte{lower[:2000]}, "not a whole plain, gzip or zstd tar"},
		"a huge zstd window":  {[][]byte{zstded(lower, zstd.WithWindowSize(2*maxZstdWindow))}, "without --long"},
		"a stream cut short":  {[][]byte{diskLayer(want[:len(want)-1])}, "damaged or cut short"},
		"a layer that is not": {[][]byte{bytes.Repeat([]byte("text"), 999)}, "not a whole plain"},
	} {
		t.Run(name, func(t *testing.T) {
			parent := t.TempDir()
			reg, cache := newRegistry(t), open(t, filepath.Join(parent, "cache"), 1<<20)
			ref := reg.push(t, "v1", image(t, "amd64", c.layers...))
			if c.refusal != "" {
				_, err := cache.Disk(t.Context(), anonymous, ref, "amd64")
				wantError(t, err, ErrInvalid, c.refusal)
				wantEntries(t, cache, 0)
				return
			}
			d := wantDisk(t, cache, ref, want)
			if facts := (imaging.Image{Size: int64(len(want)), SHA256: oci.Digest(want).Hex, DiskSize: 4096 + headSize}); d.Image != facts {
				t.Errorf("the disk is described as %+v, want %+v", d.Image, facts)
			}
			if reg.downloads(lower) > 0 {
				t.Error("a layer was downloaded that has no say")
			}
			if all, _ := measure(parent); len(all) != 3 {
				t.Errorf("want only the lock, the record and the disk, but there are %v", all)
			}
			wantEntries(t, cache, 1)
		})
	}
}

func TestInspect(t *testing.T) {
	const size = 64 << 10
	good := rawDisk(1, size)
	with := func(disk []byte, at int, text string) []byte {
		disk = slices.Clone(disk)
		copy(disk[at:], text)
		return disk
	}
	gpt := func(sector int) []byte {
		disk := with(with(good, 446+4, "\xee"), sector, "EFI PART")
		binary.LittleEndian.PutUint32(disk[446+12:], 0xffffffff)
		binary.LittleEndian.PutUint64(disk[sector+32:], uint64(size/sector-1))
		return disk
	}
	blank, whole := make([]byte, size), gzipped(good)
	for name, c := range map[string]struct {
		file    []byte
		refusal string
	}{
		"MBR":                  {file: whole},
		"GPT":                  {file: gzipped(gpt(512))},
		"GPT in 4 KiB sectors": {file: gzipped(gpt(4096))},
		"several members":      {file: append(gzipped(good[:100]), gzipped(good[100:])...)},

		"MBR of a larger disk": {gzipped(good[:size-512]), "partition table is for 65536"},
		"GPT of a larger disk": {gzipped(gpt(512)[:size-512]), "partition table is for 65536"},
		"GPT without a header": {gzipped(with(gpt(512), 512, "gone")), "does not start with a GPT"},
		"a file system":        {gzipped(with(blank, 510, "\x55\xaa")), "not one file system"},
		"a few bytes":          {gzipped([]byte("disk")), "does not start with a GPT"},
		"qcow2":                {gzipped(with(blank, 0, "QFI\xfb")), "qcow2 image, not a raw disk; convert it with `qemu-img convert -O raw"},
		"qcow2, not gzipped":   {with(blank, 0, "QFI\xfb"), "qemu-img convert"},
		"tar":                  {gzipped(diskLayer(good)), "holds a tar archive"},
		"gzipped twice":        {gzipped(whole), "a second gzip stream"},
		"not gzipped":          {good, "is not compressed with gzip"},
		"a changed byte":       {with(whole, len(whole)/2, "changed"), "damaged or cut short"},
		"cut short":            {whole[:len(whole)/2], "damaged or cut short"},
		"more after its end":   {append(slices.Clone(whole), "a line of something else"...), "damaged or cut short"},
		"over the limit":       {gzipped(append(slices.Clone(good), 0)), "more than the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), diskFile)
			must(t, os.WriteFile(path, c.file, 0o600))
			facts, err := inspect(t.Context(), path, size)
			if c.refusal != "" {
				wantError(t, err, ErrInvalid, c.refusal)
			} else if err != nil || facts.DiskSize != size || facts.SHA256 != oci.Digest(c.file).Hex {
				t.Errorf("got %+v and %v", facts, err)
			}
		})
	}
}

func TestNetboot(t *testing.T) {
	reg, c := newRegistry(t), open(t, t.TempDir(), 64<<20)
	files := func(text string, names ...string) []byte {
		var members []member
		for _, name := range names {
			members = append(members, member{name: "netboot/" + name, content: []byte(text + name)})
		}
		return archive(members...)
	}
	index := v1.ImageIndex(empty.Index)
	for _, arch := range []string{"amd64", "arm64"} {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: image(t, arch, files(arch, "shim.efi", "grub-net.efi", "grub-cd.efi", "vmlinuz", "initrd.img", "cmdline", "other"),
				files("upper", "cmdline", ".wh.shim.efi")),
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	ref := reg.push(t, "v1", index)
	digest, err := index.Digest()
	must(t, err)
	for _, arch := range []string{"amd64", "arm64"} {
		n, err := c.Netboot(t.Context(), anonymous, ref, arch)
		must(t, err)
		wantFile(t, filepath.Join(n.Dir, "vmlinuz"), []byte(arch+"vmlinuz"))
		wantFile(t, filepath.Join(n.Dir, "cmdline"), []byte("uppercmdline"))
		if all, _ := os.ReadDir(n.Dir); len(all) != 5 || !strings.HasSuffix(n.Ref, "/image@"+digest.String()) {
			t.Errorf("%s has %v", n.Ref, all)
		}
		if iso, _ := os.ReadFile(n.ISO); !bytes.Contains(iso, []byte(arch+"initrd.img")) {
			t.Error("the ISO lacks the initramfs")
		}
	}
	_, err = c.Netboot(t.Context(), anonymous, ref, "riscv64")
	wantError(t, err, oci.ErrPlatform, "linux/arm64")
	_, err = c.Disk(t.Context(), anonymous, ref, "amd64")
	wantError(t, err, ErrInvalid, "/disk/disk.img.gz is missing")
	_, err = c.Netboot(t.Context(), anonymous, reg.push(t, "v2", image(t, "amd64", files("", "grub-net.efi", "grub-cd.efi"))), "amd64")
	wantError(t, err, ErrInvalid, "/netboot/vmlinuz is missing")
	wantEntries(t, c, 2)
}

func TestRegistry(t *testing.T) {
	reg, c, want := newRegistry(t), open(t, t.TempDir(), 1<<20), stream(1, 64<<10)
	ref, layer := reg.pushDisk(t, "v1", want), diskLayer(want)
	get := func(client oci.Client, ref string) error {
		_, err := c.Disk(t.Context(), client, ref, "amd64")
		return err
	}
	wantError(t, get(anonymous, ref+"0"), oci.ErrNotFound, ref+"0")
	wantError(t, get(anonymous, "https://"+ref), ErrInvalid, "not an image reference")

	reg.serve(layer, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(diskLayer(stream(2, 64<<10))) })
	wantError(t, get(anonymous, ref), oci.ErrCorrupt, "checksum")
	wantEntries(t, c, 0)

	// The first download breaks off, and this registry starts each from the first byte.
	before := reg.downloads(layer)
	reg.setGate(func(w http.ResponseWriter, r *http.Request) bool {
		if _, password, _ := r.BasicAuth(); password != "right" {
			w.Header().Set("WWW-Authenticate", `Basic realm="images"`)
			w.WriteHeader(http.StatusUnauthorized)
			return true
		}
		if !strings.Contains(r.URL.Path, oci.Digest(layer).Hex) {
			return false
		}
		if _, _ = w.Write(layer[:len(layer)/2]); reg.downloads(layer) == before+1 {
			panic(http.ErrAbortHandler)
		}
		_, _ = w.Write(layer[len(layer)/2:])
		return true
	})
	login := func(password string) oci.Client {
		return oci.Client{Transport: http.DefaultTransport, Logins: oci.Logins{{Registry: reg.URL, Username: "metal", Password: password}}}
	}
	wantError(t, get(login("wrong"), ref), oci.ErrDenied, `"metal"`)
	d, err := c.Disk(t.Context(), login("right"), ref, "amd64")
	must(t, err)
	wantFile(t, d.Path, want)
	wantEntries(t, c, 1)
}
