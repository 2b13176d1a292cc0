package firewall

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
)

const (
	trustedZone = "trusted"
	// earlyZone stands in for it where a closed zone with an earlier name would take the pods' traffic first.
	earlyZone = "00-pods"
	// podPolicy lets other hosts, such as the API server's, reach pods. A zone alone only says what may come from them.
	podPolicy = "berth-pods"
	permanent = "firewall-cmd --permanent "
)

// Firewalld returns what a running firewalld still needs, now or after its next restart.
func Firewalld(ctx context.Context, needs Needs) (Advice, error) {
	running, err := readFirewalld(ctx)
	if err != nil {
		return Advice{}, err
	}
	zone := running.zoneOfHost(needs)
	if zone == "" {
		if zone, err = output(ctx, "firewall-cmd", "--get-default-zone"); err != nil {
			return Advice{}, err
		}
		zone = strings.TrimSpace(zone)
	}
	saved, err := readFirewalld(ctx, "--permanent")
	if err != nil {
		return Advice{}, err
	}
	// Each question takes a start of Python, so only the services that can matter are looked up.
	services := sections{}
	for _, name := range slices.Concat(running.servicesFor(zone), saved.servicesFor(zone)) {
		if err := services.addService(ctx, name); err != nil {
			return Advice{}, err
		}
	}
	running.services, saved.services = services, services

	commands := saved.missing(zone, needs)
	switch {
	case len(commands) == 0 && len(running.missing(zone, needs)) == 0:
		return Advice{}, nil
	case nftCrashes(ctx):
		return Advice{Commands: commands, Reboot: true}, nil
	}
	return Advice{Commands: append(commands, "firewall-cmd --reload")}, nil
}

// nftCrashes reports whether the host's nftables library, which firewalld uses too, dies on reading the present rules.
// Debian 12's does once a newer kube-proxy has made its sets.
func nftCrashes(ctx context.Context) bool {
	exit, ended := errors.AsType[*exec.ExitError](exec.CommandContext(ctx, "nft", "--terse", "list", "sets").Run())
	return ended && !exit.Exited() && ctx.Err() == nil
}

// firewalld is the running or the permanent configuration.
type firewalld struct{ zones, policies, services sections }

func readFirewalld(ctx context.Context, flags ...string) (firewalld, error) {
	zones, err := output(ctx, "firewall-cmd", append(flags, "--list-all-zones")...)
	if err != nil {
		return firewalld{}, err
	}
	policies, err := output(ctx, "firewall-cmd", append(flags, "--list-all-policies")...)
	return firewalld{zones: parseSections(zones), policies: parseSections(policies)}, err
}

// zoneOfHost is the zone that takes traffic from the host's own network, or empty for the default zone.
func (f firewalld) zoneOfHost(needs Needs) string {
	if zone := f.zoneOfSource(netip.PrefixFrom(needs.Address, needs.Address.BitLen())); zone != "" {
		return zone
	}
	for name, zone := range f.zones {
		if slices.Contains(zone["interfaces"], needs.Link) {
			return name
		}
	}
	return ""
}

// zoneOfSource goes by name where several zones match, as firewalld does.
func (f firewalld) zoneOfSource(addresses netip.Prefix) string {
	for _, name := range slices.Sorted(maps.Keys(f.zones)) {
		if slices.ContainsFunc(f.zones[name]["sources"], func(source string) bool { return covers(source, addresses) }) {
			return name
		}
	}
	return ""
}

// zonesFor lists the zones in which a port counts as open. An owner who has opened it to some sources only is taken to
// know the right ones.
func (f firewalld) zonesFor(hostZone string) []section {
	zones := []section{f.zones[hostZone]}
	for _, zone := range f.zones {
		if len(zone["sources"]) > 0 {
			zones = append(zones, zone)
		}
	}
	return zones
}

func (f firewalld) servicesFor(hostZone string) (names []string) {
	for _, zone := range f.zonesFor(hostZone) {
		names = append(names, zone["services"]...)
	}
	return names
}

