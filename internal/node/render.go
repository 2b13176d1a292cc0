package node

import (
	"bytes"
	"embed"
	"encoding/base64"
	"encoding/json"
	"io/fs"
	"maps"
	"slices"
	"sync"

	// This is text/template without method calls, which would keep the linker from dropping 4 MB of unused code.
	template "github.com/DataDog/datadog-agent/pkg/template/text"
)

// Paths inside the machine. Frozen slots refer to them, so they never change.
const (
	// RuntimeDir holds RuntimeFiles.
	RuntimeDir = "/run/berth"
	// Helper is the berth binary, which the machine runs once at boot.
	Helper = "/run/berth-helper"
	// Kubelets holds a folder for each kubelet that has replaced a slot's own.
	Kubelets = "/run/berth-kubelets"
	// HostISCSI holds the host's iscsiadm, with its loader and its libraries, if iscsid is the host's.
	HostISCSI = "/run/berth-iscsi"
	// NVIDIARoot shows the host's GPU driver, where NVIDIA's own components look for one that is not the system's.
	NVIDIARoot       = "/run/nvidia/driver"
	KubeletPKI       = "/var/lib/kubelet/pki"
	ContainerdSocket = "/run/containerd/containerd.sock"
	Journal          = "/var/log/journal"
	CNIConfigDir     = "/etc/cni/net.d"
)

const (
	unitDir      = "/etc/systemd/system/"
	staticPodDir = "/etc/kubernetes/manifests"
)

// The machine's units, in the order in which they start.
const (
	SetupUnit      = "berth-setup.service"
	CoreDNSUnit    = "coredns.service"
	ContainerdUnit = "containerd.service"
	KubeletUnit    = "kubelet.service"
)

// The kubelet's ports, in the host's network.
const (
	KubeletPort       = 10250
	KubeletHealthPort = 10248
)

// File is a rendered file, or a symbolic link if Link is set.
type File struct {
	Path string
	Data []byte
	Link string
	// From names a file on the host whose content stands for Data.
	From string
	// Mode is 0644 unless it is set.
	Mode fs.FileMode
	// Extra marks a user's file, which must fit in with the image's folders and links.
	Extra bool
}

// Host is what a slot's files must know of the host.
type Host struct {
	// CannotLowerOOMScore is true of hosts that are themselves containers without CAP_SYS_RESOURCE.
	CannotLowerOOMScore bool
}

// hostOwned lists the units that would change the host's sysctls, devices, disks, console, clock or network.
var hostOwned = []string{
	"NetworkManager.service", "console-getty.service", "getty.target", "kmod-static-nodes.service",
	"nftables.service", "proc-sys-fs-binfmt_misc.automount", "systemd-binfmt.service", "systemd-logind.service",
	"systemd-modules-load.service", "systemd-networkd-wait-online.service", "systemd-networkd.service",
	"systemd-networkd.socket", "systemd-pstore.service", "systemd-resolved.service", "systemd-sysctl.service",
	"systemd-timesyncd.service", "systemd-tmpfiles-setup-dev-early.service", "systemd-tmpfiles-setup-dev.service",
	"systemd-udev-trigger.service", "systemd-udevd-control.socket", "systemd-udevd-kernel.socket",
	"systemd-udevd.service",
	// When they stop, these log out of every iSCSI session, the host's too.
	"iscsi.service", "iscsi-shutdown.service", "open-iscsi.service",
}

// keptOnDisk lists the units that would take /tmp and the machine ID for something that lives in memory.
var keptOnDisk = []string{"tmp.mount", "systemd-machine-id-commit.service"}

// Units lists the machine's own units that this spec runs.
func (s Spec) Units() []string {
	if s.LocalDNS != nil {
		return []string{SetupUnit, CoreDNSUnit, ContainerdUnit, KubeletUnit}
	}
	return []string{SetupUnit, ContainerdUnit, KubeletUnit}
}

