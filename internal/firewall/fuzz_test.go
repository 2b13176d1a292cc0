package firewall

import (
	"slices"
	"strings"
	"testing"
)

func FuzzRules(f *testing.F) {
	f.Add("public (active)\n  interfaces: eth0\n  services: worker\ntrusted\n  target: ACCEPT\n  sources: 10.0.0.0/8\nworker\n  includes: ssh\n")
	f.Add("public\n  interfaces: eth0\n  services: a\na\n  includes: b\nb\n  includes: a\n")
	f.Add("\v a\n\trule port port=\"10250\" protocol=\"tcp\" accept\n")
	f.Add("IPV6=no\n### tuple ### route:allow any any 0.0.0.0/0 any 10.244.0.0/16 in comment=00\n")
	f.Fuzz(func(t *testing.T, text string) {
		// Once the owner has opened the port, whatever else is configured, the advice must stop asking for it.
		asksForPort := func(command string) bool { return strings.HasSuffix(command, "10250/tcp") }
		all := parseSections(text)
		before := firewalld{all, all, all}
		if commands := before.missing(before.zoneOfHost(needs), needs); len(commands) > 10 {
			t.Errorf("one port and one range take %q", commands)
		}
		after := firewalld{parseSections(text + "\npublic\n  ports: 10250/tcp\n"), all, all}
		if commands := after.missing("public", needs); slices.ContainsFunc(commands, asksForPort) {
			t.Errorf("firewalld has the port open, and the advice is %q", commands)
		}
		if commands := parseUFW(text + "\n### tuple ### allow tcp 10250 0.0.0.0/0 any 0.0.0.0/0 in\n").missing(needs); slices.ContainsFunc(commands, asksForPort) {
			t.Errorf("ufw has the port open, and the advice is %q", commands)
		}
	})
}
