package checkpoint

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
)

// FuzzSnapshotRecords gives snapshot i the parent parents[i], and says by a bit of intact whether it is still on disk.
func FuzzSnapshotRecords(f *testing.F) {
	f.Add([]byte{255, 0, 1, 1}, uint16(0b1011))
	f.Add([]byte{1, 0, 7}, uint16(0b111))
	const count = 16
	dir := f.TempDir()
	put := func(b *bbolt.Bucket, name, key string, value []byte) error {
		child, err := b.CreateBucketIfNotExists([]byte(name))
		if err != nil {
			return err
		}
		return child.Put([]byte(key), value)
	}
	open := func(path string, fill func(*bbolt.Bucket) error) *bbolt.DB {
		_ = os.MkdirAll(filepath.Dir(path), 0o700)
		db, err := bbolt.Open(path, 0o600, nil)
		if err == nil {
			err = db.Update(func(tx *bbolt.Tx) error {
				v1, _ := tx.CreateBucket([]byte("v1"))
				snapshots, _ := v1.CreateBucket([]byte("snapshots"))
				return fill(snapshots)
			})
		}
		if err != nil {
			f.Fatal(err)
		}
		return db
	}
	open(filepath.Join(dir, "fs/metadata.db"), func(snapshots *bbolt.Bucket) (err error) {
		for i := 0; i < count && err == nil; i++ {
			err = put(snapshots, fmt.Sprint(i), "id", binary.AppendUvarint(nil, uint64(i)))
		}
		return err
	}).Close()
	db := open(filepath.Join(dir, "meta.db"), func(*bbolt.Bucket) error { return nil })
	f.Cleanup(func() { db.Close() })

	f.Fuzz(func(t *testing.T, parents []byte, intact uint16) {
		tx, err := db.Begin(true)
		if err != nil {
			t.Fatal(err)
		}
		defer tx.Rollback() //nolint:errcheck // Nothing was written.
		records, r := bucket(tx.Bucket([]byte("v1")), "snapshots"), remains{saved: folder{dir}, intact: map[string]bool{}}
		for i, parent := range parents[:min(len(parents), count)] {
			name := fmt.Sprint(i)
			r.intact["fs/snapshots/"+name] = intact&(1<<i) != 0
			_ = put(records, name, "name", []byte(name))
			if parent < count {
				_ = put(records, name, "parent", fmt.Append(nil, parent))
			}
		}
		if err := r.forgetSnapshots(records, "fs"); err != nil {
			t.Fatal(err)
		}
		for _, key := range children(records) {
			if parent := value(bucket(records, key), "parent"); !r.intact["fs/snapshots/"+key] || parent != "" && bucket(records, parent) == nil {
				t.Errorf("snapshot %s is kept, though it or its parent %q is lost", key, parent)
			}
		}
	})
}
