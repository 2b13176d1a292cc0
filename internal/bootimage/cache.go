package bootimage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/lockfile"
)

// Cache is a folder of images. It is safe for concurrent use, by one process at a time.
type Cache struct {
	dir   string
	limit int64
	lock  *os.File

	mu sync.Mutex
	// entries lacks those that are discarded but still held. used counts them too.
	entries map[string]*entry
	used    int64
}

// entryName is a key and a random part, since a discarded entry may still be held when its successor is fetched.
// Nothing with another name is ever deleted.
var entryName = regexp.MustCompile(`^([a-z]+-[0-9a-f]{64})-[A-Z2-7]{8}$`)

// lockPatience covers a predecessor that is just ending.
const lockPatience = 5 * time.Second

// Open takes over a folder, making it if need be. It deletes what an interrupted download has left, and what no
// longer fits in limit, which is in bytes.
func Open(dir string, limit int64) (*Cache, error) {
	if limit <= 0 {
		return nil, fmt.Errorf("the image cache's size must be above zero, not %d", limit)
	}
	c := &Cache{dir: dir, limit: limit, entries: map[string]*entry{}}
	if err := c.load(); err != nil {
		return nil, fmt.Errorf("open the image cache %s: %w", dir, err)
	}
	return c, nil
}

func (c *Cache) load() (err error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), lockPatience, errors.New("give each its own folder"))
	defer cancel()
	if c.lock, err = lockfile.Acquire(ctx, filepath.Join(c.dir, "cache.lock")); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			c.lock.Close()
		}
	}()
	found, err := os.ReadDir(c.dir)
	if err != nil {
		return err
	}
	for _, f := range found {
		match := entryName.FindStringSubmatch(f.Name())
		if match == nil {
			continue
		}
		e := &entry{key: match[1], dir: filepath.Join(c.dir, f.Name())}
		if c.entries[e.key] == nil && e.load() {
			c.entries[e.key] = e
			c.used += e.size
		} else if err := os.RemoveAll(e.dir); err != nil {
			return err
		}
	}
	return c.makeRoom(0)
}

// Close lets another process open the folder. No call may be under way.
func (c *Cache) Close() error { return c.lock.Close() }

// cached returns nil unless the entry is whole.
func (c *Cache) cached(key string) *Hold {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	if e == nil || e.download != nil {
		return nil
	}
	if !e.intact() {
		_ = c.drop(e) // What cannot be deleted now goes at the next start.
		return nil
	}
	e.holds++
	e.touch()
	return &Hold{cache: c, entry: e}
}

// download is the filling of an entry. Each of its waiters has a hold on the entry.
type download struct {
	cancel context.CancelFunc
	// err is set before done is closed.
	done chan struct{}
	err  error
}

// await returns the entry, for which it starts fill unless another caller has.
func (c *Cache) await(ctx context.Context, key string, fill func(context.Context, *entry) error) (*Hold, error) {
	c.mu.Lock()
	e := c.entries[key]
	if e == nil {
		e = c.start(ctx, key, fill)
	} else if d := e.download; d != nil && e.holds == 0 {
		// All have given up on that one. It must return its room before another starts.
		c.mu.Unlock()
		<-d.done
		return c.await(ctx, key, fill)
	}
	e.holds++
	h, d := &Hold{cache: c, entry: e}, e.download
	c.mu.Unlock()
	if d == nil {
		return h, nil
	}
	select {
	case <-d.done:
		if d.err == nil {
			return h, nil
		}
		h.Release()
		return nil, d.err
	case <-ctx.Done():
		h.Release()
		return nil, context.Cause(ctx)
	}
}

func (c *Cache) start(ctx context.Context, key string, fill func(context.Context, *entry) error) *entry {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	d := &download{cancel: cancel, done: make(chan struct{})}
	e := &entry{key: key, dir: filepath.Join(c.dir, key+"-"+rand.Text()[:8]), download: d}
	c.entries[key] = e
	go func() {
		defer close(d.done)
		defer cancel()
		d.err = fill(ctx, e)
		c.mu.Lock()
		defer c.mu.Unlock()
		e.download = nil
		if d.err != nil {
			delete(c.entries, key)
			d.err = errors.Join(d.err, c.erase(e))
			return
		}
		c.resize(e, total(e.record.Sizes))
		e.touch()
	}()
	return e
}

func (c *Cache) release(e *entry) {
	c.mu.Lock()
	e.holds--
	var abandoned *download
	switch {
	case c.entries[e.key] != e:
		if e.holds == 0 {
			_ = c.erase(e) // It has no record, so what stays goes at the next start.
		}
	case e.download == nil:
		e.touch()
	case e.holds == 0:
		abandoned = e.download
	}
	c.mu.Unlock()
	if abandoned != nil {
		abandoned.cancel()
		<-abandoned.done
	}
}

func (c *Cache) discard(e *entry) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[e.key] != e {
		return nil
	}
	return c.drop(e)
}

// reserve makes room for more bytes in an entry that is being filled. A negative number gives room back.
func (c *Cache) reserve(e *entry, more int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if more > c.limit-e.size {
		return c.tooLarge(uint64(e.size + more)) // Unsigned, the sum cannot overflow.
	}
	if err := c.makeRoom(more); err != nil {
		return err
	}
	c.resize(e, e.size+more)
	return nil
}

func (c *Cache) tooLarge(size uint64) error {
	return fmt.Errorf("%w: the image takes at least %s, and the whole cache has %s; raise --cache-size",
		ErrFull, readable(size), readable(c.limit))
}

// makeRoom evicts the least recently used entries, but none if all that may go would not be enough.
func (c *Cache) makeRoom(need int64) error {
	idle := slices.DeleteFunc(slices.Collect(maps.Values(c.entries)), func(e *entry) bool { return e.holds > 0 || e.download != nil })
	held := c.used
	for _, e := range idle {
		held -= e.size
	}
	if need > 0 && need > c.limit-held {
		return fmt.Errorf("%w: the image needs another %s, but running operations hold %s of %s; wait for them, or raise --cache-size",
			ErrFull, readable(need), readable(held), readable(c.limit))
	}
	slices.SortFunc(idle, func(a, b *entry) int { return a.lastUse.Compare(b.lastUse) })
	for _, e := range idle {
		if need <= c.limit-c.used {
			break
		}
		if err := c.drop(e); err != nil {
			return err
		}
	}
	return nil
}

// drop ends a whole entry's use. Its record goes first, so that no half-deleted entry is found after a kill.
func (c *Cache) drop(e *entry) error {
	delete(c.entries, e.key)
	err := durable.Remove(e.state().Path)
	if e.holds == 0 {
		err = errors.Join(err, c.erase(e))
	}
	return err
}

func (c *Cache) erase(e *entry) error {
	c.resize(e, 0)
	return os.RemoveAll(e.dir)
}

func (c *Cache) resize(e *entry, size int64) {
	c.used += size - e.size
	e.size = size
}

func readable[T int64 | uint64](bytes T) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}
