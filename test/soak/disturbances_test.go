package soak

import (
	"time"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
)

const (
	crashingKubelet = "#!/bin/sh\n[ \"$1\" = --version ] && exec echo Kubernetes v" + lab.Kubernetes + "\nexit 1\n"
	filler          = string(hostpath.DefaultState) + "/filler"
)

// order leaves an operation running, for the next disturbances to fall on.
func order(command ...string) func(*soak, *lab.TestHost, time.Duration) {
	return func(s *soak, h *lab.TestHost, _ time.Duration) {
		if err := s.Plugin(s.t, append(command, h.Name(), "--no-wait")...).Err(); err != nil {
			s.t.Fatal(err)
		}
	}
}

// A command on a host may fail, since the host may be rebooting. What undoes a fault is repeated until it works.
func (s *soak) undo(h *lab.TestHost, script string) {
	lab.Await(s.t, "the fault to be undone", func() error { return h.Run("sh", "-ec", script).Err() })
}

var disturbances = []struct {
	name string
	run  func(s *soak, h *lab.TestHost, lasts time.Duration)
}{
	{"a node reboot", order("node-reboot")},
	{"a host reboot", order("host-reboot")},
	{"a repave", order("node-repave", "--settle=3s")},
	{"a new image", func(s *soak, _ *lab.TestHost, _ time.Duration) { s.newImage() }},
	{"a new kubelet setting", func(s *soak, _ *lab.TestHost, _ time.Duration) {
		s.maxPods++
		s.apply()
	}},
	{"a bad image, and then a good one", func(s *soak, _ *lab.TestHost, lasts time.Duration) {
		s.newImage(lab.File{Path: "/usr/local/bin/kubelet", Content: crashingKubelet, Mode: 0o755})
		time.Sleep(lasts)
		s.newImage()
	}},
	{"a killed agent", func(_ *soak, h *lab.TestHost, _ time.Duration) {
		h.Run("systemctl", "kill", "--signal=KILL", hostpath.AgentUnit)
	}},
	{"a killed machine", func(_ *soak, h *lab.TestHost, _ time.Duration) {
		h.Run("systemctl", "kill", "--signal=KILL", hostpath.MachineUnit)
	}},
	{"a power cut", func(_ *soak, h *lab.TestHost, _ time.Duration) { h.PowerCycle() }},
	{"a partition", func(s *soak, h *lab.TestHost, lasts time.Duration) {
		h.Run("ip", "route", "add", "blackhole", lab.Gateway+"/32")
		time.Sleep(2 * lasts)
		s.undo(h, "ip route flush type blackhole")
	}},
	{"a full disk", func(s *soak, h *lab.TestHost, lasts time.Duration) {
		h.Run("sh", "-c", `fallocate -l $(( $(df -B1 --output=avail "$(dirname $0)" | tail -1) - 1000000 )) $0; cat /dev/zero >>$0`, filler)
		time.Sleep(lasts)
		s.undo(h, "rm -f "+filler)
	}},
	{"no controller", func(s *soak, _ *lab.TestHost, lasts time.Duration) {
		s.StopController(s.t)
		time.Sleep(lasts)
		s.StartController(s.t)
	}},
	{"no API server", func(s *soak, _ *lab.TestHost, lasts time.Duration) {
		s.StopAPIServer(s.t)
		time.Sleep(lasts / 2)
		s.StartAPIServer(s.t)
	}},
}
