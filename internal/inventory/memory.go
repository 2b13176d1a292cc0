package inventory

import (
	"strings"

	"github.com/berth-project/berth/internal/node"
)

func (h Host) meminfo(key string) int64 {
	return whole(strings.TrimSuffix(field(h.read("proc/meminfo"), key, ":"), " kB")) << 10
}

// Memory measures the host's memory. cgroups is the machine's /sys/fs/cgroup, or empty if no machine runs.
func (h Host) Memory(cgroups string) node.Memory {
	m := node.Memory{Total: h.meminfo("MemTotal"), Available: h.meminfo("MemAvailable"), HugePages: h.meminfo("Hugetlb")}
	// ZFS gives its cache back under pressure, but the kernel does not count it as available.
	arc := strings.ReplaceAll(h.read("proc/spl/kstat/zfs/arcstats"), " 4 ", ":")
	m.Available += max(whole(field(arc, "size", ":"))-whole(field(arc, "c_min", ":")), 0)
	if cgroups == "" {
		return m
	}
	// This is the working set, as the kubelet works it out on cgroup v2 and v1.
	used, idle := h.read(cgroups, "memory.current"), field(h.read(cgroups, "memory.stat"), "inactive_file", " ")
	if used == "" {
		used, idle = h.read(cgroups, "memory/memory.usage_in_bytes"), field(h.read(cgroups, "memory/memory.stat"), "total_inactive_file", " ")
	}
	m.Machine = max(whole(used)-whole(idle), 0)
	return m
}
