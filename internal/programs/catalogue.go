// Package programs knows the third-party programs of a node: where their makers publish them, how each tells its
// version, and which of them an image needs. It touches neither disk nor network.
package programs

import (
	"path"
	"regexp"
	"slices"
)

// Name is a program's key under spec.agent.downloads.
type Name string

// The programs.
const (
	Kubernetes Name = "kubernetes"
	Containerd Name = "containerd"
	Runc       Name = "runc"
	CNI        Name = "cni"
	Crictl     Name = "crictl"
	CoreDNS    Name = "coreDNS"
)

// Names lists the programs in the order in which they are reported and laid over an image.
var Names = []Name{Kubernetes, Containerd, Runc, CNI, Crictl, CoreDNS}

// release is how one project publishes.
type release struct {
	base string
	// path is below base, and takes the same arguments as a user's url.
	path string
	args []argument
	// The checksum is in the file's name with sumSuffix, or else in sumList, which is in the same folder.
	sumSuffix, sumList string
	// archive is set for a gzipped tar file. Otherwise the download is the one program.
	archive bool
	// required and optional are all that is taken from it. The first is asked for its version.
	required, optional []string
	// dir is where they go, if not on the search path.
	dir         string
	versionFlag string
	versionLine *regexp.Regexp
}

// argument fills a mark, and names it in messages.
type argument string

const (
	argVersion argument = "version"
	argArch    argument = "architecture"
	argOS      argument = "OS"
	argProgram argument = "program"
)

func github(repository string) string {
	return "https://github.com/" + repository + "/releases/download"
}

// after finds a version that follows prefix at the start of a line.
func after(prefix string) *regexp.Regexp {
	return regexp.MustCompile(`(?m)^` + prefix + `v?(\d+\.\d+\.\d+\S*)`)
}

var releases = map[Name]release{
	Kubernetes: {
		base: "https://dl.k8s.io", path: "v%s/bin/linux/%s/%s", args: []argument{argVersion, argArch, argProgram},
		sumSuffix: ".sha256", required: []string{"kubelet"},
		versionFlag: "--version", versionLine: after(`Kubernetes `),
	},
	Containerd: {
		base: github("containerd/containerd"), path: "v%s/containerd-%s-linux-%s.tar.gz", args: []argument{argVersion, argVersion, argArch},
		sumSuffix: ".sha256sum", archive: true,
		required: []string{"bin/containerd", "bin/containerd-shim-runc-v2"}, optional: []string{"bin/ctr"},
		versionFlag: "--version", versionLine: after(`containerd \S+ `),
	},
	Runc: {
		base: github("opencontainers/runc"), path: "v%s/runc.%s", args: []argument{argVersion, argArch},
		sumList: "runc.sha256sum", required: []string{"runc"},
		versionFlag: "--version", versionLine: after(`runc version `),
	},
	CNI: {
		base: github("containernetworking/plugins"), path: "v%s/cni-plugins-linux-%s-v%s.tgz", args: []argument{argVersion, argArch, argVersion},
		sumSuffix: ".sha256", archive: true, dir: "/opt/cni/bin",
		required: []string{"loopback"},
		optional: []string{
			"bandwidth", "bridge", "dhcp", "dummy", "firewall", "host-device", "host-local", "ipvlan", "macvlan",
			"portmap", "ptp", "sbr", "static", "tap", "tuning", "vlan", "vrf",
		},
		versionFlag: "--version", versionLine: after(`CNI loopback plugin (?:version )?`),
	},
	Crictl: {
		base: github("kubernetes-sigs/cri-tools"), path: "v%s/crictl-v%s-%s-%s.tar.gz", args: []argument{argVersion, argVersion, argOS, argArch},
		sumSuffix: ".sha256", archive: true, required: []string{"crictl"},
		versionFlag: "--version", versionLine: after(`crictl version `),
	},
	CoreDNS: {
		base: github("coredns/coredns"), path: "v%[1]s/coredns_%[1]s_linux_%[2]s.tgz", args: []argument{argVersion, argArch},
		sumSuffix: ".sha256", archive: true, required: []string{"coredns"},
		versionFlag: "-version", versionLine: after(`CoreDNS-`),
	},
}

// defaultVersion is for a program that the image lacks and nobody has chosen a version of.
func defaultVersion(name Name, kubernetes version) string {
	switch name {
	case Containerd:
		// Both are long-term lines, each where containerd's own table of Kubernetes versions lists it.
		if kubernetes.minor < 36 {
			return "1.7.33"
		}
		return "2.3.7"
	case Runc:
		return "1.4.4"
	case CNI:
		return "1.9.1"
	case CoreDNS:
		return "1.12.1"
	default:
		// Each minor version of Kubernetes has a crictl, but few have a patch release of it.
		return kubernetes.series() + ".0"
	}
}

// File is a program to take from a download.
type File struct {
	// Member is its name in the archive, and Path its place in the machine.
	Member, Path string
	Optional     bool
}

// The first two folders of systemd's search path. Some distributions have only the second.
const (
	localSbin = "/usr/local/sbin"
	localBin  = "/usr/local/bin"
)

// files places each program where it is found before any that the image has.
func (r release) files(image Image) []File {
	var files []File
	for i, member := range slices.Concat(r.required, r.optional) {
		program, dir := path.Base(member), r.dir
		if dir == "" {
			dir = localBin
			if path.Dir(image.Paths[program]) == localSbin {
				dir = localSbin
			}
		}
		files = append(files, File{Member: member, Path: path.Join(dir, program), Optional: i >= len(r.required)})
	}
	return files
}
