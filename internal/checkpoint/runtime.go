package checkpoint

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/berth-project/berth/internal/durable"
)

// What containerd keeps in its folder, in versions 1.7 and 2.
const (
	runtimeDir   = "var/lib/containerd"
	databases    = "io.containerd.*/*.db"
	metaDatabase = "io.containerd.metadata.v1.bolt/meta.db"
	blobsDir     = "io.containerd.content.v1.content/blobs"
	snapshotter  = "io.containerd.snapshotter.v1."
	criDir       = "io.containerd.grpc.v1.cri"
)

const savedRuntime = "containerd"

type runtimeContents struct {
	Databases []string `json:"databases"`
	// Snapshots has the stamp of each snapshot's folder, by its path in containerd's.
	Snapshots map[string]string `json:"snapshots"`
}

func saveRuntime(root, dir string) (*runtimeContents, error) {
	live, err := locate(root, runtimeDir)
	if err != nil {
		return nil, err
	}
	saved := folder{filepath.Join(dir, savedRuntime)}
	c := &runtimeContents{Databases: live.files(databases)}
	for _, name := range c.Databases {
		if err := copyDatabase(live.join(name), saved.join(name)); err != nil {
			return nil, err
		}
	}
	if c.Snapshots, err = stampSnapshots(live); err != nil {
		return nil, err
	}
	return c, linkBlobs(live, saved)
}

// RestoreRuntime puts containerd's records back as they were saved. The machine must be stopped. Images that were
// pulled since are forgotten. Those that were removed since come back, and are unpacked again when a pod needs them.
func RestoreRuntime(root, dir string) (err error) {
	defer explain(&err, "restoring containerd's records")
	c, err := contentsFile(dir).Load()
	if err != nil {
		return err
	}
	if c == nil || c.Runtime == nil {
		return fmt.Errorf("none were saved in %s", dir)
	}
	live, err := locate(root, runtimeDir)
	if err != nil {
		return err
	}
	saved := folder{filepath.Join(dir, savedRuntime)}
	intact, err := setAsideSnapshots(live, c.Runtime.Snapshots)
	if err != nil {
		return err
	}
	if err := linkBlobs(saved, live); err != nil {
		return err
	}
	for _, name := range c.Runtime.Databases {
		if !live.owns(name) {
			return fmt.Errorf("%s is now behind a link or a mount", name)
		}
		draft := live.join(name) + ".restoring"
		err := copyDatabase(saved.join(name), draft)
		if err == nil && name == metaDatabase {
			err = forgetLost(draft, remains{live, saved, intact})
		}
		if err != nil {
			return errors.Join(err, durable.Remove(draft))
		}
		if err := durable.Rename(draft, live.join(name)); err != nil {
			return err
		}
	}
	return live.removeAllBut(c.Runtime.Databases, databases)
}

// copyDatabase copies a bolt file, also one that containerd has open. A transaction spares the pages of the one before
// it and ends by writing to the file's head, so a copy is sound if the head stayed the same throughout.
func copyDatabase(from, to string) error {
	const tries, twoLargestPages = 20, 128 << 10
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	head := func() []byte {
		data, _ := io.ReadAll(io.NewSectionReader(source, 0, twoLargestPages)) // The copy meets the same error.
		return data
	}
	if err := durable.MkdirAll(filepath.Dir(to), 0o711); err != nil {
		return err
	}
	for range tries {
		if err := durable.Remove(to); err != nil {
			return err
		}
		target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		before := head()
		if _, err = source.Seek(0, io.SeekStart); err == nil {
			_, err = io.Copy(target, source)
		}
		sound := bytes.Equal(before, head())
		if err := errors.Join(err, target.Sync(), target.Close()); err != nil {
			return err
		}
		if sound {
			return durable.SyncDir(filepath.Dir(to))
		}
	}
	return fmt.Errorf("%s keeps changing; stop whatever uses containerd", from)
}

// linkBlobs gives each blob of one folder a name in the other, which costs no space. Between two file systems it does
// nothing, and an image that is removed meanwhile must be pulled again.
func linkBlobs(from, to folder) error {
	for _, dir := range from.find(fs.ModeDir, blobsDir+"/*") {
		if !to.owns(dir) {
			continue
		}
		blobs, err := os.ReadDir(from.join(dir))
		if err := errors.Join(err, durable.MkdirAll(to.join(dir), 0o755)); err != nil {
			return err
		}
		for _, blob := range blobs {
			name := filepath.Join(dir, blob.Name())
			err := os.Link(from.join(name), to.join(name))
			if errors.Is(err, syscall.EXDEV) {
				break
			}
			if err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) && blob.Type().IsRegular() {
				return err
			}
		}
		if err := durable.SyncDir(to.join(dir)); err != nil {
			return err
		}
	}
	return nil
}

// stampSnapshots tells a snapshot from a later one with its number, and from what is left once its deletion has
// taken anything from its top.
func stampSnapshots(live folder) (map[string]string, error) {
	stamps := map[string]string{}
	for _, dir := range live.find(fs.ModeDir, snapshotter+"*/snapshots") {
		entries, err := os.ReadDir(live.join(dir))
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if _, err := strconv.ParseUint(e.Name(), 10, 64); err == nil {
				name := filepath.Join(dir, e.Name())
				stamps[name] = modified(live.join(name)) + " " + modified(live.join(name+"/fs"))
			}
		}
	}
	return stamps, nil
}

func modified(path string) string {
	info, err := os.Lstat(path)
	if err != nil {
		return "-"
	}
	return strconv.FormatInt(info.ModTime().UnixNano(), 10)
}

// setAsideSnapshots frees the numbers of all snapshots but those that are as they were saved, which it returns. It only
// renames them: containerd's collector deletes each folder there that it does not know.
func setAsideSnapshots(live folder, saved map[string]string) (intact map[string]bool, err error) {
	stamps, err := stampSnapshots(live)
	if err != nil {
		return nil, err
	}
	intact = map[string]bool{}
	for name, stamp := range stamps {
		if intact[name] = stamp == saved[name]; !intact[name] {
			if err := os.Rename(live.join(name), live.join(filepath.Dir(name)+"/rm-"+rand.Text())); err != nil {
				return nil, err
			}
		}
	}
	for _, dir := range live.find(fs.ModeDir, snapshotter+"*/snapshots") {
		if err := durable.SyncDir(live.join(dir)); err != nil {
			return nil, err
		}
	}
	return intact, nil
}
