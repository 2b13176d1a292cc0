package v1alpha3

// KernelModule is a prebuilt module that hosts take from an OCI image and load before their kubelet starts.
type KernelModule struct {
	// Tells it from the others, and stands for ${MOD_NAME}.
	// +kubebuilder:validation:MaxLength=55
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][A-Za-z0-9_-]*$`
	Name string `json:"name"`
	// The image for mappings that name none. It may use ${KERNEL_FULL_VERSION}, ${KERNEL_XYZ} and ${MOD_NAME}.
	// +kubebuilder:validation:MaxLength=512
	ContainerImage string `json:"containerImage,omitempty"`
	// Which image serves which kernel. The first that matches is taken.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	KernelMappings []KernelMapping `json:"kernelMappings"`
	// What to load from the image, and how.
	Modprobe *ModprobeSpec `json:"modprobe,omitempty"`
	// The host's own modules to unload first, for mappings that name none. They come back when this one is unloaded.
	// +kubebuilder:validation:MaxItems=32
	InTreeModulesToRemove []string `json:"inTreeModulesToRemove,omitempty"`
	// A Secret of the type kubernetes.io/dockerconfigjson in berth-system. Its logins are tried before the cluster's.
	ImageRepoSecret *ModuleSecretReference `json:"imageRepoSecret,omitempty"`
}

// ModuleSecretReference names a Secret in berth-system.
type ModuleSecretReference struct {
	// The Secret's name.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
}

// KernelMapping picks kernels by what `uname -r` prints. It has either literal or regexp.
type KernelMapping struct {
	// One kernel, such as 6.1.0-40-amd64.
	// +kubebuilder:validation:MaxLength=64
	Literal string `json:"literal,omitempty"`
	// A regular expression in RE2's syntax. Without ^ and $, a part of the version is enough to match.
	// +kubebuilder:validation:MaxLength=256
	Regexp string `json:"regexp,omitempty"`
	// The image for those kernels, in place of the module's.
	// +kubebuilder:validation:MaxLength=512
	ContainerImage string `json:"containerImage,omitempty"`
	// The host's own modules to unload first on those kernels, in place of the module's list.
	// +kubebuilder:validation:MaxItems=32
	InTreeModulesToRemove []string `json:"inTreeModulesToRemove,omitempty"`
}

// ModprobeSpec says what to load from a module's image.
type ModprobeSpec struct {
	// The module to load, with all that it depends on. The default is the entry's name.
	ModuleName string `json:"moduleName,omitempty"`
	// Its parameters, each as KEY=VALUE or KEY.
	// +kubebuilder:validation:MaxItems=64
	Parameters []string `json:"parameters,omitempty"`
	// The folder of the image that holds lib/modules/KERNEL. The default is /opt.
	DirName string `json:"dirName,omitempty"`
	// A folder of the image in which the kernel is to look for firmware.
	FirmwarePath string `json:"firmwarePath,omitempty"`
	// An order that the modules' own dependencies do not give. It starts with moduleName, and the last is loaded first.
	// +kubebuilder:validation:MaxItems=32
	ModulesLoadingOrder []string `json:"modulesLoadingOrder,omitempty"`
}

// ModuleState is how far a host has come with a KernelModule.
type ModuleState string

// The states of a KernelModule on a host.
const (
	ModuleLoaded ModuleState = "Loaded"
	// ModulePending waits for its image, or for the machine's start.
	ModulePending ModuleState = "Pending"
	// ModuleUnmapped has no mapping for the running kernel.
	ModuleUnmapped ModuleState = "Unmapped"
	ModuleFailed   ModuleState = "Failed"
)

// KernelModuleStatus is one KernelModule on one host.
type KernelModuleStatus struct {
	// The entry's name in the configuration.
	// +kubebuilder:validation:MaxLength=55
	Name string `json:"name"`
	// Loaded, Pending, Unmapped or Failed.
	// +kubebuilder:validation:MaxLength=32
	State ModuleState `json:"state"`
	// The image for the running kernel.
	// +kubebuilder:validation:MaxLength=1024
	Image string `json:"image,omitempty"`
	// The digest that the image had when it was pulled.
	// +kubebuilder:validation:MaxLength=135
	ImageDigest string `json:"imageDigest,omitempty"`
	// The version that the loaded module declares.
	// +kubebuilder:validation:MaxLength=128
	Version string `json:"version,omitempty"`
	// Why it is not loaded, or would not be after a reboot.
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message,omitempty"`
}
