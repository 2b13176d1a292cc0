package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
)

const (
	defaultNodeListener    = "169.254.10.10"
	defaultClusterListener = "169.254.10.11"
	defaultMilliCPU        = 2000
	defaultMemoryMB        = 128
)

var portOnly = regexp.MustCompile(`^:[0-9]{1,5}$`)

// localDNS fills in the defaults. It returns nil where LocalDNS is off.
func localDNS(in *v1alpha3.LocalDNSSpec, prefix string, faults *Faults) *node.LocalDNS {
	if in == nil || !in.Enabled {
		return nil
	}
	address := func(field, text string) netip.Addr {
		ip, err := podReachable(text)
		faults.check(prefix+field, err)
		return ip
	}
	positive := func(field string, value *int32, fallback int32) int32 {
		if value == nil {
			return fallback
		}
		if *value <= 0 {
			faults.check(prefix+field, errors.New("must be more than 0"))
		}
		return *value
	}
	dns := &node.LocalDNS{
		NodeListener:     address("nodeListenerIP", cmp.Or(in.NodeListenerIP, defaultNodeListener)),
		ClusterListener:  address("clusterListenerIP", cmp.Or(in.ClusterListenerIP, defaultClusterListener)),
		MetricsAddress:   in.MetricsAddress,
		MilliCPU:         positive("cpuLimitInMilliCores", in.CPULimitInMilliCores, defaultMilliCPU),
		MemoryMB:         positive("memoryLimitInMB", in.MemoryLimitInMB, defaultMemoryMB),
		RequiredPlugins:  append([]string(nil), in.RequiredPlugins...),
		CorefileTemplate: in.CorefileTemplate,
	}
	if dns.NodeListener.IsValid() && dns.NodeListener == dns.ClusterListener {
		faults.check(prefix+"clusterListenerIP", errors.New("must differ from nodeListenerIP"))
	}
	if _, err := netip.ParseAddrPort(in.MetricsAddress); err != nil && in.MetricsAddress != "" && !portOnly.MatchString(in.MetricsAddress) {
		faults.check(prefix+"metricsAddress", fmt.Errorf("%q is not IP:PORT or :PORT", in.MetricsAddress))
	}
	faults.check(prefix+"corefileTemplate", node.CheckCorefileTemplate(in.CorefileTemplate))
	return dns
}
