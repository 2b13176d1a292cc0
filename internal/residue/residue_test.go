package residue

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"

	"github.com/berth-project/berth/internal/isolated"
)

func TestMain(m *testing.M) { isolated.Main(m) }

// story is what happens on a host, as scripts. The host must end as if Kubernetes had not been there.
type story struct {
	before, kubernetes, after string
	// show prints the state that is compared, and left has a part of each sentence that Remove must return.
	show string
	left []string
}

const (
	uplink      = "ip link set lo up; ip link add name eth0 type bridge mcast_snooping 0; ip address add 10.0.0.2/24 dev eth0; ip link set eth0 addrgenmode none up\n"
	showNetwork = "ip -brief link | cut -d' ' -f1 | sort; ip route show table all; ip rule; ip -6 rule"
)

func (s story) check(t *testing.T) {
	t.Helper()
	isolated.Folder(t)
	isolated.Network(t)
	isolated.Shell(t, uplink+s.before+"\n"+s.after)
	want := isolated.Shell(t, s.show)

	isolated.Network(t)
	isolated.Shell(t, uplink+s.before)
	for _, script := range []string{s.kubernetes, s.after} {
		// The machine may start many times, and only the first counts.
		if err := TakeBaseline(t.Context(), "baseline"); err != nil {
			t.Fatal(err)
		}
		isolated.Shell(t, script)
	}
	if isolated.Shell(t, s.show) == want && len(s.left) == 0 {
		t.Fatal("Kubernetes has left nothing to remove")
	}
	for range 2 {
		left, err := Remove(t.Context(), "baseline", "net.d")
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, isolated.Shell(t, s.show)); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
		all := strings.Join(left, "\n")
		for _, part := range s.left {
			if !strings.Contains(all, part) {
				t.Errorf("%q is not named in: %s", part, all)
			}
		}
		if len(s.left) == 0 && all != "" {
			t.Error(all)
		}
	}
}

func TestIptables(t *testing.T) {
	for _, program := range []string{"iptables-nft", "ip6tables-nft", "iptables-legacy", "ip6tables-legacy"} {
		ipt := "ipt() { " + program + ` "$@"; }` + "\n"
		show := program + `-save -c | sed '/^#/d; /^:/s/ \[.*//'; nft list tables`
		t.Run(program+" shared with the owner", func(t *testing.T) {
			story{
				before: ipt + `ipt -N EARLY; ipt -A EARLY -p tcp --dport 23 -j DROP -c 7 700; ipt -A INPUT -j EARLY; ipt -A INPUT -p udp
					ipt -N KUBE-OLD; ipt -A FORWARD -j KUBE-OLD; ipt -A FORWARD -m comment --comment cali:old -j ACCEPT
					ipt -t nat -A POSTROUTING -o eth9 -j MASQUERADE`,
				kubernetes: ipt + `for c in KUBE-FIREWALL KUBE-SERVICES cali-INPUT CILIUM_INPUT FLANNEL-FWD; do
						ipt -N $c; ipt -A $c -m conntrack --ctstate INVALID -j DROP; ipt -I INPUT -m comment --comment x -j $c
					done
					ipt -A cali-INPUT -g KUBE-SERVICES; ipt -A KUBE-OLD -j KUBE-SERVICES; ipt -A OUTPUT -j KUBE-FIREWALL
					ipt -A FORWARD -m comment --comment cali:abc -m mark --mark 1 -j ACCEPT
					{ echo '*nat'; for i in $(seq 400); do echo ":KUBE-SVC-$i -"; echo "-A KUBE-SVC-$i -j RETURN"; echo "-A OUTPUT -j KUBE-SVC-$i"; done; echo COMMIT; } |
						` + program + `-restore --noflush`,
				after: ipt + `ipt -N ZLATE; ipt -A ZLATE -m limit --limit 5/s -j EARLY; ipt -A INPUT -j ZLATE -c 3 300; ipt -P FORWARD DROP
					ipt -t nat -A POSTROUTING -o eth8 -j MASQUERADE`,
				show: show,
			}.check(t)
		})
		t.Run(program+" with the owner's rules in and before a chain", func(t *testing.T) {
			story{
				kubernetes: ipt + "ipt -N KUBE-USED; ipt -A KUBE-USED -j DROP; ipt -N CNI-ADMIN; ipt -N CNI-FORWARD; ipt -A CNI-FORWARD -j CNI-ADMIN",
				after:      ipt + "ipt -N KUBE-USED || true; ipt -N CNI-ADMIN || true; ipt -A CNI-ADMIN -j DROP; ipt -N MINE; ipt -A MINE -j KUBE-USED",
				show:       show,
				left:       []string{"KUBE-USED stays", "CNI-ADMIN stays"},
			}.check(t)
		})
	}
}

func TestNftables(t *testing.T) {
	story{
		before: "nft add table inet owner; nft add table ip calico",
		kubernetes: `for t in "ip kube-proxy" "ip6 kube-proxy" "ip cni_hostport" "inet kindnet-network-policies"; do nft add table $t; done
			iptables-nft -t mangle -N KUBE-IPTABLES-HINT; iptables-nft -t nat -N CNI-DN-1; iptables-nft -t nat -A OUTPUT -j CNI-DN-1`,
		after: "nft add table ip kube-mine; nft add table ip6 filter; nft add chain ip6 filter mine",
		show:  "nft list ruleset",
	}.check(t)
}

