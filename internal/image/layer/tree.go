package layer

import (
	"archive/tar"
	"maps"
	"path"
	"slices"
	"strings"
)

// node is one name in a tree that exists only in memory.
type node struct {
	*inode
	children map[string]*node // nil unless it is a folder
	touched  int              // the last layer, counted from 1, that wrote this name or one below it
}

// inode is what the hard links of a file share.
type inode struct {
	entry *entry // nil for a folder of an unpacked layer that has no entry of its own
	links int    // its names in an unpacked layer
}

func newFolder(e *entry) *node {
	return &node{inode: &inode{entry: e}, children: map[string]*node{}}
}

func (n *node) isFolder() bool { return n != nil && n.children != nil }

func (n *node) child(name string) *node {
	if n == nil {
		return nil
	}
	return n.children[name]
}

// find follows no links, and returns nil if there is no such name.
func (n *node) find(names []string) *node {
	for _, name := range names {
		n = n.child(name)
	}
	return n
}

func (n *node) names() []string { return slices.Sorted(maps.Keys(n.children)) }

func (n *node) walk(name string, visit func(string, *node) error) error {
	if err := visit(name, n); err != nil {
		return err
	}
	for base, child := range n.children {
		if err := child.walk(path.Join(name, base), visit); err != nil {
			return err
		}
	}
	return nil
}

func split(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
}

// place adds e to the tree of a single layer. It returns false, and changes nothing, if e would delete or replace
// something, pass through a link, or need a lower layer.
func (n *node) place(e *entry) bool {
	if _, ok := e.whiteout(); ok {
		return false
	}
	file := &inode{entry: e}
	if e.Type == tar.TypeLink {
		target := n.find(split(e.Link))
		if target == nil || target.isFolder() {
			return false
		}
		file = target.inode
	}
	isNew := false
	for _, name := range split(e.Name) {
		if !n.isFolder() {
			return false
		}
		if isNew = n.children[name] == nil; isNew {
			n.children[name] = newFolder(nil)
		}
		n = n.children[name]
	}
	switch {
	case e.Type == tar.TypeDir && n.isFolder():
		n.entry = e
	case isNew:
		*n = node{inode: file}
		file.links++
	default:
		return false
	}
	return true
}

// cover changes the folder n to what overlayfs shows with upper on top of it.
func (n *node) cover(upper *node) {
	n.inode = upper.inode
	for name, child := range upper.children {
		if lower := n.children[name]; lower.isFolder() && child.isFolder() {
			lower.cover(child)
		} else {
			n.children[name] = child
		}
	}
}
