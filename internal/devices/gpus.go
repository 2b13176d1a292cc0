package devices

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/inventory"
)

// The drivers with which pods can compute.
const (
	nvidiaDriver = "nvidia"
	amdDriver    = "amdgpu"
)

// Offer is what came of asking for NVIDIA's GPUs at the machine's start.
type Offer struct {
	// Spec is nil if there was a Failure, or no such GPU.
	Spec    []byte
	Failure string
}

// Problem says why the GPUs that NVIDIA's driver has are not offered to pods, if they are not.
func (o Offer) Problem(gpu v1alpha3.GPUInventory) string {
	if gpu.Driver != nvidiaDriver || o.Spec != nil {
		return ""
	}
	return cmp.Or(o.Failure, "the driver came after the machine's start; reboot the node")
}

var nvidiaNode = regexp.MustCompile(`"/dev/nvidia[0-9]+"`)

// count leaves out a GPU that has failed to start, which keeps its driver.
func (o Offer) count() int {
	return len(slices.Compact(slices.Sorted(slices.Values(nvidiaNode.FindAllString(string(o.Spec), -1)))))
}

// Require says why fewer than so many GPUs can be used.
func Require(least int, gpus []v1alpha3.GPUInventory, offer Offer) error {
	var amd, nvidia int
	var reasons []string
	for _, gpu := range gpus {
		switch problem := offer.Problem(gpu); {
		case gpu.Vendor == inventory.Intel || slices.Contains(reasons, problem):
		case problem != "":
			reasons = append(reasons, problem)
		case gpu.Driver == amdDriver:
			amd++
		case gpu.Driver == nvidiaDriver:
			nvidia++
		default:
			reasons = append(reasons, fmt.Sprintf("%s has %s for a driver", gpu.Address, cmp.Or(gpu.Driver, "nothing")))
		}
	}
	if offered := offer.count(); offered < nvidia {
		reasons, nvidia = append(reasons, fmt.Sprintf("nvidia-ctk found %d of %d", offered, nvidia)), offered
	}
	if amd+nvidia >= least {
		return nil
	}
	if len(reasons) == 0 {
		reasons = append(reasons, "the PCI bus has no more by NVIDIA or AMD")
	}
	return fmt.Errorf("usable GPUs: %d, and agent.minGPUs is %d; %s", amd+nvidia, least, strings.Join(reasons, "; "))
}