func TestRulesThatPodmanMayOwnStay(t *testing.T) {
	story{
		kubernetes: "iptables-nft -t nat -N KUBE-SERVICES",
		after:      "ip link add name cni-podman0 type bridge; iptables-nft -t nat -N CNI-123; nft add table ip cni_hostport",
		show:       "nft list ruleset",
		left:       []string{"cni-podman0"},
	}.check(t)
}

const cniConfigFile = `mkdir net.d; echo '{"plugins": [{"bridge": "pods0", "ipam": {"ranges": [[{"subnet": "10.244.1.0/24"}]]}}, {"bridge": "br1"}]}' > net.d/10.conflist
`

func TestRoutesToOtherNodes(t *testing.T) {
	for name, evidence := range map[string]string{
		"nftables": "nft 'add table ip kube-proxy; add chain ip kube-proxy service-A-default/web; add rule ip kube-proxy service-A-default/web ip saddr != 10.244.0.0/16 accept'",
		"iptables": "iptables-nft -t nat -N KUBE-SVC-A; iptables-nft -t nat -A KUBE-SVC-A ! -s 10.240.0.0/13 -d 10.96.0.1 -j RETURN",
		"legacy":   "iptables-legacy -t nat -N KUBE-SVC-A; iptables-legacy -t nat -A KUBE-SVC-A ! -s 10.244.0.0/16 -j RETURN",
	} {
		t.Run(name, func(t *testing.T) {
			story{
				before:     "ip route add 10.244.9.0/24 via 10.0.0.9",
				kubernetes: cniConfigFile + evidence + "; ip route add 10.244.2.0/24 via 10.0.0.3; ip route add blackhole 10.1.0.0/26 proto 80",
				after:      "ip route add 10.50.0.0/24 via 10.0.0.1; ip route add 10.244.8.0/24 via 10.0.0.1 proto static",
				show:       showNetwork,
			}.check(t)
		})
	}
	t.Run("without evidence they are named", func(t *testing.T) {
		story{kubernetes: cniConfigFile, after: "ip route add 10.244.2.0/24 via 10.0.0.3", show: showNetwork, left: []string{"10.244.2.0/24"}}.check(t)
	})
}

func TestLinks(t *testing.T) {
	story{
		before:     "ip link add name flannel.7 type bridge",
		kubernetes: cniConfigFile + "for l in cni0 pods0 flannel.1 cilium_host cali0123456789a; do ip link add name $l type bridge; done",
		after: `for l in california lxcbr0 br1; do ip link add name $l type bridge; done
			ip link add name port0 type veth peer name port1; ip link set port0 master br1`,
		show: showNetwork,
		left: []string{"br1 stays: the host's link port0"},
	}.check(t)
}

func TestPolicyRules(t *testing.T) {
	story{
		before: "ip rule add from 10.0.0.2 lookup 7 priority 50",
		kubernetes: `for v in -4 -6; do
				ip $v rule add fwmark 0x200/0xf00 lookup 2004 priority 9; ip $v rule add lookup local priority 100; ip $v rule del priority 0
			done
			ip route add local default dev lo table 2004`,
		after: "ip rule add fwmark 5 lookup 8 priority 9",
		show:  showNetwork,
	}.check(t)
}

func TestIpsets(t *testing.T) {
	isolated.Folder(t)
	isolated.Network(t)
	create := func(names ...string) {
		for _, name := range names {
			if err := netlink.IpsetCreate(name, "hash:ip", netlink.IpsetCreateOptions{}); err != nil {
				t.Fatal(err)
			}
		}
	}
	create("KUBE-OLD")
	if err := TakeBaseline(t.Context(), "baseline"); err != nil {
		t.Fatal(err)
	}
	create("KUBE-CLUSTER-IP", "cali40all-ipam-pools", "blocklist")
	if left, err := Remove(t.Context(), "baseline", "net.d"); err != nil || len(left) > 0 {
		t.Fatal(left, err)
	}
	sets, err := netlink.IpsetListAll()
	if err != nil || len(sets) != 2 || sets[0].SetName != "KUBE-OLD" || sets[1].SetName != "blocklist" {
		t.Errorf("the sets are %+v, %v", sets, err)
	}
}

func TestPinsAndNspawnFiles(t *testing.T) {
	story{
		before:     "rm -rf /run/systemd/nspawn/propagate; mkdir -p /run/systemd /sys/fs/bpf; mount -t bpf bpf /sys/fs/bpf; mkdir /sys/fs/bpf/calico",
		kubernetes: "mkdir -p /sys/fs/bpf/cilium/devices /sys/fs/bpf/tc/globals/cilium_lxc /run/systemd/nspawn/propagate/berth",
		after:      "mkdir /sys/fs/bpf/mine; mkdir -p /run/systemd/nspawn/locks/other",
		show:       "find /sys/fs/bpf /run/systemd | sort",
	}.check(t)
}

func TestNothingGoesWithoutABaseline(t *testing.T) {
	isolated.Folder(t)
	isolated.Network(t)
	isolated.Shell(t, "ip link add name cni0 type bridge")
	if left, err := Remove(t.Context(), "baseline", "net.d"); err != nil || len(left) > 0 {
		t.Error(left, err)
	}
	if err := os.WriteFile("baseline", []byte("damaged"), 0o600); err != nil {
		t.Fatal(err)
	}
	if left, err := Remove(t.Context(), "baseline", "net.d"); err != nil || len(left) != 1 {
		t.Error(left, err)
	}
	isolated.Shell(t, "ip link show cni0")
}
