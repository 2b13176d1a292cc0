package installer

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
)

// hasSeed reads the volume with other programs than the library that wrote it.
func (r *rig) hasSeed(start, size int) {
	r.Helper()
	volume := fileWith(r.T, r.disk()[start:][:size])
	contains(r.T, command(r.T, "", "blkid", "--probe", volume), ` LABEL="CIDATA"`, `TYPE="vfat"`)
	for _, f := range r.seed.NoCloud {
		if command(r.T, "", "mtype", "-i", volume, "::"+f.Name) != string(f.Content) {
			r.Errorf("%s differs", f.Name)
		}
	}
}

func (r *rig) layout() string {
	return regexp.MustCompile(`= +`).ReplaceAllString(command(r.T, "", "sfdisk", "--dump", r.path()), "=")
}

func TestInstallsOnTheNamedDiskAlone(t *testing.T) {
	t.Parallel()
	image := partitioned(t, imageSize, gptLayout)
	r := newRig(t, image)
	data := Disk{Path: fileWith(t, r.old), IDs: []string{byID + "ata-DATA_2"}, Size: diskSize}
	r.host.Disks = append(r.host.Disks, data)
	r.host.EKHash = enroll.HashKey([]byte("key"))
	r.plan.TargetDisk = byID + "ata-SYSTEM_1"
	r.intercept = func(w http.ResponseWriter, request *http.Request, count int) bool {
		switch request.URL.Path {
		case imaging.PathClaim:
			r.untouched()
		case imaging.PathEnd:
			if count == 1 {
				fmt.Fprint(w, `{"reboot":false}`)
				return true
			}
		}
		return false
	}
	r.succeeds()

	if r.hello.EKHash != r.host.EKHash || !slices.Equal(r.hello.MACs, r.host.MACs) || r.counts[imaging.PathEnd] != 2 ||
		r.claim != (imaging.Claim{BootID: "boot-1", Disk: r.plan.TargetDisk, Description: "16.0 MiB, SYSTEM"}) {
		t.Errorf("the server heard %+v, %+v, %v", r.hello, r.claim, r.counts)
	}
	contains(t, command(t, "", "sgdisk", "--verify", r.path()), "No problems found")
	contains(t, r.layout(), "label-id: 00000000-0000-0000-0000-000000000001", fmt.Sprint("last-lba: ", diskSize/512-34),
		"p1 : start=4096, size=8192", `attrs="GUID:59"`, "p15 : start=2048", "p2 : start=26624, size=4096, type=EBD0A0A2-B9E5-4433-87C0-68B6B72699C7", `name="CIDATA"`)
	if strings.Contains(r.layout(), "mismatch") {
		t.Error(r.layout())
	}
	r.hasSeed(13*mib, 2*mib)
	disk := r.disk()
	if !bytes.Equal(disk[:mbrEntries], image[:mbrEntries]) || !bytes.Equal(disk[34*512:6*mib], image[34*512:6*mib]) {
		t.Error("the disk differs from the image")
	}
	if n := bytes.Count(disk, []byte("EFI PART")); n != 2 {
		t.Errorf("the disk has %d GPT headers", n)
	}
	for _, gap := range [][]byte{disk[imageSize : 13*mib], disk[15*mib : diskSize-33*512]} {
		if !bytes.Equal(gap, make([]byte, len(gap))) {
			t.Error("old signatures may remain near the disk's end")
		}
	}
	if !bytes.Equal(must(os.ReadFile(data.Path)), r.old) {
		t.Error("the other disk was written to")
	}
}

func TestMBRImageLeavesNoOldGPT(t *testing.T) {
	t.Parallel()
	r := newRig(t, partitioned(t, imageSize, mbrLayout))
	r.seed.NoCloud = r.seed.NoCloud[:2]
	r.succeeds()
	contains(t, r.layout(), "label: dos", "p2 : start=4096, size=8192", "p3 : start=26624, size=4096, type=1")
	r.hasSeed(13*mib, 2*mib)
	if bytes.Contains(r.disk(), []byte("EFI PART")) {
		t.Error("a GPT remains")
	}
}

