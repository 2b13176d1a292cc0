package kmod

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/berth-project/berth/internal/node"
)

// firmwareSetting names one more folder in which the kernel looks for firmware, before the host's own.
const firmwareSetting = "/sys/module/firmware_class/parameters/path"

func firmwareDir(b node.ModuleBuild, root string) (string, error) {
	if b.Firmware == "" {
		return "", nil
	}
	dir, err := securejoin.SecureJoin(root, b.Firmware)
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() {
		return "", fmt.Errorf("the image has no folder %s, which modprobe.firmwarePath names", b.Firmware)
	}
	return dir, nil
}

// offerFirmware copies it out of the image, because the kernel may ask for it again at any time.
func (l *loader) offerFirmware(r *Record, b node.ModuleBuild, root string) error {
	from, err := firmwareDir(b, root)
	if from == "" {
		return err
	}
	raw, err := os.ReadFile(firmwareSetting)
	if err != nil {
		return fmt.Errorf("this kernel loads no firmware: %w", err)
	}
	if now := strings.TrimSpace(string(raw)); now != "" && now != l.state.Firmware() {
		return fmt.Errorf("the host has set firmware_class.path to %s, and the kernel takes only one such folder", now)
	}
	err = filepath.WalkDir(from, func(file string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		name := strings.TrimPrefix(file, from+"/")
		r.Firmware = append(r.Firmware, name)
		if file, err = securejoin.SecureJoin(root, strings.TrimPrefix(file, root)); err != nil {
			return err
		}
		return copyFile(file, filepath.Join(l.state.Firmware(), name))
	})
	if err = errors.Join(err, l.save()); err != nil {
		return fmt.Errorf("copying its firmware: %w", err)
	}
	return os.WriteFile(firmwareSetting, []byte(l.state.Firmware()), 0)
}

func copyFile(from, to string) error {
	if info, err := os.Stat(from); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("%s is neither a file nor a link to one", filepath.Base(to))
	}
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	out, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// withdrawFirmware deletes what no record lists, and ends the kernel's search there if that is all.
func (l *loader) withdrawFirmware() error {
	dir, needed := l.state.Firmware(), map[string]bool{}
	for _, r := range l.records {
		for _, name := range r.Firmware {
			needed[filepath.Join(dir, name)] = true
		}
	}
	if len(needed) > 0 {
		return filepath.WalkDir(dir, func(file string, e fs.DirEntry, err error) error {
			if err != nil || e.IsDir() || needed[file] {
				return err
			}
			return os.Remove(file)
		})
	}
	if now, _ := os.ReadFile(firmwareSetting); strings.TrimSpace(string(now)) == dir {
		// A write of nothing would not reach the kernel.
		if err := os.WriteFile(firmwareSetting, []byte{0}, 0); err != nil {
			return err
		}
	}
	return os.RemoveAll(dir)
}
