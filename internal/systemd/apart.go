package systemd

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// RunApart runs a program that may get stuck in a driver, where it outlives SIGKILL, and returns its output. Such a
// process is left behind after the limit. It has a scope of its own, since it would keep systemd-nspawn from enabling
// any controller in the caller's cgroup. An error has the last line that the program logged.
func RunApart(ctx context.Context, limit time.Duration, program string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%s did not end within %s", program, limit))
	defer cancel()
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "systemd-run", append([]string{"--scope", "--quiet", "--collect", "--", path}, args...)...)
	cmd.Stdout, cmd.Stderr, cmd.Env = &stdout, &stderr, append(cmd.Environ(), "LC_ALL=C")
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case err := <-ended:
		if err != nil {
			log := strings.TrimSpace(stderr.String())
			return nil, fmt.Errorf("%s failed (%w): %s", program, err, log[strings.LastIndex(log, "\n")+1:])
		}
		return stdout.Bytes(), nil
	}
}