func TestSeedStaysWithinReachOfAnMBR(t *testing.T) {
	t.Parallel()
	table := must(parseTable(partitioned(t, imageSize, mbrLayout)[:headSize], imageSize))
	place := table.addSeed(2*mib, 8<<40)
	if seed := must(parseTable(table.head, 8<<40)).partitions[2]; seed.extent != place || place.end() != 2<<40-tailSize {
		t.Errorf("the seed is written to %v, and the table says %v", place, seed.extent)
	}
}

func TestHybridMBRIsKept(t *testing.T) {
	t.Parallel()
	path := fileWith(t, partitioned(t, imageSize, gptLayout))
	command(t, "", "sgdisk", "--hybrid=15", path)
	image := must(os.ReadFile(path))
	r := newRig(t, image)
	r.succeeds()
	if !bytes.Equal(r.disk()[:512], image[:512]) {
		t.Error("the MBR has changed")
	}
	contains(t, command(t, "", "sgdisk", "--verify", r.path()), "No problems found")
}

func TestSectorsOf4096Bytes(t *testing.T) {
	t.Parallel()
	path := fileWith(t, make([]byte, imageSize))
	command(t, "g\nn\n1\n256\n1023\nw\n", "fdisk", "--sector-size=4096", path)
	image := must(os.ReadFile(path))

	r := newRig(t, image)
	r.fails(imaging.ReasonImageUnusable, "sectors of 4096 bytes", "have 512")
	r.unclaimed()

	r = newRig(t, image)
	r.host.Disks[0].SectorSize = 4096
	r.seed.NoCloud[1].Content = []byte("#cloud-config\n") // The library gives an empty file a cluster, which only fsck minds.
	r.succeeds()
	listing := command(t, "v\np\nq\n", "fdisk", "--sector-size=4096", r.path())
	contains(t, strings.Join(strings.Fields(listing), " "), "No errors detected", "p2 3328 3839 512 2M Microsoft basic data")
	volume := fileWith(t, r.disk()[13*mib:15*mib])
	contains(t, command(t, "", "blkid", "--probe", volume), ` LABEL="CIDATA"`, `BLOCK_SIZE="4096"`)
	contains(t, command(t, "", "fsck.fat", "-n", "-l", volume), "/meta-data", "/network-config")
}

func TestRefusesBeforeTheClaim(t *testing.T) {
	t.Parallel()
	good := partitioned(t, imageSize, gptLayout)
	offer := func(image []byte) func(*rig) { return func(r *rig) { r.offer(deflate(image), len(image)) } }
	later := func(change func(first Disk) []Disk) func(*rig) {
		return func(r *rig) { r.host.ListDisks = func() []Disk { return change(r.host.Disks[0]) } }
	}
	joined := later(func(d Disk) []Disk { return []Disk{d, {Path: "late", Size: mib}} })
	renamed := later(func(d Disk) []Disk { return []Disk{{Path: d.Path, Size: d.Size, IDs: []string{byID + "ata-DATA_2"}}} })
	for name, c := range map[string]struct {
		arrange func(*rig)
		reason  imaging.Reason
		message string
	}{
		"two disks":          {func(r *rig) { r.host.Disks = append(r.host.Disks, Disk{Path: "other", Size: mib}) }, imaging.ReasonNoDisk, "2 disks are eligible"},
		"too small":          {func(r *rig) { r.plan.Image.DiskSize = 17 * mib }, imaging.ReasonDiskTooSmall, "ata-SYSTEM_1: the disk is too small: it has 16.0 MiB"},
		"no room for a seed": {func(r *rig) { r.plan.Image.DiskSize = 13*mib + 512 }, imaging.ReasonDiskTooSmall, "needs 17.0 MiB"},
		"disk exchanged":     {func(r *rig) { r.host.Disks[0].Size += 512 }, imaging.ReasonNoDisk, "no longer has"},
		"late disk":          {joined, imaging.ReasonNoDisk, "2 disks are eligible"},
		"name passed on":     {renamed, imaging.ReasonNoDisk, "the disks have changed"},
		"not gzip":           {func(r *rig) { r.offer(good, imageSize) }, imaging.ReasonImageUnusable, "invalid header"},
		"server's copy cut":  {func(r *rig) { r.stream = r.stream[:3*mib] }, imaging.ReasonImageUnusable, "has 3145728 bytes"},
		"not a disk":         {offer(make([]byte, imageSize)), imaging.ReasonImageUnusable, "no partition table"},
		"cut before gzip":    {offer(good[:3*mib]), imaging.ReasonImageUnusable, "partition 1 ends beyond"},
		"damaged GPT":        {offer(slices.Concat(good[:1100], []byte("x"), good[1101:])), imaging.ReasonImageUnusable, "GPT is damaged"},
		"full MBR":           {offer(partitioned(t, imageSize, "label: dos\n,1M\n,1M\n,1M\n,1M,83")), imaging.ReasonImageUnusable, "no free entry"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, good)
			c.arrange(r)
			r.fails(c.reason, c.message)
			r.unclaimed()
		})
	}
}

