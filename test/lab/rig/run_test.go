package rig

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// TestKilledRunIsSwept runs twice: as the test, and as the run that it kills.
func TestKilledRunIsSwept(t *testing.T) {
	const victim = "LAB_TEST_VICTIM"
	if os.Getenv(victim) != "" {
		c := newCluster(t)
		h, err := c.NewHost(t.Context(), HostOptions{StateDisk: 1 << 20})
		check(t, err)
		group, err := c.run.cgroup()
		check(t, err)
		box := h.hardware.(*container)
		fmt.Println("/proc/"+fmt.Sprint(box.pid1)+"/exe", "/proc/"+fmt.Sprint(box.tpm.PID())+"/exe", "/proc/"+fmt.Sprint(c.apiServer.cmd.Process.Pid)+"/exe")
		fmt.Println(c.run.dir, strings.Join(group, " "))
		_, err = io.ReadAll(os.Stdin)
		check(t, err)
		return
	}

	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(cmd.Environ(), victim+"=1")
	_, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	lines := bufio.NewScanner(out)
	existing := func() []string {
		lines.Scan()
		paths := strings.Fields(lines.Text())
		if len(paths) == 0 {
			t.Fatal("the run did not start")
		}
		check(t, Sweep())
		for _, path := range paths {
			if _, err := os.Stat(path); err != nil {
				t.Fatalf("the living run said %q: %v", lines.Text(), err)
			}
		}
		return paths
	}
	processes, folders := existing(), existing()

	check(t, cmd.Process.Kill())
	_ = cmd.Wait() // It was killed.
	check(t, Poll(time.Minute, func() error { return gone(processes) }))
	// Another package's run may be sweeping at this moment.
	check(t, Poll(time.Minute, func() error { return errors.Join(Sweep(), gone(folders)) }))
}

func gone(paths []string) error {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			return fmt.Errorf("%s outlives the run", path)
		}
	}
	return nil
}
