package bootstrap

import (
	"context"
	"fmt"
	"os"

	"github.com/berth-project/berth/internal/config"
)

// Finding is something about a host that stops a join, or that its owner should know.
type Finding struct {
	Check string `json:"check"`
	// Warning says that a join goes on all the same.
	Warning bool   `json:"warning,omitempty"`
	Problem string `json:"problem"`
	Fix     string `json:"fix,omitempty"`
}

// Preflight checks the host and changes nothing. Checks whose settings cfg lacks are left out.
func Preflight(ctx context.Context, cfg config.Config) []Finding {
	p := &preflight{cfg: cfg}
	if os.Geteuid() != 0 {
		p.check = "root"
		p.fail("run it with sudo", "berth needs root, and without it cannot check the rest")
		return p.findings
	}
	for _, c := range []struct {
		name string
		run  func(context.Context)
	}{
		{"systemd", p.systemd},
		{"programs", p.programs},
		{"kernel", p.kernel},
		{"cgroups", p.cgroups},
		{"storage", p.storage},
		{"identity", p.identity},
		{"controller", p.controller},
		{"address", p.address},
		{"dns", p.dns},
		{"kubelet", p.otherKubelet},
		{"firewall", p.firewall},
		{"firewall", p.docker},
		{"firewall", p.iptables},
		{"selinux", p.selinux},
	} {
		p.check = c.name
		c.run(ctx)
	}
	return p.findings
}

type preflight struct {
	cfg      config.Config
	check    string
	findings []Finding
}

func (p *preflight) fail(fix, problem string, args ...any) {
	p.findings = append(p.findings, Finding{Check: p.check, Problem: fmt.Sprintf(problem, args...), Fix: fix})
}

func (p *preflight) warn(fix, problem string, args ...any) {
	p.fail(fix, problem, args...)
	p.findings[len(p.findings)-1].Warning = true
}