func TestBadStreamLeavesNoTable(t *testing.T) {
	t.Parallel()
	good := partitioned(t, imageSize, gptLayout)
	for message, spoil := range map[string]func(*rig){
		"invalid checksum":  func(r *rig) { r.stream[len(r.stream)-8]++; r.offer(r.stream, imageSize) },
		"its SHA-256 is":    func(r *rig) { r.stream[4]++ }, // The time in gzip's header, which its CRC leaves out.
		"unexpected EOF":    func(r *rig) { r.offer(r.stream[:5*mib], imageSize) },
		"inflates to 73400": func(r *rig) { r.plan.Image.DiskSize += 512 },
		"inflates to more":  func(r *rig) { r.offer(deflate(slices.Concat(good, noise(20*mib))), imageSize) },
	} {
		t.Run(message, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, good)
			spoil(r)
			r.fails(imaging.ReasonImageUnusable, message)
			r.hasNoTable()
		})
	}
}

func TestFailedWriteLeavesNoTable(t *testing.T) {
	t.Parallel()
	r := newRig(t, partitioned(t, imageSize, gptLayout))
	dir := t.TempDir()
	command(t, "", "mount", "-t", "tmpfs", "-o", "size=4m", "thin", dir)
	defer command(t, "", "umount", "--lazy", dir)
	r.host.Disks[0].Path = filepath.Join(dir, "disk")
	check(t, errors.Join(os.WriteFile(r.path(), r.old[:headSize], 0o600), os.Truncate(r.path(), diskSize)))
	r.fails(imaging.ReasonWriteFailed, "no space left")
	r.hasNoTable()
}

func TestResumesAndRepeats(t *testing.T) {
	t.Parallel()
	image := partitioned(t, imageSize, gptLayout)
	r := newRig(t, image)
	offsets := make(chan int, 10)
	r.intercept = func(w http.ResponseWriter, request *http.Request, count int) bool {
		switch {
		case count == 1:
			panic(http.ErrAbortHandler)
		case count == 2:
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		case request.URL.Path != imaging.PathDisk:
			return false
		}
		offset, _ := strconv.Atoi(strings.Trim(request.Header.Get("Range"), "bytes=-"))
		if offsets <- offset; offset >= 4*mib {
			return false
		}
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, len(r.stream)-1, len(r.stream)))
		w.Header().Set("Content-Length", strconv.Itoa(len(r.stream)-offset))
		w.WriteHeader(http.StatusPartialContent)
		_, _ = w.Write(r.stream[offset:][:2*mib+1])
		return true
	}
	r.succeeds()
	if got := []int{<-offsets, <-offsets, <-offsets}; !slices.Equal(got, []int{0, 2*mib + 1, 4*mib + 2}) {
		t.Errorf("the image was asked for from %v", got)
	}
	if !bytes.Equal(r.disk()[mib:6*mib], image[mib:6*mib]) {
		t.Error("the disk differs from the image")
	}
}

func TestRefusalsStopIt(t *testing.T) {
	t.Parallel()
	image := partitioned(t, imageSize, gptLayout)
	for _, path := range []string{imaging.PathHello, imaging.PathDisk, imaging.PathClaim} {
		r := newRig(t, image)
		r.intercept = func(w http.ResponseWriter, request *http.Request, _ int) bool {
			if request.URL.Path == path {
				refuse(w, "no such operation")
			}
			return request.URL.Path == path
		}
		r.isRefused()
		r.untouched()
	}
}

