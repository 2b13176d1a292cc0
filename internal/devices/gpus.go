package devices

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/inventory"
)

// The drivers with which pods can compute.
const (
	nvidiaDriver = "nvidia"
	amdDriver    = "amdgpu"
)

// Require says why fewer than so many GPUs can be used. nvidiaFailure is why NVIDIA's are not offered, if they are not.
func Require(least int, gpus []v1alpha3.GPUInventory, nvidiaFailure string) error {
	usable, reasons := 0, []string{}
	for _, gpu := range gpus {
		switch {
		case gpu.Vendor == inventory.Intel:
		case gpu.Driver == amdDriver || (gpu.Driver == nvidiaDriver && nvidiaFailure == ""):
			usable++
		case gpu.Driver == nvidiaDriver:
			if !strings.Contains(strings.Join(reasons, ""), nvidiaFailure) {
				reasons = append(reasons, nvidiaFailure)
			}
		default:
			reasons = append(reasons, fmt.Sprintf("%s has %s for a driver", gpu.Address, cmp.Or(gpu.Driver, "nothing")))
		}
	}
	if usable >= least {
		return nil
	}
	if len(reasons) == 0 {
		reasons = append(reasons, "the PCI bus has no more by NVIDIA or AMD")
	}
	return fmt.Errorf("usable GPUs: %d, and agent.minGPUs is %d; %s", usable, least, strings.Join(reasons, "; "))
}
