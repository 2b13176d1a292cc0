package soak

import (
	"strconv"
	"strings"
	"testing"

	"github.com/berth-project/berth/test/lab"
)

// gauges are what must stay flat, with the growth that is taken for noise. $agent is the agent's folder in /proc.
var gauges = []struct {
	name, script string
	slack        int
}{
	{"the agent's memory in KiB", `awk '/RssAnon/ {print $2}' $agent/status`, 4 << 10},
	{"the agent's descriptors", `ls $agent/fd | wc -l`, 3},
	{"the agent's threads", `ls $agent/task | wc -l`, 6},
	{"the host's mounts", `wc -l </proc/1/mountinfo`, 0},
	{"the machine's mounts", lab.BerthPath + ` shell cat /proc/1/mountinfo | wc -l`, 0},
	{"the host's processes", `ps -e --no-headers | wc -l`, 4},
	{"the host's links", `ls /sys/class/net | wc -l`, 0},
	{"Berth's own files in MiB", `du -smx --exclude=data /var/lib/berth | cut -f1`, 8},
	{"the node's files in MiB, without its logs and the records", `du -smx --exclude=journal --exclude=records /var/lib/berth/data | cut -f1`, 16},
}

// usage has a value for each gauge.
type usage []int

func measure(t *testing.T, h *lab.TestHost) (u usage) {
	for _, g := range gauges {
		n, err := strconv.Atoi(strings.TrimSpace(h.MustRun("sh", "-ec", "agent=/proc/$(systemctl show --value --property=MainPID berth-agent); "+g.script)))
		if err != nil {
			t.Fatalf("%s: %v", g.name, err)
		}
		u = append(u, n)
	}
	return u
}

func (u usage) compare(t *testing.T, host string, before usage) {
	for i, g := range gauges {
		if t.Logf("%s: %s: from %d to %d", host, g.name, before[i], u[i]); u[i] > before[i]+g.slack {
			t.Errorf("%s: %s has grown by more than %d", host, g.name, g.slack)
		}
	}
}
