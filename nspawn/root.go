package nspawn

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/durable"
)

var (
	// fromSlot are the folders that are replaced with the slot. In most images all but two are links into /usr.
	fromSlot = []string{"usr", "etc", "bin", "sbin", "lib", "lib32", "lib64", "libx32"}
	// keptInEtc belong to the node and not to a version, although they are in /etc.
	keptInEtc = []string{"etc/cni", "etc/iscsi", "etc/nvme"}
	// fromKernel are mounted over at boot.
	fromKernel = []string{"dev", "proc", "run", "sys"}
)

const machineID = "etc/machine-id"

// assembleRoot mounts the slot's folders into root, and copies there what the image holds elsewhere.
func assembleRoot(slot, root string) error {
	if err := durable.MkdirAll(filepath.Dir(root), 0o700); err != nil {
		return err
	}
	if err := durable.MkdirAll(filepath.Join(root, "etc"), 0o755); err != nil {
		return err
	}
	mounted, err := seedRoot(slot, root)
	if err != nil {
		return err
	}
	if err := ensureMachineID(filepath.Join(root, machineID)); err != nil {
		return err
	}
	if err := ensureInitiatorName(root); err != nil {
		return err
	}
	// What is kept has its usual place under root, where the slot's /etc is about to hide it.
	for _, name := range append(slices.Clone(keptInEtc), machineID) {
		if err := bindInto(slot, name, filepath.Join(root, name)); err != nil {
			return err
		}
	}
	for _, name := range mounted {
		if err := bindInto(root, name, filepath.Join(slot, name)); err != nil {
			return err
		}
	}
	return nil
}

// seedRoot returns the folders that are left to be mounted.
func seedRoot(slot, root string) (mounted []string, err error) {
	entries, err := os.ReadDir(slot)
	if err != nil {
		return nil, err
	}
	seeded := slices.Clone(keptInEtc)
	for _, e := range entries {
		name := e.Name()
		if slices.Contains(fromSlot, name) {
			// An earlier image may have had a link where this one has a folder, or the reverse.
			if old, err := os.Lstat(filepath.Join(root, name)); err == nil && old.IsDir() != e.IsDir() {
				if err := os.Remove(filepath.Join(root, name)); err != nil {
					return nil, err
				}
			}
			if e.IsDir() {
				mounted = append(mounted, name)
				continue
			}
		}
		if !slices.Contains(fromKernel, name) {
			seeded = append(seeded, name)
		}
	}
	if err := seed(slot, root, seeded); err != nil {
		return nil, err
	}
	for _, name := range keptInEtc {
		if err := durable.MkdirAll(filepath.Join(root, name), 0o755); err != nil {
			return nil, err
		}
	}
	return mounted, nil
}

// ensureMachineID makes the ID once for each node. One from the image would be shared by the whole fleet.
func ensureMachineID(path string) error {
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		return nil
	}
	id := make([]byte, 16)
	if _, err := rand.Read(id); err != nil {
		return err
	}
	return durable.WriteFile(path, []byte(hex.EncodeToString(id)+"\n"), 0o444)
}

// ensureInitiatorName gives the node its name on iSCSI, which volume drivers read before anything has started iscsid.
func ensureInitiatorName(root string) error {
	path := filepath.Join(root, "etc/iscsi/initiatorname.iscsi")
	if text, _ := os.ReadFile(path); bytes.Contains(text, []byte("InitiatorName=")) {
		return nil
	}
	id, err := os.ReadFile(filepath.Join(root, machineID))
	if err != nil {
		return err
	}
	return durable.WriteFile(path, fmt.Appendf(nil, "InitiatorName=iqn.2016-04.com.open-iscsi:%.12x\n", sha256.Sum256(id)), 0o644)
}

// useIptables points the usual names at one back end's programs, if the slot has both.
func useIptables(slot, backEnd string) error {
	dir, err := securejoin.SecureJoin(slot, "usr/sbin")
	if err != nil {
		return err
	}
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, job := range []string{"", "-save", "-restore"} {
			name, target := filepath.Join(dir, family+job), family+"-"+backEnd+job
			if _, err := os.Lstat(filepath.Join(dir, target)); err != nil {
				continue
			}
			// Each start does this anew, so it need not be durable.
			if err := errors.Join(os.RemoveAll(name), os.Symlink(target, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// bindInto mounts source, with the mounts below it, at name in tree.
func bindInto(tree, name, source string) error {
	target, err := securejoin.SecureJoin(tree, name)
	if err != nil {
		return err
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if _, err := os.Stat(target); err != nil {
		if info.IsDir() {
			err = os.MkdirAll(target, 0o755)
		} else {
			err = os.WriteFile(target, nil, 0o444)
		}
		if err != nil {
			return err
		}
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}