func TestRefusalMidwayStopsTheWriting(t *testing.T) {
	t.Parallel()
	r := newRig(t, partitioned(t, imageSize, gptLayout))
	r.intercept = func(w http.ResponseWriter, request *http.Request, count int) bool {
		switch {
		case request.URL.Path == imaging.PathDisk:
			_, _ = w.Write(r.stream[:4*mib])
			<-request.Context().Done()
		case request.URL.Path == imaging.PathProgress && count > 1:
			refuse(w, "cancelled")
		default:
			return false
		}
		return true
	}
	r.isRefused()
	r.hasNoTable()
}

func TestWrongServerHearsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	r.ticket.Pin = enroll.HashKey([]byte("another key"))
	if err := r.install(); !errors.Is(err, errWrongServer) || len(r.counts) > 0 {
		t.Errorf("got %v after the requests %v", err, r.counts)
	}
	r.untouched()
}

func TestBootEntryReplacesTheEarlierOne(t *testing.T) {
	t.Parallel()
	vars := efiVars(t.TempDir())
	other := slices.Concat([]byte{1, 0, 0, 0, 0, 0}, wide("Berth's neighbour"))
	check(t, errors.Join(vars.write("Boot0000", other), vars.write("Boot000A", other), vars.write("BootOrder", []byte{10, 0, 0, 0})))
	const place = "\x00\x08\x00\x00\x00\x00\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00"
	for layout, drive := range map[string]string{
		gptLayout: "\x0f\x00\x00\x00" + place + "\x04\x03\x02\x01\x06\x05\x08\x07\x09\x0a\x0b\x0c\x0d\x0e\x0f\x10\x02\x02",
		mbrLayout: "\x01\x00\x00\x00" + place + "\x01\x02\x03\x04" + strings.Repeat("\x00", 12) + "\x01\x01",
	} {
		r := newRig(t, partitioned(t, imageSize, layout))
		r.host.EFIVars = string(vars)
		r.succeeds()
		contains(t, string(must(vars.read("Boot0001"))), string(wide("Berth"))+"\x04\x01\x2a\x00"+drive+"\x04\x04\x30\x00\\\x00E\x00F\x00I\x00")
		order, next := must(vars.read("BootOrder")), must(vars.read("BootNext"))
		if !bytes.Equal(order, []byte{1, 0, 10, 0, 0, 0}) || !bytes.Equal(next, []byte{1, 0}) || len(glob(string(vars), "Boot0*")) != 3 {
			t.Errorf("the order is %v, the next is %v, and the entries are %v", order, next, glob(string(vars), "Boot0*"))
		}
	}

	r := newRig(t, partitioned(t, imageSize, gptLayout))
	r.host.EFIVars = filepath.Join(string(vars), "missing")
	r.succeeds()
}

// It runs alone. A tool that another test starts holds a copy of every open file until its exec, and one on the mounted
// partition fails the unmount. The installer itself starts no program.
func TestIgnition(t *testing.T) {
	for label, path := range map[string]string{"boot": "ignition/config.ign", "OEM": "config.ign", "root": ""} {
		t.Run(label, func(t *testing.T) {
			image := partitioned(t, imageSize, gptLayout)
			volume := fileWith(t, make([]byte, 4*mib))
			command(t, "", "mkfs.ext4", "-q", "-L", label, volume)
			copy(image[2*mib:], must(os.ReadFile(volume)))
			r := newRig(t, image)
			r.plan.Ignition = true
			r.seed = imaging.Seed{Ignition: []byte(`{"ignition":{"version":"3.3.0"}}`)}
			if path == "" {
				r.fails(imaging.ReasonImageUnusable, "no place for an Ignition config")
				r.unclaimed()
				return
			}
			r.succeeds()
			volume = fileWith(t, r.disk()[2*mib:6*mib])
			command(t, "", "e2fsck", "-fn", volume)
			contains(t, command(t, "cat "+path+"\nstat "+path, "debugfs", "-f", "-", volume), string(r.seed.Ignition), "Mode:  0600")
			if strings.Contains(r.layout(), seedLabel) {
				t.Error("Ignition needs no partition")
			}
		})
	}
}
