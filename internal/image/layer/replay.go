package layer

import (
	"archive/tar"
	"fmt"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

const maxSymlinks = 255

// replay applies layers in order, as the OCI image specification says, to a tree in memory.
type replay struct {
	root  *node
	layer int
}

func newReplay() *replay { return &replay{root: impliedFolder(&entry{})} }

// impliedFolder is a folder that no layer describes, as mkdir would make it in parent.
func impliedFolder(parent *entry) *node {
	e := &entry{Type: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}
	if parent.Mode&unix.S_ISGID != 0 {
		e.Mode, e.GID = e.Mode|unix.S_ISGID, parent.GID
	}
	return newFolder(e)
}

func (r *replay) applyLayer(entries []*entry) error {
	r.layer++
	for _, e := range entries {
		if err := r.apply(e); err != nil {
			return err
		}
	}
	return nil
}

func (r *replay) apply(e *entry) error {
	if e.Name == "/" {
		r.root.entry = e
		return nil
	}
	dir, base := path.Split(e.Name)
	parents, ok := r.resolve(dir)
	if !ok {
		return e.invalid("lies behind a loop of symbolic links")
	}
	if name, ok := e.whiteout(); ok {
		parent := r.root.find(parents)
		if base == opaqueMarker {
			r.clear(parent)
		} else {
			r.remove(parent, name)
		}
		return nil
	}
	parent := r.makeFolders(parents)
	if parent == nil {
		return e.invalid("lies below something that is not a folder")
	}
	n := parent.children[base]
	switch {
	case e.Type == tar.TypeDir && n.isFolder():
		n.entry = e
	case e.Type == tar.TypeDir:
		n = newFolder(e)
	case e.Type == tar.TypeLink:
		delete(parent.children, base)
		target := r.linkTarget(e.Link)
		if target == nil || target.isFolder() {
			return e.invalid(fmt.Sprintf("is a hard link to %q, which is not a file in this layer or a lower one", e.Link))
		}
		n = &node{inode: target.inode}
	default:
		n = &node{inode: &inode{entry: e}}
	}
	n.touched = r.layer
	parent.children[base] = n
	return nil
}

// resolve follows the symbolic links in name as if the tree were the whole file system. Parts may be missing.
func (r *replay) resolve(name string) (resolved []string, ok bool) {
	for todo, links := split(name), 0; len(todo) > 0; {
		part := todo[0]
		todo = todo[1:]
		if part == "." {
			continue
		}
		if part == ".." {
			resolved = resolved[:max(len(resolved)-1, 0)]
			continue
		}
		n := r.root.find(resolved).child(part)
		if n == nil || n.entry.Type != tar.TypeSymlink {
			resolved = append(resolved, part)
			continue
		}
		if links++; links > maxSymlinks {
			return nil, false
		}
		if path.IsAbs(n.entry.Link) {
			resolved = nil
		}
		todo = append(split(n.entry.Link), todo...)
	}
	return resolved, true
}

func (r *replay) linkTarget(name string) *node {
	dir, base := path.Split(name)
	parents, ok := r.resolve(dir)
	if !ok {
		return nil
	}
	return r.root.find(parents).child(base)
}

// makeFolders returns nil if a file is in the way.
func (r *replay) makeFolders(names []string) *node {
	n := r.root
	for _, name := range names {
		if n.children[name] == nil {
			n.children[name] = impliedFolder(n.entry)
		}
		if n = n.children[name]; !n.isFolder() {
			return nil
		}
		n.touched = r.layer
	}
	return n
}

// remove deletes what lower layers put at or below a name. A whiteout never hides an entry of its own layer.
func (r *replay) remove(parent *node, name string) {
	switch n := parent.child(name); {
	case n == nil:
	case n.touched == r.layer:
		r.clear(n)
	default:
		delete(parent.children, name)
	}
}

func (r *replay) clear(n *node) {
	if !n.isFolder() {
		return
	}
	for name := range n.children {
		r.remove(n, name)
	}
}
