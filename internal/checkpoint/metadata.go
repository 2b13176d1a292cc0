package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/bbolt"
)

// remains is what is left on disk of the things that the saved databases describe.
type remains struct {
	live, saved folder
	// intact holds the folders of snapshots.
	intact map[string]bool
}

// forgetLost deletes from a copy of containerd's main database the records of what is no longer on disk. containerd
// believes its records, and would never fetch or unpack those things again. Its collector tidies the other databases.
//
// The buckets are those of schema v1, which containerd has had since 1.0.
func forgetLost(path string, r remains) error {
	return withDatabase(path, true, func(v1 *bbolt.Bucket) error {
		for _, name := range children(v1) {
			namespace := bucket(v1, name)
			err := deleteIf(bucket(namespace, "content", "blob"), r.lacksBlob)
			if name == "k8s.io" {
				err = errors.Join(err,
					deleteIf(bucket(namespace, "containers"), r.lacksContainer),
					deleteIf(bucket(namespace, "sandboxes"), r.lacksContainer))
			}
			for _, kind := range children(bucket(namespace, "snapshots")) {
				err = errors.Join(err, r.forgetSnapshots(bucket(namespace, "snapshots", kind), snapshotter+kind))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (r remains) lacksBlob(digest string) bool {
	return r.lacks(blobsDir, strings.Replace(digest, ":", "/", 1))
}

// lacksContainer finds the records that the CRI plugin could not load, and so would never remove.
func (r remains) lacksContainer(id string) bool {
	return r.lacks(criDir, "containers", id) && r.lacks(criDir, "sandboxes", id)
}

func (r remains) lacks(elem ...string) bool {
	_, err := os.Lstat(r.live.join(filepath.Join(elem...)))
	return errors.Is(err, fs.ErrNotExist)
}

// forgetSnapshots keeps a snapshot only if it and all below it are intact.
func (r remains) forgetSnapshots(records *bbolt.Bucket, dir string) error {
	whole, err := r.wholeSnapshots(dir)
	if err != nil {
		return err
	}
	lost, keys := map[string]bool{}, children(records)
	for _, key := range keys {
		// Damaged records may lead in a circle.
		for at, depth := key, 0; at != "" && !lost[key]; at, depth = value(bucket(records, at), "parent"), depth+1 {
			lost[key] = depth == len(keys) || !whole[value(bucket(records, at), "name")]
		}
	}
	for key := range lost {
		siblings := bucket(records, value(bucket(records, key), "parent"), "children")
		if lost[key] && siblings != nil {
			if err := siblings.Delete([]byte(key)); err != nil {
				return err
			}
		}
	}
	// The sequence goes into the names of new snapshots. A snapshotter that was not saved holds those made since.
	if err := records.SetSequence(records.Sequence() + 1<<24); err != nil {
		return err
	}
	return deleteIf(records, func(key string) bool { return lost[key] })
}

// wholeSnapshots returns the names that a snapshotter has for its intact snapshots.
func (r remains) wholeSnapshots(dir string) (map[string]bool, error) {
	whole := map[string]bool{}
	err := withDatabase(r.saved.join(dir+"/metadata.db"), false, func(v1 *bbolt.Bucket) error {
		for _, name := range children(bucket(v1, "snapshots")) {
			number, _ := binary.Uvarint([]byte(value(bucket(v1, "snapshots", name), "id")))
			whole[name] = r.intact[fmt.Sprintf("%s/snapshots/%d", dir, number)]
		}
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return whole, err
}

// withDatabase runs one transaction. v1 is nil in a database that holds nothing yet.
func withDatabase(path string, write bool, do func(v1 *bbolt.Bucket) error) (err error) {
	defer func() {
		// bbolt panics on a damaged page.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s is damaged: %v", path, cause)
		}
	}()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: !write})
	if err != nil {
		return fmt.Errorf("opening %s: %w", path, err)
	}
	defer db.Close()
	transact := db.View
	if write {
		transact = db.Update
	}
	return transact(func(tx *bbolt.Tx) error { return do(tx.Bucket([]byte("v1"))) })
}

// bucket, children and value take nil for a bucket that is missing.
func bucket(b *bbolt.Bucket, path ...string) *bbolt.Bucket {
	for _, name := range path {
		if b != nil {
			b = b.Bucket([]byte(name))
		}
	}
	return b
}

func children(b *bbolt.Bucket) (names []string) {
	if b != nil {
		_ = b.ForEachBucket(func(name []byte) error {
			names = append(names, string(name))
			return nil
		})
	}
	return names
}

func value(b *bbolt.Bucket, key string) string {
	if b == nil {
		return ""
	}
	return string(b.Get([]byte(key)))
}

func deleteIf(b *bbolt.Bucket, lost func(name string) bool) error {
	for _, name := range children(b) {
		if lost(name) {
			if err := b.DeleteBucket([]byte(name)); err != nil {
				return err
			}
		}
	}
	return nil
}