// SlotFiles renders the files that are frozen into a slot, above the image's layers.
func SlotFiles(s Spec, h Host) []File {
	v := slotValues{Spec: s, Host: h, Sandbox: s.Sandbox(), Providers: s.providers()}
	files := []File{
		{Path: "/etc/hostname", Data: []byte(s.Name + "\n")},
		{Path: "/etc/hosts", Link: RuntimeDir + "/hosts"},
		{Path: "/etc/resolv.conf", Link: RuntimeDir + "/resolv.conf"},
		{Path: "/etc/crictl.yaml", Data: []byte("runtime-endpoint: unix://" + ContainerdSocket + "\n")},
		{Path: "/etc/containerd/config.toml", Data: s.Containerd.over(render("containerd.toml", v))},
		{Path: "/etc/kubernetes/kubelet.yaml", Data: render("kubelet.yaml", v)},
		// The kubelet complains every second of a static pod folder that is missing, and skips hidden files.
		{Path: staticPodDir + "/.keep"},
		{Path: "/etc/systemd/journald.conf.d/berth.conf", Data: render("journald.conf", v)},
		{Path: unitDir + "systemd-journald.service.d/berth.conf", Data: render("journald-unit.conf", v)},
	}
	files = append(files, iscsiFiles()...)
	for _, unit := range s.Units() {
		files = append(files,
			File{Path: unitDir + unit, Data: render(unit, v)},
			File{Path: unitDir + "multi-user.target.wants/" + unit, Link: unitDir + unit})
	}
	for _, unit := range slices.Concat(hostOwned, keptOnDisk) {
		files = append(files, File{Path: unitDir + unit, Link: "/dev/null"})
	}
	if len(s.CredentialProviders) > 0 {
		files = append(files, File{Path: "/etc/kubernetes/credential-providers.yaml", Data: render("credential-providers.yaml", v), Mode: 0o600})
	}
	for _, p := range s.CredentialProviders {
		if p.Program != "" {
			files = append(files, File{Path: p.Path(), From: p.Program, Mode: 0o755})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.StaticPods)) {
		files = append(files, File{Path: staticPodDir + "/" + name + ".json", Data: []byte(s.StaticPods[name] + "\n")})
	}
	for _, f := range s.Files {
		files = append(files, File{Path: f.Path, Data: []byte(f.Content), Mode: f.Mode, Extra: true})
	}
	return files
}

// iscsiFiles start an image's iscsid at its first use, unless the host has one.
func iscsiFiles() []File {
	const resume = "berth-iscsi.service"
	unlessHosts := render("host-iscsid.conf", "")
	return []File{
		{Path: unitDir + "iscsid.socket.d/berth.conf", Data: unlessHosts},
		{Path: unitDir + "iscsid.service.d/berth.conf", Data: unlessHosts},
		{Path: unitDir + "sockets.target.wants/iscsid.socket", Link: "/usr/lib/systemd/system/iscsid.socket"},
		// It would hide the lock that is shared with the host's iscsid.
		{Path: unitDir + "run-lock.mount", Link: "/dev/null"},
		{Path: unitDir + resume, Data: render(resume, "")},
		{Path: unitDir + "multi-user.target.wants/" + resume, Link: unitDir + resume},
	}
}

type slotValues struct {
	Spec
	Host      Host
	Sandbox   string
	Providers []CredentialProvider
}

//go:embed templates
var templateFS embed.FS

var templates = sync.OnceValue(func() *template.Template {
	// JSON is also valid YAML, and its strings are valid TOML.
	funcs := template.FuncMap{"quote": func(v any) (string, error) {
		raw, err := json.Marshal(v)
		return string(raw), err
	}, "base64": func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }}
	return template.Must(template.New("").Funcs(funcs).ParseFS(templateFS, "templates/*"))
})

func render[T any](name string, values T) []byte {
	var out bytes.Buffer
	if err := templates().ExecuteTemplate(&out, name, values); err != nil {
		panic(err) // The templates are part of the program, and no value can make them fail.
	}
	return out.Bytes()
}
