package node

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode"
)

// ExtraFile is a user's file in the slot.
type ExtraFile struct {
	Path    string      `json:"path"`
	Content string      `json:"content,omitempty"`
	Mode    fs.FileMode `json:"mode"`
}

// HostMount shows a file or folder of the host in the machine.
type HostMount struct {
	Host     string `json:"host"`
	Machine  string `json:"machine"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	// RequireMount says that Host must be a mount point.
	RequireMount bool `json:"requireMount,omitempty"`
}

func (m HostMount) String() string {
	return m.Host + when(m.Machine == m.Host, "", " at "+m.Machine) + when(m.ReadOnly, " (read-only)", "") + when(m.RequireMount, " (a mount point)", "")
}

// Within reports whether name is dir or lies below it. Both are clean and absolute.
func Within(name, dir string) bool {
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// Overlap reports whether one of two paths is within the other.
func Overlap(a, b string) bool { return Within(a, b) || Within(b, a) }

// CleanPath gives an absolute path its one spelling.
func CleanPath(text string) (string, error) {
	const maxName, maxPath = 255, 1024
	names := strings.Split(text, "/")
	switch {
	case !path.IsAbs(text) || slices.Contains(names, ".."):
		return "", fmt.Errorf("%.80q is not an absolute path without \"..\"", text)
	case strings.ContainsFunc(text, unicode.IsControl) || strings.TrimSpace(text) != text:
		return "", fmt.Errorf("%.80q holds a control character, or ends in a space", text)
	case len(text) > maxPath || slices.ContainsFunc(names, func(name string) bool { return len(name) > maxName }):
		return "", fmt.Errorf("is longer than %d bytes, or has a part that is longer than %d", maxPath, maxName)
	}
	return path.Clean(text), nil
}

// lasting are the parts of /etc that belong to the node and hide a slot's.
var lasting = []string{"/etc/cni", "/etc/iscsi", "/etc/nvme", "/etc/machine-id"}

// ownPaths lists what Berth writes into a slot under any spec, and the other places from which that could be overridden.
func ownPaths() []string {
	all := Spec{LocalDNS: &LocalDNS{}, CredentialProviders: []CredentialProvider{{}}}
	paths := []string{staticPodDir, "/etc/containerd/conf.d", "/etc/systemd/system.control", "/usr/lib/modules"}
	for _, f := range SlotFiles(all, Host{}) {
		paths = append(paths, f.Path)
	}
	for _, unit := range all.Units() {
		for _, dir := range []string{unitDir, "/usr/lib/systemd/system/", "/usr/local/lib/systemd/system/"} {
			paths = append(paths, dir+unit, dir+unit+".d")
		}
	}
	return paths
}

// CheckFilePath says why a user's file cannot be at this clean path.
func CheckFilePath(name string) error {
	if dir := path.Dir(name); !Within(dir, "/etc") && !Within(dir, "/usr") {
		return errors.New("must lie below /etc or /usr, which are all that a version replaces; /bin, /sbin and /lib are in /usr")
	}
	for _, dir := range lasting {
		if Within(name, dir) {
			return fmt.Errorf("%s outlives versions, so none can hold files there; write them from a DaemonSet", dir)
		}
	}
	for _, own := range ownPaths() {
		if Overlap(name, own) {
			return fmt.Errorf("%s is Berth's own; the template has fields for the kubelet, containerd and static pods", own)
		}
	}
	return nil
}

// usualLinks are links in nearly every image.
var usualLinks = map[string]string{
	"/bin": "/usr/bin", "/sbin": "/usr/sbin", "/lib": "/usr/lib", "/lib64": "/usr/lib64", "/var/run": "/run", "/var/lock": "/run/lock",
}

// FollowUsualLinks returns where a clean path leads in a usual image.
func FollowUsualLinks(name string) string {
	for link, target := range usualLinks {
		if Within(name, link) {
			return target + name[len(link):]
		}
	}
	return name
}

var (
	// neededWhole take no mount on, above or below them. The kubelet and containerd delete what they find in theirs.
	neededWhole = []string{
		"/dev", "/proc", "/sys", RuntimeDir, Helper, Kubelets, HostISCSI, NVIDIARoot,
		"/run/containerd", "/run/host", "/run/systemd", "/run/udev",
		"/var/lib/kubelet", "/var/lib/containerd", Journal, "/var/log/pods", "/var/log/containers",
		"/etc/cni", "/etc/machine-id", "/opt/cni", "/usr/lib/systemd",
	}
	// neededFolders take mounts below them.
	neededFolders = []string{"/tmp", "/var/tmp", "/usr/bin", "/usr/sbin", "/usr/lib64", "/usr/local/bin", "/usr/local/sbin", ProviderDir}
)

// CheckMountPoint says why a host mount cannot be at this clean path of the machine.
func CheckMountPoint(name string) error {
	name = FollowUsualLinks(name)
	for _, needed := range slices.Concat(neededWhole, neededFolders, ownPaths()) {
		if Within(needed, name) || (Within(name, needed) && !slices.Contains(neededFolders, needed)) {
			return fmt.Errorf("the machine needs its own %s; give the mount another path, such as one below /mnt", needed)
		}
	}
	return nil
}
