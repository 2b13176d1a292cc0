package node

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"

	template "github.com/DataDog/datadog-agent/pkg/template/text"
)

// LocalDNS is the machine's own CoreDNS, with every default filled in.
type LocalDNS struct {
	// NodeListener answers the node and pods with dnsPolicy Default. ClusterListener answers all other pods.
	NodeListener    netip.Addr `json:"nodeListener"`
	ClusterListener netip.Addr `json:"clusterListener"`
	// MetricsAddress is empty for the node's own address.
	MetricsAddress   string   `json:"metricsAddress,omitempty"`
	MilliCPU         int32    `json:"milliCPU"`
	MemoryMB         int32    `json:"memoryMB"`
	RequiredPlugins  []string `json:"requiredPlugins,omitempty"`
	CorefileTemplate string   `json:"corefileTemplate,omitempty"`
}

const metricsPort = 9253

// corefileValues is what a Corefile template sees. Users' templates depend on these names.
type corefileValues struct {
	NodeListenerIP        string
	ClusterListenerIP     string
	NodeUpstreamIPs       []string
	NodeUpstreamIPsJoined string
	ClusterDNSServiceIP   string
	MetricsAddress        string
}

// PodDNS lists the servers that pods ask.
func (s Spec) PodDNS() []netip.Addr {
	if s.LocalDNS != nil {
		return []netip.Addr{s.LocalDNS.ClusterListener}
	}
	return s.ClusterDNS
}

// Listeners returns both addresses, or none where LocalDNS is off.
func (dns *LocalDNS) Listeners() []netip.Addr {
	if dns == nil {
		return nil
	}
	return []netip.Addr{dns.NodeListener, dns.ClusterListener}
}

func (dns *LocalDNS) limits() []byte {
	return fmt.Appendf(nil, "CPU_QUOTA=%d.%d%%\nMEMORY_MAX=%dM\n", dns.MilliCPU/10, dns.MilliCPU%10, dns.MemoryMB)
}

// CheckCorefileTemplate reports a template that cannot be rendered.
func CheckCorefileTemplate(text string) error {
	_, err := renderCorefile(text, corefileValues{NodeUpstreamIPs: []string{"", "", ""}})
	return err
}

// Corefile renders the configuration of a spec that has LocalDNS.
func (s Spec) Corefile(n Network) ([]byte, error) {
	dns := s.LocalDNS
	v := corefileValues{
		NodeListenerIP:    dns.NodeListener.String(),
		ClusterListenerIP: dns.ClusterListener.String(),
		MetricsAddress:    dns.MetricsAddress,
	}
	for _, ip := range n.Resolvers {
		// A host that already asks this CoreDNS must not make it ask itself.
		if ip != dns.NodeListener && ip != dns.ClusterListener {
			v.NodeUpstreamIPs = append(v.NodeUpstreamIPs, ip.String())
		}
	}
	v.NodeUpstreamIPsJoined = strings.Join(v.NodeUpstreamIPs, " ")
	if len(s.ClusterDNS) > 0 {
		v.ClusterDNSServiceIP = s.ClusterDNS[0].String()
	}
	if v.MetricsAddress == "" {
		ip := n.NodeIP
		if !ip.IsValid() {
			ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		}
		v.MetricsAddress = netip.AddrPortFrom(ip, metricsPort).String()
	}
	if dns.CorefileTemplate == "" {
		return render("Corefile", v), nil
	}
	return renderCorefile(dns.CorefileTemplate, v)
}

func renderCorefile(text string, v corefileValues) ([]byte, error) {
	t, err := template.New("corefileTemplate").Parse(text)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	if err := t.Execute(&out, v); err != nil {
		return nil, fmt.Errorf("rendering the Corefile: %w", err)
	}
	return out.Bytes(), nil
}
