package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/berth-project/berth/internal/isolated"
)

// The e2e tests show that containerd works on what is restored. These cover each kind of loss.

const (
	live      = "root/" + runtimeDir + "/"
	snapshots = live + snapshotter + "overlayfs/snapshots"
	blobs     = live + blobsDir + "/sha256"
)

// put writes records, each given as the path of its key below v1.
func put(t *testing.T, path string, records map[string]string) {
	t.Helper()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
	must(t, err)
	defer db.Close()
	must(t, db.Update(func(tx *bbolt.Tx) (err error) {
		for name, text := range records {
			b, _ := tx.CreateBucketIfNotExists([]byte("v1"))
			for part := range strings.SplitSeq(filepath.Dir(name), "/") {
				b, _ = b.CreateBucketIfNotExists([]byte(part))
			}
			err = errors.Join(err, b.Put([]byte(filepath.Base(name)), []byte(text)))
		}
		return err
	}))
}

func wantKeys(t *testing.T, path, want string) {
	t.Helper()
	must(t, withDatabase(live+metaDatabase, false, func(v1 *bbolt.Bucket) error {
		var keys []string
		err := bucket(v1, strings.Split(path, "/")...).ForEach(func(key, _ []byte) error {
			keys = append(keys, string(key))
			return nil
		})
		if got := strings.Join(keys, " "); got != want {
			t.Errorf("%s holds %q, want %q", path, got, want)
		}
		return err
	}))
}

func fillRuntime(t *testing.T) {
	isolated.Shell(t, fmt.Sprintf("mkdir -p %s %s %s; echo a >%[1]s/a; echo b >%[1]s/b; cd %[3]s; mkdir -p containers/stays containers/goes sandboxes/pod",
		blobs, filepath.Dir(live+metaDatabase), live+criDir))
	meta := map[string]string{
		"k8s.io/content/blob/sha256:a/size": "1", "k8s.io/content/blob/sha256:b/size": "1",
		"k8s.io/containers/stays/image": "x", "k8s.io/containers/goes/image": "x", "k8s.io/containers/pod/image": "x",
		"other/containers/foreign/image": "x", "k8s.io/snapshots/remote/unsaved/name": "x",
	}
	backend := map[string]string{}
	for i, s := range [][2]string{{"base"}, {"top", "base"}, {"collected", "base"}, {"above", "collected"}, {"reused"}, {"half"}} {
		key, parent, number := s[0], s[1], uint64(i+1)
		isolated.Shell(t, fmt.Sprintf("mkdir -p %s/%d/fs; cd %[1]s/%[2]d; echo %s >fs/name; touch fs/more; touch -d 2020-01-01 . fs", snapshots, number, key))
		backend["snapshots/own-"+key+"/id"] = string(binary.AppendUvarint(nil, number))
		meta["k8s.io/snapshots/overlayfs/"+key+"/name"] = "own-" + key
		if parent != "" {
			meta["k8s.io/snapshots/overlayfs/"+key+"/parent"] = parent
			meta["k8s.io/snapshots/overlayfs/"+parent+"/children/"+key] = ""
		}
	}
	put(t, live+metaDatabase, meta)
	put(t, snapshots+"/../metadata.db", backend)
}

func TestRestoreRuntime(t *testing.T) {
	for name, c := range map[string]struct{ setup, blobs string }{
		"one disk":  {"true", "sha256:a sha256:b"},
		"two disks": {"mkdir -p " + live + "; mount -t tmpfs x " + live, "sha256:a"},
	} {
		t.Run(name, func(t *testing.T) {
			root, dir := places(t)
			isolated.Shell(t, c.setup)
			fillRuntime(t)
			must(t, Save(root, dir))
			isolated.Shell(t, fmt.Sprintf(`rm -r %s/b %s/containers/goes; echo wreck | tee %s %s/../metadata.db
				mkdir %sio.containerd.future; touch %[5]sio.containerd.future/new.db
				cd %[4]s; rm -r 3 5 6/fs/more; mkdir -p 5/fs 7/fs; echo new | tee 5/fs/name 7/fs/name`,
				blobs, live+criDir, live+metaDatabase, snapshots, live))

			for range 2 {
				must(t, RestoreRuntime(root, dir))
				wantKeys(t, "k8s.io/snapshots/overlayfs", "base top")
				wantKeys(t, "k8s.io/snapshots/overlayfs/base/children", "top")
				wantKeys(t, "k8s.io/snapshots/remote", "")
				wantKeys(t, "k8s.io/content/blob", c.blobs)
				wantKeys(t, "k8s.io/containers", "pod stays")
				wantKeys(t, "other/containers", "foreign")
				isolated.Shell(t, fmt.Sprintf("test ! -e %sio.containerd.future/new.db; rm -rf %s/rm-*", live, snapshots))
				wantFiles(t, snapshots, "1/fs/name=base 2/fs/name=top 4/fs/name=above")
			}
		})
	}
}

func TestDamagedCheckpoint(t *testing.T) {
	root, dir := places(t)
	fillRuntime(t)
	must(t, Save(root, dir))
	isolated.Shell(t, "echo damaged >saved/containerd/"+metaDatabase)
	if err := RestoreRuntime(root, dir); err == nil || !strings.Contains(err.Error(), "meta.db") {
		t.Errorf("got %v", err)
	}
	wantKeys(t, "k8s.io/containers", "goes pod stays")
}