// opens reports whether a zone names the port, itself or through its services, which may include one another.
func (f firewalld) opens(zone section, port Port) bool {
	seen := map[string]bool{}
	for left := []section{zone}; len(left) > 0; left = left[1:] {
		if left[0].names(port) {
			return true
		}
		for _, name := range slices.Concat(left[0]["services"], left[0]["includes"]) {
			if !seen[name] {
				seen[name], left = true, append(left, f.services[name])
			}
		}
	}
	return false
}

func (s section) names(port Port) bool {
	return slices.ContainsFunc(s["ports"], func(entry string) bool {
		numbers, protocol, _ := strings.Cut(entry, "/")
		return protocol == port.Protocol && port.in(numbers)
	}) || slices.ContainsFunc(s[richRules], func(rule string) bool {
		return strings.Contains(rule, fmt.Sprintf(` port port="%d" protocol=%q `, port.Number, port.Protocol)) && strings.Contains(rule, " accept")
	})
}

func (f firewalld) missing(hostZone string, needs Needs) (commands []string) {
	hostIsOpen := f.zones[hostZone].accepts()
	for _, port := range needs.Ports {
		if !hostIsOpen && !slices.ContainsFunc(f.zonesFor(hostZone), func(zone section) bool { return f.opens(zone, port) }) {
			commands = append(commands, permanent+"--zone="+hostZone+" --add-port="+port.String())
		}
	}
	var podZones []string
	for _, addresses := range needs.Ranges {
		zone := f.zoneOfSource(addresses)
		if !f.zones[zone].accepts() {
			var trusting []string
			zone, trusting = f.trust(addresses, zone)
			for _, command := range trusting {
				if !slices.Contains(commands, command) {
					commands = append(commands, command)
				}
			}
		}
		if !hostIsOpen && !f.forwards(hostZone, zone) && !slices.Contains(podZones, zone) {
			podZones = append(podZones, zone)
		}
	}
	if len(podZones) > 0 {
		commands = append(commands, f.completePolicy(hostZone, podZones)...)
	}
	return commands
}

// trust moves addresses to an open zone, from the closed one that now takes them, if any.
func (f firewalld) trust(addresses netip.Prefix, closed string) (zone string, commands []string) {
	zone = trustedZone
	if closed != "" && closed < trustedZone {
		zone = earlyZone
		if f.zones[zone] == nil {
			commands = append(commands, permanent+"--new-zone="+zone)
		}
		if !f.zones[zone].accepts() {
			commands = append(commands, permanent+"--zone="+zone+" --set-target=ACCEPT")
		}
	}
	verb := " --add-source="
	for _, other := range f.zones {
		if slices.Contains(other["sources"], addresses.String()) {
			verb = " --change-source="
		}
	}
	return zone, append(commands, permanent+"--zone="+zone+verb+addresses.String())
}

// forwards reports whether a policy lets all traffic pass from one zone to another.
func (f firewalld) forwards(from, to string) bool {
	names := func(zones []string, zone string) bool {
		return slices.Contains(zones, zone) || slices.Contains(zones, "ANY")
	}
	for _, policy := range f.policies {
		if policy.accepts() && names(policy["ingress-zones"], from) && names(policy["egress-zones"], to) {
			return true
		}
	}
	return false
}

func (f firewalld) completePolicy(from string, to []string) (commands []string) {
	const edit = permanent + "--policy=" + podPolicy
	policy, exists := f.policies[podPolicy]
	if !exists {
		commands = append(commands, permanent+"--new-policy="+podPolicy)
	}
	if !slices.Contains(policy["ingress-zones"], from) {
		commands = append(commands, edit+" --add-ingress-zone="+from)
	}
	for _, zone := range to {
		if !slices.Contains(policy["egress-zones"], zone) {
			commands = append(commands, edit+" --add-egress-zone="+zone)
		}
	}
	if !policy.accepts() {
		commands = append(commands, edit+" --set-target=ACCEPT")
	}
	return commands
}
