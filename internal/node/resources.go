package node

import (
	"fmt"
	"strings"
)

const mib = 1 << 20

// Memory is one look at a host's memory, in bytes.
type Memory struct {
	Total, Available, HugePages int64
	// Machine is all that the kubelet sees of its use.
	Machine int64
}

// Hidden is the memory that the kubelet takes for free although it is not.
func (m Memory) Hidden() int64 { return max(m.Total-m.Available-m.Machine, 0) }

// Share is CPU and memory that pods do not get.
type Share struct {
	MilliCPU  int64 `json:"milliCPU"`
	MemoryMiB int64 `json:"memoryMiB"`
}

// Reserved is what the kubelet keeps from pods unless the template says otherwise.
type Reserved struct {
	// Kube is for the machine's services, and System for all else on the host.
	Kube   Share `json:"kube"`
	System Share `json:"system"`
}

// Reserve works out the shares for a host with this many CPUs.
func Reserve(cpus int64, m Memory) Reserved {
	total := m.Total / mib
	usual := min(max(total/25, 192), 2048)
	// The kubelet takes huge pages off by itself. Steps keep like hosts alike.
	const step = 128
	own := (max(m.Hidden()-m.HugePages, 0)/mib + step - 1) / step * step
	return Reserved{
		Kube:   Share{MilliCPU: min(50+10*cpus, 500), MemoryMiB: min(usual, total/5)},
		System: Share{MilliCPU: 100, MemoryMiB: min(max(usual, own), total/2)},
	}
}

// reservedDropIn leaves out what the overlay sets. A memory manager's reservedMemory must equal the shares' sum.
func (s Spec) reservedDropIn() ([]byte, error) {
	defaults := KubeletOverlay{}
	for key, share := range map[string]Share{"kubeReserved": s.Reserved.Kube, "systemReserved": s.Reserved.System} {
		if share != (Share{}) && s.Kubelet[key] == "" && s.Kubelet["reservedMemory"] == "" {
			defaults[key] = fmt.Sprintf(`{"cpu":"%dm","memory":"%dMi"}`, share.MilliCPU, share.MemoryMiB)
		}
	}
	return defaults.dropIn()
}

const (
	// evictBelow is the host's available memory under which pods are evicted.
	evictBelow = 200 * mib
	// tolerated is an error in the kubelet's view that is not worth a restart.
	tolerated = 100 * mib
)

// Misleads reports whether a kubelet that allows for this much hidden memory is close to evicting too late or too
// early. Far from that it does not matter what the kubelet believes, so most hosts never restart it for this.
func (m Memory) Misleads(allowedFor int64) bool {
	missed := m.Hidden() - allowedFor
	// The lower of the two views. The pods' cache moves them apart a little all the time.
	left := min(m.Available, m.Available+missed)
	return max(missed, -missed) > max(tolerated, left/2) && left < evictBelow+min(max((m.Total-m.HugePages)/10, 256*mib), 4096*mib)
}

// EvictionFile has the kubelet allow for hidden memory. It is a soft threshold, because a hard one would also be taken
// from the Node's allocatable memory, and a restarted kubelet would then turn running pods away. There is none if the
// overlay has its own.
func (s Spec) EvictionFile(hidden int64) (f RuntimeFile, wanted bool) {
	const signal = `"memory.available"`
	data, _ := KubeletOverlay{
		"evictionSoft":            fmt.Sprintf(`{%s:"%dMi"}`, signal, (hidden+evictBelow)/mib),
		"evictionSoftGracePeriod": `{` + signal + `:"5s"}`,
	}.dropIn() // Both values are JSON.
	return RuntimeFile{Name: "kubelet.d/host-memory.conf", Data: data}, !strings.Contains(s.Kubelet["evictionSoft"], signal)
}
