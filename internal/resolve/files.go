package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
)

func extraFiles(given []v1alpha3.File, mounts []node.HostMount, faults *Faults) []node.ExtraFile {
	var files []node.ExtraFile
	for i, f := range given {
		field := fmt.Sprintf("%sfiles[%d].", inAgent, i)
		mode, err := strconv.ParseUint(cmp.Or(f.Mode, "0644"), 8, 9)
		if err != nil || mode&0o400 == 0 {
			faults.check(field+"mode", fmt.Errorf("%q is not a mode in octal that lets the owner read, such as 0644 or 0755", f.Mode))
		}
		name, err := filePath(f.Path, files, mounts)
		if faults.check(field+"path", err); err == nil {
			files = append(files, node.ExtraFile{Path: name, Content: f.Content, Mode: fs.FileMode(mode)})
		}
	}
	slices.SortFunc(files, func(a, b node.ExtraFile) int { return cmp.Compare(a.Path, b.Path) })
	return files
}

func filePath(text string, earlier []node.ExtraFile, mounts []node.HostMount) (string, error) {
	name, err := node.CleanPath(text)
	if err != nil {
		return "", err
	}
	if strings.HasSuffix(text, "/") {
		return "", errors.New("must name a file, not a folder")
	}
	for _, other := range earlier {
		if node.Overlap(name, other.Path) {
			return "", fmt.Errorf("cannot be there together with the file %s", other.Path)
		}
	}
	for _, m := range mounts {
		if node.Overlap(name, node.FollowUsualLinks(m.Machine)) {
			return "", fmt.Errorf("cannot be there together with the host mount at %s", m.Machine)
		}
	}
	return name, node.CheckFilePath(name)
}

func hostMounts(given []v1alpha3.HostMount, faults *Faults) []node.HostMount {
	var mounts []node.HostMount
	for i, g := range given {
		field := fmt.Sprintf("%shostMounts[%d].", inAgent, i)
		host, err := node.CleanPath(g.HostPath)
		if err == nil {
			err = CheckHostPath(node.FollowUsualLinks(host), string(hostpath.DefaultState))
		}
		if faults.check(field+"hostPath", err); err != nil {
			continue
		}
		at, err := mountPoint(cmp.Or(g.Path, host), mounts)
		if faults.check(field+"path", err); err == nil {
			mounts = append(mounts, node.HostMount{Host: host, Machine: at, ReadOnly: g.ReadOnly, RequireMount: g.RequireMount})
		}
	}
	slices.SortFunc(mounts, func(a, b node.HostMount) int { return cmp.Compare(a.Machine, b.Machine) })
	return mounts
}

// CheckHostPath keeps Berth's own folders out of the machine. They hold the host's key, and a reset deletes them.
func CheckHostPath(name, stateDir string) error {
	for _, own := range []string{stateDir, hostpath.ConfigDir, hostpath.RunDir} {
		if node.Overlap(name, own) {
			return fmt.Errorf("%s would show Berth's own %s, or a part of it; name a folder beside that one", name, own)
		}
	}
	return nil
}

func mountPoint(text string, earlier []node.HostMount) (string, error) {
	name, err := node.CleanPath(text)
	if err != nil {
		return "", err
	}
	for _, other := range earlier {
		if node.FollowUsualLinks(other.Machine) == node.FollowUsualLinks(name) {
			return "", fmt.Errorf("%s is already mounted there", other.Host)
		}
	}
	return name, node.CheckMountPoint(name)
}
