package bootimage

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/imaging"
)

const recordFile = "record.json"

// entry is the folder of one image. It counts only with a record, which is written last.
type entry struct {
	key, dir string
	// record does not change once the entry is whole.
	record record

	// The cache's mutex guards the rest. size includes the room that a download has reserved.
	size     int64
	holds    int
	lastUse  time.Time
	download *download
}

type record struct {
	// Ref is for whoever looks into the folder.
	Ref string `json:"ref"`
	// Sizes has each file but the record, by its path in the entry.
	Sizes map[string]int64 `json:"sizes"`
	Disk  imaging.Image    `json:"disk,omitzero"`
}

func (e *entry) state() durable.State[record] {
	return durable.State[record]{Path: filepath.Join(e.dir, recordFile), Format: 1}
}

// load reports whether the entry is whole.
func (e *entry) load() bool {
	saved, err := e.state().Load()
	info, statErr := os.Stat(e.state().Path)
	if saved == nil || err != nil || statErr != nil {
		return false
	}
	e.record, e.size, e.lastUse = *saved, total(saved.Sizes), info.ModTime()
	return e.intact()
}

// save makes the files durable, and then the record.
func (e *entry) save() (err error) {
	if e.record.Sizes, err = measure(e.dir); err != nil {
		return err
	}
	if err := durable.SyncTree(e.dir); err != nil {
		return err
	}
	return e.state().Save(&e.record)
}

// intact notices a file that was deleted or cut short. Other damage shows only to whoever reads all of it.
func (e *entry) intact() bool {
	sizes, err := measure(e.dir)
	return err == nil && maps.Equal(sizes, e.record.Sizes)
}

// touch keeps the order of use across a restart. Should that fail, only the order suffers.
func (e *entry) touch() {
	e.lastUse = time.Now()
	_ = os.Chtimes(e.state().Path, e.lastUse, e.lastUse)
}

func measure(dir string) (map[string]int64, error) {
	sizes := map[string]int64{}
	return sizes, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || name == recordFile {
			return err
		}
		info, err := d.Info()
		if err == nil {
			sizes[name] = info.Size()
		}
		return err
	})
}

func total(sizes map[string]int64) (sum int64) {
	for _, size := range sizes {
		sum += size
	}
	return sum
}
