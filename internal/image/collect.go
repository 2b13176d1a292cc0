package image

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/durable"
)

// grace is how long an image that was fetched ahead, or a download that broke off, waits to be used.
const grace = 7 * 24 * time.Hour

// ErrBusy says that Collect removed nothing, because it cannot know which layers a pull under way will need.
var ErrBusy = errors.New("a pull is under way")

// Collect removes all that the images in keep do not need, and returns how many bytes of the disk that freed. It
// spares images that are mounted, and those fetched ahead in the last week that no keep has held since. It waits for
// no lock. What it removes leaves the store in one step, and the next Collect or Pull finishes an interrupted deletion.
func (s *Store) Collect(ctx context.Context, keep []Image) (freed int64, err error) {
	if err = s.withdrawUnneeded(keep); err == nil {
		freed, err = s.deleteWithdrawn(ctx)
	}
	if err != nil {
		err = fmt.Errorf("collect unused layers: %w", err)
	}
	return freed, err
}

func (s *Store) withdrawUnneeded(keep []Image) error {
	for _, img := range keep {
		if err := durable.Remove(s.aheadPath(img)); err != nil {
			return err
		}
	}
	lock, err := s.lock(unix.F_WRLCK, wholeStore)
	if errors.Is(err, errLocked) {
		return ErrBusy
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	needed, err := s.needed(keep)
	if err != nil {
		return err
	}
	// Whatever names a thing goes before it.
	for _, folder := range []string{aheadDir, refsDir, joinsDir, layersDir, partsDir} {
		entries, err := os.ReadDir(s.path(folder))
		if err != nil {
			return err
		}
		for _, e := range entries {
			path := s.path(folder, e.Name())
			if key, _, _ := strings.Cut(e.Name(), "."); !isKey(key) || needed[path] || folder == partsDir && recent(path) {
				continue
			}
			if err := s.withdraw(path); err != nil {
				return err
			}
		}
		if err := durable.SyncDir(s.path(folder)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) withdraw(path string) error {
	return os.Rename(path, s.path(workDir, sum(rand.Text())))
}

// needed returns the paths that must stay.
func (s *Store) needed(keep []Image) (map[string]bool, error) {
	mounted, err := mountedJoins()
	if err != nil {
		return nil, err
	}
	refs, err := os.ReadDir(s.path(refsDir))
	if err != nil {
		return nil, err
	}
	needed, images := map[string]bool{}, slices.Clone(keep)
	for _, ref := range refs {
		path := s.path(refsDir, ref.Name())
		img, err := record(path).Load()
		if err != nil && !errors.Is(err, durable.ErrDamaged) {
			return nil, err
		}
		if img == nil {
			continue
		}
		ahead := recent(s.aheadPath(*img))
		// A kept image may have been extended. It is also kept as it was pulled, so that it needs no registry again.
		kept := slices.ContainsFunc(keep, func(k Image) bool { return k.Digest == img.Digest })
		if ahead || kept || mounted[filepath.Base(s.joinDir(*img))] {
			needed[path], needed[s.aheadPath(*img)], images = true, ahead, append(images, *img)
		}
	}
	for _, img := range images {
		layers, err := s.layerDirs(img)
		if err != nil {
			return nil, fmt.Errorf("image %s: %w", img.Ref, err)
		}
		for _, dir := range append(layers, s.joinDir(img)) {
			needed[dir] = true
		}
	}
	return needed, nil
}

// deleteWithdrawn takes long, so it runs while pulls may use the store again.
func (s *Store) deleteWithdrawn(ctx context.Context) (freed int64, err error) {
	entries, err := os.ReadDir(s.path(workDir))
	if err != nil {
		return 0, err
	}
	for _, e := range entries {
		if ctx.Err() != nil {
			return freed, context.Cause(ctx)
		}
		if !isKey(e.Name()) {
			continue
		}
		size := diskUse(s.path(workDir, e.Name()))
		if err := s.tryWorkDir(e.Name(), func(string) error { return nil }); err == nil {
			freed += size
		} else if !errors.Is(err, errLocked) {
			return freed, err
		}
	}
	return freed, nil
}

// diskUse counts what it can read, and a file with several names once.
func diskUse(path string) (size int64) {
	linked := map[uint64]bool{}
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, _ error) error {
		if info == nil {
			return nil
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && !linked[stat.Ino] {
			size += stat.Blocks * 512
			if stat.Nlink > 1 {
				linked[stat.Ino] = true
			}
		}
		return nil
	})
	return size
}

func (s *Store) aheadPath(img Image) string { return s.path(aheadDir, sum(img.Digest)) }

// markAhead writes no content, so that it works on a full disk.
func (s *Store) markAhead(img Image) error {
	path, now := s.aheadPath(img), time.Now()
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return errors.Join(os.Chtimes(path, now, now), durable.SyncDir(filepath.Dir(path)))
}

func recent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && time.Since(info.ModTime()) < grace
}
