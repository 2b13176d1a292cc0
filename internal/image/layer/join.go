package layer

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// Lowers returns the layers, given lowest first, in the order for overlayfs: topmost first, and each only once.
func Lowers(layers []string) []string {
	var lowers []string
	for _, l := range slices.Backward(layers) {
		if !slices.Contains(lowers, l) {
			lowers = append(lowers, l)
		}
	}
	return lowers
}

// Join fills the empty folder dir so that its tree, laid over the trees of Lowers(layers), shows the result of
// applying the layers in order. The layers are folders that Unpack wrote, lowest first.
func Join(ctx context.Context, dir string, layers []string) error {
	indexes := map[string][]*entry{}
	shown := newFolder(nil)
	for _, l := range slices.Backward(Lowers(layers)) {
		entries, err := readIndex(l)
		if err != nil {
			return err
		}
		indexes[l] = entries
		tree := newFolder(nil)
		for _, e := range entries {
			if e.Placed {
				tree.place(e)
			}
		}
		shown.cover(tree)
	}
	wanted := newReplay()
	for i, l := range layers {
		if err := wanted.applyLayer(indexes[l]); err != nil {
			return fmt.Errorf("layer %d (diff ID sha256:%s): %w", i+1, filepath.Base(l), err)
		}
	}
	return writeFixes(ctx, dir, compare(wanted.root, shown))
}

// fix is one name in the top folder.
type fix struct {
	name   string
	entry  *entry
	linkTo string // an earlier name of the same file
}

// comparison finds the fixes that turn the tree that is shown into the one that is wanted.
type comparison struct {
	names  map[*inode]int
	wrong  map[*inode]bool
	copies map[*inode]string
	fixes  []fix
}

func compare(wanted, shown *node) []fix {
	c := comparison{names: map[*inode]int{}, wrong: map[*inode]bool{}, copies: map[*inode]string{}}
	c.survey(wanted, shown)
	// The root is always there: overlayfs takes its owner and mode from the top folder.
	c.fixes = []fix{{name: "/", entry: wanted.entry}}
	c.folder("/", wanted, shown)
	return c.fixes
}

// survey counts each file's names, and notes the files that are not shown under all of them.
func (c *comparison) survey(wanted, shown *node) {
	for base, w := range wanted.children {
		s := shown.child(base)
		if w.isFolder() {
			c.survey(w, s)
			continue
		}
		c.names[w.inode]++
		if s == nil || s.entry != w.entry {
			c.wrong[w.inode] = true
		}
	}
}

func (c *comparison) folder(dir string, wanted, shown *node) {
	if shown.isFolder() {
		for _, base := range shown.names() {
			if wanted.children[base] == nil {
				whiteout := &entry{Type: tar.TypeChar, ModTime: time.Unix(0, 0)}
				c.fixes = append(c.fixes, fix{name: path.Join(dir, base), entry: whiteout})
			}
		}
	}
	for _, base := range wanted.names() {
		name, w, s := path.Join(dir, base), wanted.children[base], shown.child(base)
		switch {
		case w.isFolder():
			before := len(c.fixes)
			c.fixes = append(c.fixes, fix{name: name, entry: w.entry})
			c.folder(name, w, s)
			if len(c.fixes) == before+1 && s != nil && s.entry == w.entry {
				c.fixes = c.fixes[:before]
			}
		case c.wrong[w.inode] || s.links != c.names[w.inode]:
			// A copy, since a hard link into the layer would change the link count that other images see.
			c.fixes = append(c.fixes, fix{name: name, entry: w.entry, linkTo: c.copies[w.inode]})
			c.copies[w.inode] = name
		}
	}
}

func writeFixes(ctx context.Context, dir string, fixes []fix) (err error) {
	w := newWriter(dir)
	for _, f := range fixes {
		if err = cmp.Or(context.Cause(ctx), f.write(w)); err != nil {
			break
		}
	}
	if err := cmp.Or(err, w.close()); err != nil {
		return err
	}
	for _, f := range fixes {
		if err := setXattrs(dir, f.name, f.entry); err != nil {
			return err
		}
	}
	return nil
}

func (f fix) write(w *writer) error {
	name := path.Join(treeDir, f.name)
	switch {
	case f.linkTo != "":
		return w.link(name, path.Join(treeDir, f.linkTo))
	case f.entry.Size == 0:
		return w.write(name, f.entry, nil)
	}
	content, err := os.Open(filepath.Join(*f.entry.layer, f.entry.location(f.entry.number)))
	if err != nil {
		return err
	}
	defer content.Close()
	return w.write(name, f.entry, content)
}
