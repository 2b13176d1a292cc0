package programs

import (
	"context"
	"fmt"
	"path"
	"slices"
)

// Tree is a root file system whose programs can be run.
type Tree interface {
	// Find takes a name on the search path, or an absolute path.
	Find(program string) (path string, found bool)
	Output(ctx context.Context, program string, args ...string) (string, error)
}

// Image is what an image holds of the programs.
type Image struct {
	// Versions has a key for each program that is all there. Its value is empty if the program was not asked, or tells none.
	Versions map[Name]string
	// Paths says where each of their files is found.
	Paths map[string]string
}

// Survey looks at an image. Running a program is slow, so only the kubelet is asked for its version, and those of which
// the wish names one.
func Survey(ctx context.Context, tree Tree, w Wish) Image {
	image := Image{Versions: map[Name]string{}, Paths: map[string]string{}}
	for name, r := range releases {
		whole := true
		for _, member := range slices.Concat(r.required, r.optional) {
			if at, found := tree.Find(r.command(member)); found {
				image.Paths[path.Base(member)] = at
			} else if slices.Contains(r.required, member) {
				whole = false
			}
		}
		switch {
		case !whole:
		case name == Kubernetes || w.Asked(name) != "":
			image.Versions[name], _ = name.Version(ctx, tree) // One that does not run is replaced.
		default:
			image.Versions[name] = ""
		}
	}
	return image
}

func (r release) command(member string) string { return path.Join(r.dir, path.Base(member)) }

// Version runs the program that the machine would, and returns its version without a "v". That is empty for a build
// that was given none, as are Debian's CNI plugins.
func (n Name) Version(ctx context.Context, tree Tree) (string, error) {
	r := releases[n]
	out, err := tree.Output(ctx, r.command(r.required[0]), r.versionFlag)
	if m := r.versionLine.FindStringSubmatch(out); m != nil {
		return m[1], err
	}
	return "", err
}

// Verify checks that the machine would run the download, at the version that was asked for.
func (d Download) Verify(ctx context.Context, tree Tree) error {
	switch have, err := d.Name.Version(ctx, tree); {
	case err != nil:
		return fmt.Errorf("%s: %s does not run in this image: %w; it must be built for %s and for the image's C library",
			d.Fields().Address, d, err, d.Arch)
	case have != "" && !Satisfies(have, d.Version):
		return fmt.Errorf("%s: the file for %s holds version %.80s; correct the address or %s", d.Fields().Address, d, have, d.Fields().Version)
	}
	return nil
}
