package rig

import (
	"fmt"
	"os"
	"strings"
)

// Memory is what a process has resident, in bytes.
type Memory struct {
	// Now includes the pages of the program itself. Peak is the most that it has ever been.
	Now, Peak int64
}

// Memory asks the kernel about the running process.
func (p *Process) Memory() (m Memory, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if err != nil {
		return m, err
	}
	for name, field := range map[string]*int64{"VmRSS:": &m.Now, "VmHWM:": &m.Peak} {
		_, rest, _ := strings.Cut(string(status), name)
		if _, err := fmt.Sscan(rest, field); err != nil {
			return m, fmt.Errorf("%s has no %s %w", p.name, name, err)
		}
		*field <<= 10
	}
	return m, nil
}
