package image

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/image/layer"
)

func published(dir string) bool {
	_, err := os.Stat(layer.Tree(dir))
	return err == nil
}

// publish makes sure that dir exists, whole and durable. Of all who ask at once, one runs fill.
func (s *Store) publish(ctx context.Context, dir string, fill func(work string) error) error {
	use, err := s.use(ctx)
	if err != nil {
		return err
	}
	defer use.Close()
	return s.withWorkDir(ctx, filepath.Base(dir), func(work string) error {
		if published(dir) {
			// Whoever renamed it may have been killed before this step.
			return durable.SyncDir(filepath.Dir(dir))
		}
		// There is something to remove only if a person deleted the tree and left the rest.
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := os.Mkdir(work, 0o700); err != nil {
			return err
		}
		if err := fill(work); err != nil {
			return err
		}
		if err := durable.SyncTree(work); err != nil {
			return err
		}
		return durable.Rename(work, dir)
	})
}

// withWorkDir waits for the lock on key, and gives do a free path that is removed afterwards.
func (s *Store) withWorkDir(ctx context.Context, key string, do func(work string) error) error {
	return whileLocked(ctx, func() error { return s.tryWorkDir(key, do) })
}

func (s *Store) tryWorkDir(key string, do func(work string) error) error {
	lock, err := s.lockKey(key)
	if err != nil {
		return err
	}
	defer lock.Close()
	work := s.path(workDir, key)
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	return errors.Join(do(work), os.RemoveAll(work))
}

// sweep removes what dead pulls have unpacked, and what Collect has withdrawn.
func (s *Store) sweep() error {
	return s.eachAbandoned(workDir, func(string) error { return nil })
}

// dropParts removes the downloads that no pull is working on.
func (s *Store) dropParts() error {
	return s.eachAbandoned(partsDir, func(key string) error { return fetch.DiscardPart(s.path(partsDir, key)) })
}

// eachAbandoned calls do, under the lock, for each key in a folder whose lock is free.
func (s *Store) eachAbandoned(folder string, do func(key string) error) error {
	leftovers, err := os.ReadDir(s.path(folder))
	if err != nil {
		return err
	}
	for _, l := range leftovers {
		key, _, _ := strings.Cut(l.Name(), ".")
		if !isKey(key) {
			continue
		}
		if err := s.tryWorkDir(key, func(string) error { return do(key) }); err != nil && !errors.Is(err, errLocked) {
			return err
		}
	}
	return nil
}
