package firewall

import (
	"net/netip"
	"strings"
	"testing"
)

var needs = Needs{
	Link: "eth0", Address: netip.MustParseAddr("192.0.2.7"),
	Ports:  []Port{{10250, "tcp"}},
	Ranges: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
}

func TestFirewalld(t *testing.T) {
	const (
		public    = "public (default, active)\n  target: default\n  interfaces: eth1 eth0\n"
		trusted   = "trusted\n  target: ACCEPT\n  sources: 10.0.0.0/8\n"
		policy    = "mine (active)\n  target: ACCEPT\n  ingress-zones: ANY\n  egress-zones: trusted\n"
		anyPolicy = "all\n  target: ACCEPT\n  ingress-zones: ANY\n  egress-zones: ANY\n"
		port      = "--zone=public --add-port=10250/tcp"
	)
	services := parseSections("worker\n  ports: 30000-32767/tcp\n  includes: kubelet\nkubelet\n  ports: 10250/tcp\nssh\n  ports: 22/tcp\n")
	for _, c := range []struct{ name, zones, policies, want string }{
		{"nothing yet", public + "  services: ssh\n", "", port + "; --zone=trusted --add-source=10.244.0.0/16; --new-policy=berth-pods; " +
			"--policy=berth-pods --add-ingress-zone=public; --policy=berth-pods --add-egress-zone=trusted; --policy=berth-pods --set-target=ACCEPT"},
		{"a wider source and the owner's policy", public + trusted, policy, port},
		{"a range of ports", public + "  ports: 80/tcp 10000-11000/tcp\n" + trusted, policy, ""},
		{"another protocol", public + "  ports: 10250/udp\n" + trusted, policy, port},
		{"an included service", public + "  services: ssh worker\n" + trusted, policy, ""},
		{"a rich rule", public + "  rich rules: \n\t" + `rule family="ipv4" source address="192.0.2.1" port port="10250" protocol="tcp" accept` + "\n" + trusted, policy, ""},
		{"a rich rule that rejects", public + "  rich rules: \n\t" + `rule port port="10250" protocol="tcp" reject` + "\n" + trusted, policy, port},
		{"a zone for the control plane", public + trusted + "masters\n  sources: 198.51.100.0/28\n  services: kubelet\n", policy, ""},
		{"a source goes before a link", public + trusted + "internal\n  sources: 192.0.2.0/24\n", policy, "--zone=internal --add-port=10250/tcp"},
		{"a host in the trusted zone", trusted + "  interfaces: eth0\n", "", ""},
		{"the range in a closed zone", public + "  ports: 10250/tcp\nwork\n  sources: 10.244.0.0/16\n", policy, "--zone=trusted --change-source=10.244.0.0/16"},
		{"a closed zone that goes before trusted", public + "  ports: 10250/tcp\ninternal\n  sources: 10.0.0.0/8\n", anyPolicy,
			"--new-zone=00-pods; --zone=00-pods --set-target=ACCEPT; --zone=00-pods --add-source=10.244.0.0/16"},
		{"and after those commands", public + "  ports: 10250/tcp\ninternal\n  sources: 10.0.0.0/8\n00-pods\n  target: ACCEPT\n  sources: 10.244.0.0/16\n", anyPolicy, ""},
		{"commands that were cut short", public + "  ports: 10250/tcp\n" + trusted, "berth-pods\n  target: CONTINUE\n  ingress-zones: public\n",
			"--policy=berth-pods --add-egress-zone=trusted; --policy=berth-pods --set-target=ACCEPT"},
	} {
		f := firewalld{zones: parseSections(c.zones), policies: parseSections(c.policies), services: services}
		if got := strings.ReplaceAll(strings.Join(f.missing(f.zoneOfHost(needs), needs), "; "), permanent, ""); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestUFW(t *testing.T) {
	const (
		rule   = "### tuple ### "
		routed = "DEFAULT_FORWARD_POLICY=\"ACCEPT\"\n"
		pods   = rule + "allow any any 0.0.0.0/0 any 10.0.0.0/8 in comment=706f6473\n"
		port   = "ufw allow 10250/tcp"
	)
	for _, c := range []struct{ name, settings, want string }{
		{"nothing yet", "", port + "; ufw allow from 10.244.0.0/16; ufw route allow from 10.244.0.0/16; ufw route allow to 10.244.0.0/16"},
		{"open by default", routed + "DEFAULT_INPUT_POLICY=\"ACCEPT\"\r\n", ""},
		{"a wider source", routed + pods, port},
		{"a range of ports for one source", routed + pods + rule + "allow tcp 80,10248:10259 0.0.0.0/0 any 192.0.2.1 in_eth0\n", ""},
		{"denied, or outgoing", routed + pods + rule + "deny tcp 10250 0.0.0.0/0 any 0.0.0.0/0 in\n" + rule + "allow tcp 10250 0.0.0.0/0 any 0.0.0.0/0 out\n", port},
		{"another link", routed + rule + "allow any any 0.0.0.0/0 any 0.0.0.0/0 in_wg0\n", port + "; ufw allow from 10.244.0.0/16"},
		{"routed between two links", pods + rule + "route:allow any any 0.0.0.0/0 any 0.0.0.0/0 in_wg0!out_eth0\n",
			port + "; ufw route allow from 10.244.0.0/16; ufw route allow to 10.244.0.0/16"},
		{"routed one way", pods + rule + "route:allow any any 0.0.0.0/0 any 10.244.0.0/16 in\n", port + "; ufw route allow to 10.244.0.0/16"},
	} {
		if got := strings.Join(parseUFW(c.settings).missing(needs), "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
