package node

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
)

// Network is what the host's network is now. It is found again at each start and kept current, never frozen.
type Network struct {
	// NodeIP is unset while the host has no address.
	NodeIP    netip.Addr
	Resolvers []netip.Addr
	Search    []string
	// Hosts is the host's /etc/hosts, which may be all that names the API server or a registry.
	Hosts []byte
}

// RuntimeFile belongs in RuntimeDir.
type RuntimeFile struct {
	Name string
	Data []byte
	// Secret keeps the file from all but root.
	Secret bool
	// Restart names the units that read the file only when they start.
	Restart []string
	// Reload names a unit that reads it again when it is told to.
	Reload string
}

// Names of the runtime files that the host also reads.
const (
	NodeIPFile      = "node-ip"
	UpstreamsFile   = "upstreams"
	APIServerCAFile = "api-server-ca.crt"
	// CDIDir holds the specs of the host's devices.
	CDIDir = "cdi"
	// HostISCSIFile exists if iscsid is the host's.
	HostISCSIFile = "host-iscsid"
)

type dnsValues struct {
	ClusterDomain string
	PodDNS        []netip.Addr
}

// maxResolvers is how many name servers the C library and the kubelet use.
const maxResolvers = 3

// RuntimeFiles renders the files that follow the host's network and all of the spec that needs no new slot.
func RuntimeFiles(s Spec, n Network) ([]RuntimeFile, error) {
	var ip string
	if n.NodeIP.IsValid() {
		ip = n.NodeIP.String()
	}
	overlay, err := s.Kubelet.dropIn()
	if err != nil {
		return nil, err
	}
	reserved, err := s.reservedDropIn()
	if err != nil {
		return nil, err
	}
	files := []RuntimeFile{
		{Name: NodeIPFile, Data: []byte(ip)},
		{Name: "kubelet.env", Data: []byte("NODE_IP=" + ip + "\nKUBELET=" + path.Join(s.KubeletDir, "kubelet") + "\n"), Restart: []string{KubeletUnit}},
		{Name: "kubeconfig", Data: render("kubeconfig", s.Live), Restart: []string{KubeletUnit}},
		{Name: APIServerCAFile, Data: []byte(s.Live.APIServerCA), Restart: []string{KubeletUnit}},
		{Name: "client-ca.crt", Data: []byte(s.Live.ClientCA)},
		{Name: "labels.env", Data: []byte("NODE_LABELS=" + strings.Join(s.Registration.labelPairs(), ",") + "\n")},
		{Name: "kubelet.d/taints.conf", Data: render("taints.conf", s.Registration)},
		{Name: "kubelet.d/dns.conf", Data: render("dns.conf", dnsValues{s.ClusterDomain, s.PodDNS()}), Restart: []string{KubeletUnit}},
		{Name: "kubelet.d/reserved.conf", Data: reserved, Restart: []string{KubeletUnit}},
		// It is there also when it is empty, so that the removal of an overlay restarts the kubelet too.
		{Name: "kubelet.d/overlay.conf", Data: overlay, Restart: []string{KubeletUnit}},
		{Name: "hosts", Data: n.Hosts},
	}
	files = append(files, outsideFiles(s, n)...)
	if s.LocalDNS != nil {
		text, err := s.Corefile(n)
		if err != nil {
			return nil, err
		}
		files = append(files,
			RuntimeFile{Name: "Corefile", Data: text, Reload: CoreDNSUnit},
			RuntimeFile{Name: "coredns.env", Data: s.LocalDNS.limits(), Reload: CoreDNSUnit},
			// A reload would hide that the new address is taken.
			RuntimeFile{Name: "coredns-metrics", Data: []byte(s.LocalDNS.MetricsAddress), Restart: []string{CoreDNSUnit}},
			RuntimeFile{Name: UpstreamsFile, Data: []byte(strings.Trim(fmt.Sprint(n.Resolvers), "[]"))})
		// The host's servers stay behind it, so that a broken CoreDNS does not cut the kubelet off.
		n.Resolvers = slices.Insert(slices.Clone(n.Resolvers), 0, s.LocalDNS.NodeListener)
	}
	n.Resolvers = n.Resolvers[:min(len(n.Resolvers), maxResolvers)]
	return append(files, RuntimeFile{Name: "resolv.conf", Data: render("resolv.conf", n)}), nil
}
