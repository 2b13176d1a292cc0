package inventory

import (
	"io/fs"
	"slices"
	"strings"
	"time"
)

// Kernel is the running one.
func (h Host) Kernel() string { return h.read("proc/sys/kernel/osrelease") }

// Kernels lists those that are installed.
func (h Host) Kernels() []string {
	return slices.DeleteFunc(h.list("lib/modules"), func(kernel string) bool { return h.installed(kernel).IsZero() })
}

// NewKernels lists the kernels that have been installed since the running one was. The next boot may well be of one.
func (h Host) NewKernels() []string {
	running := h.Kernel()
	since := h.installed(running)
	return slices.DeleteFunc(h.list("lib/modules"), func(kernel string) bool { return kernel == running || !h.installed(kernel).After(since) })
}

// installed is zero for what a removed kernel has left. It goes by a folder, since files carry their package's time,
// and by one that depmod does not touch.
func (h Host) installed(kernel string) time.Time {
	info, err := fs.Stat(h.FS, "lib/modules/"+kernel+"/kernel")
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// rebootMarks are the files by which Debian, Ubuntu and Flatcar, SUSE, and OSTree systems ask for a reboot.
var rebootMarks = []string{"run/reboot-required", "run/reboot-needed", "run/ostree/staged-deployment"}

func (h Host) rebootReason() string {
	for _, mark := range rebootMarks {
		if h.exists(mark) {
			return "/" + mark + " exists"
		}
	}
	// A host that has been booted into an older kernel since then wants that one.
	seconds, _, _ := strings.Cut(h.read("proc/uptime"), ".")
	booted := time.Now().Add(-time.Duration(whole(seconds)) * time.Second)
	for _, kernel := range h.NewKernels() {
		if h.installed(kernel).After(booted) {
			return "the kernel " + kernel + " has been installed since the boot"
		}
	}
	return ""
}
