package v1alpha3

// The values of PXESpec.BootProtocol.
const (
	PXEBootProtocolPXE          = "PXE"
	PXEBootProtocolHTTP         = "HTTP"
	PXEBootProtocolVirtualMedia = "VirtualMedia"
	DefaultPXEBootProtocol      = PXEBootProtocolPXE
)

// The values of PXESpec.Architecture.
const (
	PXEArchitectureAMD64   = "amd64"
	PXEArchitectureARM64   = "arm64"
	DefaultPXEArchitecture = PXEArchitectureAMD64
)

// PXESpec tells how to install an OS on bare metal.
//
// +kubebuilder:validation:XValidation:rule="has(self.redfish) || !has(self.bootProtocol) || self.bootProtocol != 'VirtualMedia'",message="VirtualMedia requires redfish"
type PXESpec struct {
	// The OCI image that carries the disk, as /disk/disk.img.gz. host.image and the configuration's win over it.
	Image string `json:"image"`
	// A Docker config Secret with the login for image.
	PullSecretRef *NamespacedSecretReference `json:"pullSecretRef,omitempty"`
	// The host's processor.
	// +kubebuilder:validation:Enum=amd64;arm64
	// +kubebuilder:default=amd64
	Architecture string `json:"architecture,omitempty"`
	// The OCI image with the boot loader and installer, in place of the cluster's default.
	NetbootImage string `json:"netbootImage,omitempty"`
	// A Docker config Secret with the login for netbootImage, and of no use without it.
	NetbootPullSecretRef *NamespacedSecretReference `json:"netbootPullSecretRef,omitempty"`
	// How the host gets to the installer: PXE (DHCP and TFTP), HTTP (UEFI HTTP boot) or VirtualMedia (an ISO that
	// the BMC mounts, which needs redfish).
	// +kubebuilder:validation:Enum=PXE;HTTP;VirtualMedia
	// +kubebuilder:default=PXE
	BootProtocol string `json:"bootProtocol,omitempty"`
	// The host's network cards and their addresses, for the installer and for the new OS. PXE and HTTP need one.
	// +kubebuilder:validation:MaxItems=16
	DHCPLeases []DHCPLease `json:"dhcpLeases,omitempty"`
	// The device to overwrite, best given under /dev/disk/by-id. Without it the installer takes the only disk
	// that is eligible, and refuses if there are several.
	TargetDisk string `json:"targetDisk,omitempty"`
	// The host's BMC.
	Redfish *RedfishSpec `json:"redfish,omitempty"`
	// Your own settings for the first boot.
	CloudInit *CloudInitSpec `json:"cloudInit,omitempty"`
}

// TargetArchitecture returns the architecture with its default applied. The spec may be nil.
func (p *PXESpec) TargetArchitecture() string {
	if p == nil || p.Architecture == "" {
		return DefaultPXEArchitecture
	}
	return p.Architecture
}

// TargetBootProtocol returns the boot protocol with its default applied. The spec may be nil.
func (p *PXESpec) TargetBootProtocol() string {
	if p == nil || p.BootProtocol == "" {
		return DefaultPXEBootProtocol
	}
	return p.BootProtocol
}

// DHCPLease names one network card, and gives it a fixed address.
type DHCPLease struct {
	// The address for the card. Leave it out where another DHCP server gives it one.
	IPv4 string `json:"ipv4,omitempty"`
	// The card's hardware address.
	MAC string `json:"mac"`
	// The network's mask, such as 255.255.255.0. It is needed with ipv4.
	SubnetMask string `json:"subnetMask,omitempty"`
	// The network's router.
	Gateway string `json:"gateway,omitempty"`
	// The name servers to use.
	DNS []string `json:"dns,omitempty"`
}

// RedfishSpec is a login on a BMC.
type RedfishSpec struct {
	// The BMC's address, up to but without /redfish/v1.
	URL string `json:"url"`
	// The account to log in as.
	Username string `json:"username"`
	// Which system to control, where the BMC has several.
	// +kubebuilder:default="1"
	DeviceID string `json:"deviceID,omitempty"`
	// Where the account's password is kept.
	PasswordRef RedfishPasswordSelector `json:"passwordRef"`
	// The SHA-256 fingerprint of the BMC's certificate, as `kubectl berth bmc probe` prints it. It wins over the one
	// pinned in the status.
	// +kubebuilder:validation:MaxLength=102
	// +kubebuilder:validation:Pattern=`^([sS][hH][aA]256:)?[0-9a-fA-F]{2}(:?[0-9a-fA-F]{2}){31}$`
	CertFingerprint string `json:"certFingerprint,omitempty"`
	// Also offers TLS suites with RSA key exchange, which are all that some old BMCs have. The pin holds all the same.
	LegacyTLS bool `json:"legacyTLS,omitempty"`
	// The boot target that stands for virtual media, where Berth's own choice is wrong.
	// +kubebuilder:validation:Enum=Cd;UsbCd
	MediaBootTarget string `json:"mediaBootTarget,omitempty"`
}

// CloudInitSpec is the operator's share of a host's cloud-init data.
type CloudInitSpec struct {
	// Where the user data is kept, for instance a #cloud-config document.
	UserDataConfigMapRef *ConfigMapKeySelector `json:"userDataConfigMapRef,omitempty"`
}
