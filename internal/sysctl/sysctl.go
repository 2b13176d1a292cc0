// Package sysctl reads and writes kernel settings, named by their path below /proc/sys.
package sysctl

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Kubelet holds the settings that a kubelet makes when it starts, and without which it exits.
var Kubelet = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

// Path is the file behind a setting.
func Path(key string) string { return filepath.Join("/proc/sys", key) }

// Get returns a setting's value.
func Get(key string) (string, error) {
	raw, err := os.ReadFile(Path(key))
	return strings.TrimSpace(string(raw)), err
}

// Set changes a setting.
func Set(key, value string) error { return os.WriteFile(Path(key), []byte(value+"\n"), 0) }

// Writable reports whether a setting exists and can be changed from here.
func Writable(key string) bool { return unix.Access(Path(key), unix.W_OK) == nil }

// OwnsKernel is false in a container, whose kernel settings belong to someone else.
func OwnsKernel() bool { return Writable("kernel/panic") }
