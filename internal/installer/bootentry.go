package installer

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

const (
	bootEntryName = "Berth"
	// efiGlobal ends the names of the variables that the UEFI specification defines.
	efiGlobal = "-8be4df61-93ca-11d2-aa0d-00e098032b8c"
	// efiLasting are the attributes of a variable that is kept, and seen by both the firmware and the OS.
	efiLasting = 7
)

// defaultLoaders are where an image that was made on another machine has to keep its loader.
var defaultLoaders = map[string]string{"amd64": `\EFI\BOOT\BOOTX64.EFI`, "arm64": `\EFI\BOOT\BOOTAA64.EFI`}

// efiVars is the folder of efivarfs, whose files hold four bytes of attributes and then the value.
type efiVars string

func (v efiVars) path(name string) string { return filepath.Join(string(v), name+efiGlobal) }

func (v efiVars) read(name string) ([]byte, error) {
	content, err := os.ReadFile(v.path(name))
	return content[min(4, len(content)):], err
}

func (v efiVars) write(name string, value []byte) error {
	return os.WriteFile(v.path(name), append(le.AppendUint32(nil, efiLasting), value...), 0o644)
}

func bootVariable(number uint16) string { return fmt.Sprintf("Boot%04X", number) }

// addBootEntry makes the firmware start the image's ESP at the next boot, and before all else from then on.
func addBootEntry(dir string, t *table) error {
	i := slices.IndexFunc(t.partitions, func(p partition) bool { return p.esp })
	if i < 0 {
		return errors.New("the image has no EFI system partition")
	}
	vars := efiVars(dir)
	number, err := vars.entryNumber()
	if err != nil {
		return err
	}
	oldOrder, err := vars.read("BootOrder")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	ours := le.AppendUint16(nil, number)
	order := slices.Clone(ours)
	for other := range slices.Chunk(oldOrder, 2) {
		if len(other) == 2 && !bytes.Equal(other, ours) {
			order = append(order, other...)
		}
	}
	if err := vars.write(bootVariable(number), loadOption(t, t.partitions[i])); err != nil {
		return err
	}
	return errors.Join(vars.write("BootOrder", order), vars.write("BootNext", ours))
}

// entryNumber returns the number of an earlier installation's entry, or else the lowest that is free.
func (v efiVars) entryNumber() (uint16, error) {
	files, err := os.ReadDir(string(v))
	if err != nil {
		return 0, err
	}
	taken := map[uint16]bool{}
	for _, file := range files {
		var number uint16
		if _, err := fmt.Sscanf(file.Name(), "Boot%04X"+efiGlobal, &number); err != nil {
			continue
		}
		const nameAt = 6
		if option, _ := v.read(bootVariable(number)); len(option) > nameAt && bytes.HasPrefix(option[nameAt:], wide(bootEntryName)) {
			return number, nil
		}
		taken[number] = true
	}
	var number uint16
	for taken[number] && number < 0xffff {
		number++
	}
	return number, nil
}

// loadOption encodes an EFI_LOAD_OPTION whose device path is HD(partition)/File(loader).
func loadOption(t *table, esp partition) []byte {
	node := func(kind, subtype byte, data []byte) []byte {
		return append(le.AppendUint16([]byte{kind, subtype}, uint16(4+len(data))), data...)
	}
	const active, media, hardDrive, filePath, end, entire = 1, 4, 1, 4, 0x7f, 0xff
	var id [16]byte
	copy(id[:], esp.id)
	scheme := byte(2) // Both the table's format and the ID's: 1 for an MBR, 2 for a GPT.
	if t.header == nil {
		scheme = 1
	}
	drive := le.AppendUint32(nil, uint32(esp.number))
	drive = le.AppendUint64(drive, uint64(esp.start/t.sectorSize))
	drive = le.AppendUint64(drive, uint64(esp.size/t.sectorSize))
	drive = append(append(drive, id[:]...), scheme, scheme)
	path := slices.Concat(node(media, hardDrive, drive), node(media, filePath, wide(defaultLoaders[runtime.GOARCH])), node(end, entire, nil))
	return slices.Concat(le.AppendUint16(le.AppendUint32(nil, active), uint16(len(path))), wide(bootEntryName), path)
}
