package installer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/imaging"
)

const byID = "/dev/disk/by-id/"

// Values of Disk.Unfit that a failing disk comes to have.
const unfitEmpty, unfitReadOnly = "empty", "read-only"

// Disk is a whole block device.
type Disk struct {
	// Path is what is opened: a device, or a regular file.
	Path string
	// IDs are the paths under /dev/disk/by-id that udev would give it, the most telling first.
	IDs  []string
	Size int64
	// SectorSize is the logical one. Zero means 512.
	SectorSize int64
	Model      string
	// Unfit says why it can never be the target, and OnlyByName why it is the target only when named.
	Unfit, OnlyByName string
}

func (d Disk) sectorSize() int64 { return cmp.Or(d.SectorSize, 512) }

func (d Disk) eligible() bool { return d.Unfit == "" && d.OnlyByName == "" }

// ailing is true for a disk that would be eligible if it worked. Worn flash turns read-only, and a disk that does not
// spin up has no size.
func (d Disk) ailing() bool {
	return d.OnlyByName == "" && (d.Unfit == unfitEmpty || d.Unfit == unfitReadOnly)
}

func (d Disk) description() string {
	return formatSize(d.Size) + ", " + cmp.Or(d.Model, "unknown model")
}

var (
	underscores = regexp.MustCompile(`_+`)
	// partitionName matches a partition under /dev/disk, or by the kernel's name.
	partitionName = regexp.MustCompile(`-part\d+$|^/dev/((sd|vd|xvd)[a-z]+\d+|(nvme|mmcblk|pmem)\w*\dp\d+)$`)
	// racyName matches the names that the kernel hands out in the order in which devices answer.
	racyName = regexp.MustCompile(`^/dev/(sd|nvme|mmcblk)`)
)

// named returns the disks that answer to a path. Releases of udev differ in how many underscores stand for padding.
func (h Host) named(path string) (disks []Disk) {
	squeezed := underscores.ReplaceAllString(path, "_")
	for _, d := range h.Disks {
		if d.Path == path || slices.ContainsFunc(d.IDs, func(id string) bool { return underscores.ReplaceAllString(id, "_") == squeezed }) {
			disks = append(disks, d)
		}
	}
	return disks
}

// lastingPath returns the best path that names this disk alone.
func (h Host) lastingPath(d Disk) string {
	for _, id := range d.IDs {
		if len(h.named(id)) == 1 {
			return id
		}
	}
	return d.Path
}

// choose returns the disk to overwrite. Size plays no part: were the system disk ruled out as too small, the data
// disk would be the only one left.
func (h Host) choose(target string) (Disk, error) {
	if target = strings.TrimSpace(target); target != "" {
		return h.chooseNamed(target)
	}
	eligible := slices.DeleteFunc(slices.Clone(h.Disks), func(d Disk) bool { return !d.eligible() })
	switch {
	case len(eligible) == 0:
		return h.refuse("no disk is eligible")
	case len(eligible) > 1:
		return h.refuse("%d disks are eligible; set targetDisk to the one to overwrite", len(eligible))
	case slices.ContainsFunc(h.Disks, Disk.ailing):
		return h.refuse("a disk that is empty or read-only may be the system's; set targetDisk to the one to overwrite")
	case h.Doubt != "":
		return h.refuse("there may be more disks than the installer sees; set targetDisk to the one to overwrite")
	}
	return eligible[0], nil
}

func (h Host) chooseNamed(target string) (Disk, error) {
	disks := h.named(target)
	switch {
	case len(disks) > 1:
		return h.refuse("targetDisk %s names %d disks; use a path that only one has", target, len(disks))
	case len(disks) == 0 && partitionName.MatchString(target):
		return h.refuse("targetDisk %s is a partition; name a whole disk", target)
	case len(disks) == 0:
		return h.refuse("targetDisk %s was not found; use a path under %s", target, byID)
	case disks[0].Unfit != "":
		return h.refuse("targetDisk %s cannot be used: it is %s", target, disks[0].Unfit)
	}
	disk := disks[0]
	if family := racyName.FindString(target); family != "" && h.lastingPath(disk) != disk.Path {
		rival := func(d Disk) bool {
			return d.Path != disk.Path && strings.HasPrefix(d.Path, family) && (d.Unfit == "" || d.ailing())
		}
		if h.Doubt != "" || slices.ContainsFunc(h.Disks, rival) {
			return h.refuse("targetDisk %s may be another disk at each boot of this host; use a path under %s", target, byID)
		}
	}
	return disk, nil
}

// confirm checks that the choice still holds. The server may have kept the installer waiting for minutes, in which a
// late disk can appear, or a controller's reset can give a name to another disk of the same size. The disk must be
// open, which keeps its name from passing on.
func (h Host) confirm(chosen Disk, target string) error {
	if h.ListDisks == nil {
		return nil
	}
	h.Disks = h.ListDisks()
	now, err := h.choose(target)
	if err == nil && (now.Path != chosen.Path || now.Size != chosen.Size || !slices.Equal(now.IDs, chosen.IDs)) {
		_, err = h.refuse("the disks have changed since %s was chosen; try again", chosen.Path)
	}
	return err
}

// refuse lists the disks after the cause, since nobody can log in to look.
func (h Host) refuse(format string, args ...any) (Disk, error) {
	var list []string
	for _, d := range h.Disks {
		details := d.description()
		if !d.eligible() {
			details += ", not eligible: " + cmp.Or(d.Unfit, d.OnlyByName)
		}
		list = append(list, fmt.Sprintf("%s (%s)", h.lastingPath(d), details))
	}
	cause := fmt.Sprintf(format, args...)
	if h.Doubt != "" {
		cause += " (" + h.Doubt + ")"
	}
	return Disk{}, fail(imaging.ReasonNoDisk, "%s. Disks: %s", cause, cmp.Or(strings.Join(list, "; "), "none"))
}

func formatSize(bytes int64) string {
	size, unit := float64(bytes)/mib, 0
	units := []string{"MiB", "GiB", "TiB"}
	for ; size >= 1024 && unit < len(units)-1; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %s", size, units[unit])
}
