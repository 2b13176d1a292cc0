package plugin

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/image/oci"
	"github.com/berth-project/berth/internal/textfile"
)

// imageChoice holds the flags by which each images command learns which images are meant.
type imageChoice struct {
	kube    *genericclioptions.ConfigFlags
	files   []string
	from    string
	offline bool
	// noMetal leaves out the cluster's netboot and OS images.
	noMetal bool
}

func addImageChoice(cmd *cobra.Command, kube *genericclioptions.ConfigFlags) *imageChoice {
	c, f := &imageChoice{kube: kube}, cmd.Flags()
	f.StringArrayVarP(&c.files, "file", "f", nil, "a `file` of more images, one a line, or - for standard input (repeatable)")
	f.BoolVar(&c.offline, "offline", false, "do not ask the cluster; take only the images that are given")
	f.StringVar(&c.from, "from", "", "the `path` of a bundle or OCI layout to take the images from: all of them, or those that are given")
	return c
}

// imageSet is a list of images, in the order in which they were first named.
type imageSet struct {
	images []*neededImage
	// bundle, if set, holds them all.
	bundle *oci.Bundle
	// cluster is zero if none was asked.
	cluster clusterconfig.Config
}

type neededImage struct {
	ref  oci.Reference
	uses []string
	// node says that it only boots machines, and runs in no pod.
	node bool
}

const (
	forNodes = true
	forPods  = false
)

func (s *imageSet) add(text, use string, node bool) error {
	ref, err := oci.ParseReference(text)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(s.images, func(image *neededImage) bool { return image.ref.Canonical() == ref.Canonical() })
	if i < 0 {
		i, s.images = len(s.images), append(s.images, &neededImage{ref: ref, node: node})
	}
	image := s.images[i]
	if image.node = image.node || node; !slices.Contains(image.uses, use) {
		image.uses = append(image.uses, use)
	}
	return nil
}

func (s *imageSet) close() {
	if s.bundle != nil {
		s.bundle.Close()
	}
}

// collect returns at least one image.
func (c *imageChoice) collect(cmd *cobra.Command, args []string) (*imageSet, error) {
	set := &imageSet{}
	if err := c.addGiven(cmd, set, args); err != nil {
		return nil, err
	}
	var err error
	switch given := len(set.images) > 0; {
	case c.from != "":
		err = set.takeFrom(cmd, c.from)
	case c.offline && !given:
		err = errors.New("--offline: name some images, as arguments or with --file")
	case c.offline:
	case given && !c.hasCluster():
		say(cmd, "No cluster is configured, so only the given images are taken.")
	default:
		err = set.addClusters(cmd, c.kube, c.noMetal)
	}
	if err != nil {
		set.close()
		return nil, err
	}
	return set, nil
}

func (c *imageChoice) hasCluster() bool {
	config, err := c.kube.ToRawKubeConfigLoader().RawConfig()
	return err != nil || len(config.Clusters) > 0 || *c.kube.APIServer != ""
}

func (c *imageChoice) addGiven(cmd *cobra.Command, set *imageSet, args []string) error {
	var faults []error
	for _, arg := range args {
		faults = append(faults, set.add(arg, "given", forPods))
	}
	for _, path := range c.files {
		text, err := readText(cmd, path)
		if err != nil {
			faults = append(faults, fmt.Errorf("--file: %w", err))
		}
		for i, line := range strings.Split(string(text), "\n") {
			if line, _, _ = strings.Cut(line, "#"); strings.TrimSpace(line) == "" {
				continue
			}
			if err := set.add(line, "given", forPods); err != nil {
				faults = append(faults, fmt.Errorf("%s, line %d: %w", path, i+1, err))
			}
		}
	}
	faults = slices.DeleteFunc(faults, func(err error) bool { return err == nil })
	const shown = 20 // The wrong file has a mistake on each line.
	return errors.Join(faults[:min(len(faults), shown)]...)
}

// readText reads a file that a person wrote, or standard input for "-".
func readText(cmd *cobra.Command, path string) ([]byte, error) {
	if path != "-" {
		return textfile.Read(path)
	}
	raw, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), textfile.MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > textfile.MaxSize {
		return nil, errors.New("standard input is larger than the limit of 1 MiB")
	}
	return textfile.Clean(raw)
}

// takeFrom makes a bundle the source of the images, and takes all of its own if there are none yet.
func (s *imageSet) takeFrom(cmd *cobra.Command, path string) (err error) {
	if s.bundle, err = oci.OpenBundle(path); err != nil {
		return fmt.Errorf("--from: %w", err)
	}
	for _, image := range s.images {
		if _, err := s.bundle.Find(image.ref); err != nil {
			return fmt.Errorf("%s: %w", image.ref, err)
		}
	}
	if len(s.images) > 0 {
		return nil
	}
	for _, entry := range s.bundle.Images {
		use := "pod image in the bundle"
		if entry.Node {
			use = "node image in the bundle"
		}
		if _, whole := entry.Reference(); !whole || s.add(entry.Name, use, entry.Node) != nil {
			say(cmd, "The bundle's image %.19s has no whole name (%.100q), and is left out.", entry.Manifest.Digest, entry.Name)
		}
	}
	if len(s.images) == 0 {
		return fmt.Errorf("the %s names no image in full; give the name that hosts know it by as an argument", s.bundle)
	}
	return nil
}
