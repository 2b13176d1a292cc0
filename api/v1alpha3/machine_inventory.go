package v1alpha3

// The most entries that an Inventory's lists hold, and the longest of its texts.
const (
	MaxInventoryDisks = 64
	MaxInventoryNICs  = 32
	MaxInventoryGPUs  = 32
	MaxInventoryText  = 128
)

// InventoryText is what firmware or a driver calls something, cut to fit.
// +kubebuilder:validation:MaxLength=128
type InventoryText string

// InventoryNumber is a count or a size.
// +kubebuilder:validation:Minimum=0
// +kubebuilder:validation:Maximum=9007199254740991
type InventoryNumber int64

// Inventory is a host's hardware and OS, as its agent reports them. What the host does not tell is left out.
type Inventory struct {
	// The maker of the computer.
	Vendor InventoryText `json:"vendor,omitempty"`
	// Its product name.
	Model InventoryText `json:"model,omitempty"`
	// Its serial number.
	Serial InventoryText `json:"serial,omitempty"`
	// Its processors.
	CPU CPUInventory `json:"cpu,omitempty,omitzero"`
	// The memory that the kernel manages.
	MemoryBytes InventoryNumber `json:"memoryBytes,omitempty"`
	// Its own disks, without those that are reached over the network or made of others.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Disks []DiskInventory `json:"disks,omitempty"`
	// Its network cards, without virtual functions and software links.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	NICs []NICInventory `json:"nics,omitempty"`
	// Its PCI GPUs by NVIDIA, AMD and Intel.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	GPUs []GPUInventory `json:"gpus,omitempty"`
	// The host's own OS, which is not the node image's.
	OS InventoryText `json:"os,omitempty"`
	// The running kernel, as `uname -r` prints it.
	Kernel InventoryText `json:"kernel,omitempty"`
	// The major version of the host's systemd.
	Systemd InventoryText `json:"systemd,omitempty"`
	// True while an update of the host's OS waits for a reboot.
	RebootRequired bool `json:"rebootRequired,omitempty"`
	// What shows that.
	RebootReason InventoryText `json:"rebootReason,omitempty"`
}

// CPUInventory describes a host's processors together.
type CPUInventory struct {
	// The name of the first.
	Model InventoryText `json:"model,omitempty"`
	// amd64 or arm64.
	Architecture InventoryText `json:"architecture,omitempty"`
	// How many packages there are.
	Sockets InventoryNumber `json:"sockets,omitempty"`
	// The physical cores of all of them.
	Cores InventoryNumber `json:"cores,omitempty"`
	// The hardware threads that are online, which Kubernetes counts as CPUs.
	Threads InventoryNumber `json:"threads,omitempty"`
}

// DiskInventory describes one disk.
type DiskInventory struct {
	// Its name below /dev, which may change at a reboot.
	Name InventoryText `json:"name"`
	// Its product name.
	Model InventoryText `json:"model,omitempty"`
	// Its serial number.
	Serial InventoryText `json:"serial,omitempty"`
	// Its capacity.
	SizeBytes InventoryNumber `json:"sizeBytes,omitempty"`
	// True if the kernel takes it for a spinning disk.
	Rotational bool `json:"rotational,omitempty"`
}

// NICInventory describes one network port.
type NICInventory struct {
	// The link's name.
	Name InventoryText `json:"name"`
	// Its hardware address.
	MAC InventoryText `json:"mac,omitempty"`
	// The kernel's driver.
	Driver InventoryText `json:"driver,omitempty"`
	// Its speed in Mbit/s, while it has a link.
	SpeedMbps InventoryNumber `json:"speedMbps,omitempty"`
}

// GPUInventory describes one GPU.
type GPUInventory struct {
	// Its PCI address, such as 0000:3b:00.0.
	Address InventoryText `json:"address"`
	// NVIDIA, AMD or Intel.
	Vendor InventoryText `json:"vendor,omitempty"`
	// Its PCI vendor and device ID, such as 10de:20b5.
	ID InventoryText `json:"id,omitempty"`
	// Its product name, where the driver tells it.
	Model InventoryText `json:"model,omitempty"`
	// The driver that has claimed it, if one has.
	Driver InventoryText `json:"driver,omitempty"`
	// Why Berth does not offer it to pods, although it has its driver.
	Problem InventoryText `json:"problem,omitempty"`
}
