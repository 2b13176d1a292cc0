// Package firewall reads firewalld's and ufw's rules, and works out the commands that would let a node's traffic
// through. It never runs those commands.
package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// Needs is what a node wants let through.
type Needs struct {
	// Link and Address are where the rest of the cluster reaches the host. They may be unknown.
	Link    string
	Address netip.Addr
	Ports   []Port
	// Ranges hold the addresses of pods and Services.
	Ranges []netip.Prefix
}

// Advice is what the host's owner has yet to do.
type Advice struct {
	Commands []string
	// Reboot says that the rules must take effect by a reboot, because a reload would crash the firewall.
	Reboot bool
}

// Port is one that the host listens on.
type Port struct {
	Number   int
	Protocol string
}

func (p Port) String() string { return fmt.Sprint(p.Number, "/", p.Protocol) }

// in reports whether the port's number is in a list such as "80,8000-9000". ufw writes the dash as a colon.
func (p Port) in(numbers string) bool {
	return slices.ContainsFunc(strings.Split(numbers, ","), func(span string) bool {
		first, last, isRange := strings.Cut(strings.Replace(span, ":", "-", 1), "-")
		if !isRange {
			last = first
		}
		low, _ := strconv.Atoi(first)
		high, _ := strconv.Atoi(last)
		return low <= p.Number && p.Number <= high
	})
}

// covers reports whether a rule's address or range, as text, holds all of want.
func covers(rule string, want netip.Prefix) bool {
	if address, err := netip.ParseAddr(rule); err == nil {
		return want.IsSingleIP() && want.Addr() == address
	}
	have, err := netip.ParsePrefix(rule)
	return err == nil && have.Bits() <= want.Bits() && have.Contains(want.Addr())
}

func output(ctx context.Context, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stderr = append(cmd.Environ(), "LC_ALL=C"), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("`%s %s` fails: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return string(out), nil
}
