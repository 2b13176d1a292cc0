package firewall

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
)

var ufwEnabled = regexp.MustCompile(`(?mi)^ENABLED="?yes`)

// UFWEnabled reports whether ufw filters this host's traffic.
func UFWEnabled() bool {
	conf, _ := os.ReadFile("/etc/ufw/ufw.conf")
	return ufwEnabled.Match(conf)
}

// UFW returns what ufw still needs.
func UFW(needs Needs) (Advice, error) {
	var settings strings.Builder
	for _, path := range []string{"/etc/default/ufw", "/etc/ufw/user.rules", "/etc/ufw/user6.rules"} {
		text, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Advice{}, err
		}
		settings.WriteString(string(text) + "\n")
	}
	return Advice{Commands: parseUFW(settings.String()).missing(needs)}, nil
}

// ufwRule is one that allows traffic.
type ufwRule struct {
	routed                    bool
	protocol, ports, to, from string
	// direction is "in" or "out", or names links, as in "in_eth0" and "in_wg0!out_eth0".
	direction string
}

type ufw struct {
	allowsIncoming, allowsRouted, noIPv6 bool
	rules                                []ufwRule
}

// parseUFW reads ufw's defaults, and the comment in which it keeps each rule:
//
//	### tuple ### ACTION PROTOCOL PORTS TO SOURCE-PORTS FROM [APP SOURCE-APP] DIRECTION [comment=HEX]
func parseUFW(text string) (u ufw) {
	for line := range strings.Lines(text) {
		switch strings.ReplaceAll(strings.TrimSpace(line), `"`, "") {
		case "DEFAULT_INPUT_POLICY=ACCEPT":
			u.allowsIncoming = true
		case "DEFAULT_FORWARD_POLICY=ACCEPT":
			u.allowsRouted = true
		case "IPV6=no":
			u.noIPv6 = true
		}
		tuple, found := strings.CutPrefix(line, "### tuple ### ")
		tuple, _, _ = strings.Cut(tuple, " comment=")
		fields := strings.Fields(tuple)
		if !found || len(fields) < 7 {
			continue
		}
		action, routed := strings.CutPrefix(fields[0], "route:")
		if strings.HasPrefix(action, "allow") {
			u.rules = append(u.rules, ufwRule{
				routed: routed, protocol: fields[1], ports: fields[2], to: fields[3], from: fields[5], direction: fields[len(fields)-1],
			})
		}
	}
	return u
}

func (u ufw) missing(needs Needs) (commands []string) {
	need := func(command string, byDefault bool, met func(ufwRule) bool) {
		if !byDefault && !slices.ContainsFunc(u.rules, met) {
			commands = append(commands, command)
		}
	}
	for _, port := range needs.Ports {
		// An owner who has opened the port to some sources only is taken to know the right ones.
		need("ufw allow "+port.String(), u.allowsIncoming, func(r ufwRule) bool {
			return !r.routed && (r.direction == "in" || r.direction == "in_"+needs.Link) &&
				(r.protocol == "any" || r.protocol == port.Protocol) && port.in(r.ports)
		})
	}
	for _, addresses := range needs.Ranges {
		if u.noIPv6 && addresses.Addr().Is6() {
			continue // ufw would refuse the commands.
		}
		all := netip.PrefixFrom(addresses.Addr(), 0).Masked()
		passes := func(routed bool, from, to netip.Prefix) func(ufwRule) bool {
			return func(r ufwRule) bool {
				return r.routed == routed && r.direction == "in" && r.protocol == "any" && r.ports == "any" &&
					covers(r.from, from) && covers(r.to, to)
			}
		}
		need("ufw allow from "+addresses.String(), u.allowsIncoming, passes(false, addresses, all))
		need("ufw route allow from "+addresses.String(), u.allowsRouted, passes(true, addresses, all))
		need("ufw route allow to "+addresses.String(), u.allowsRouted, passes(true, all, addresses))
	}
	return commands
}
