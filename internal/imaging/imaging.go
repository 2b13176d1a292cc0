// Package imaging is the protocol between the installer and the metal controller. A netboot image and a controller may
// be of different releases, so fields are only ever added.
//
// The installer finds a Ticket on its kernel's command line. It sends each request to Ticket.Server over TLS, trusting
// only Ticket.Pin, with Ticket.Secret as a bearer token. Every request is safe to repeat. An answer of 5xx or 429, or
// none, means "again shortly"; any other failure has a Refusal as its body, and ends the installation.
package imaging

import (
	"net/netip"

	"github.com/berth-project/berth/internal/enroll"
)

// The paths, in the order of their use. All but PathDisk take a POST of JSON.
const (
	// PathHello takes a Hello and answers with a Plan.
	PathHello = "/v1/hello"
	// PathClaim takes a Claim and answers with a Seed. Only after that answer may a disk be written to.
	PathClaim = "/v1/claim"
	// PathDisk serves the gzip stream of the disk image, with Range, also ahead of the claim.
	PathDisk = "/v1/disk"
	// PathProgress takes a Progress, every few seconds.
	PathProgress = "/v1/progress"
	// PathEnd takes an End and answers with a Leave. It is repeated until that allows the reboot.
	PathEnd = "/v1/end"
	// PathFirstBoot takes plain text from the new OS, with Reporter.Secret as the bearer token: one of the FirstBoot
	// words on the first line, and then what there is to tell. A status of 410 asks for no more.
	PathFirstBoot = "/v1/first-boot"
)

// The words that open a report to PathFirstBoot. They tell how cloud-init or Ignition stands.
const (
	FirstBootRunning = "running"
	FirstBootDone    = "done"
	FirstBootError   = "error"
)

// MaxRequest is the most bytes in the body of a request.
const MaxRequest = 64 << 10

// Hello says which host the installer finds itself on, so that the wrong one is refused before it loses anything.
type Hello struct {
	// BootID is the kernel's.
	BootID       string `json:"bootID"`
	Version      string `json:"version"`
	Architecture string `json:"architecture"`
	// MACs are those of all cards, in lower case with colons.
	MACs []string `json:"macs"`
	// EKHash is empty if there is no usable TPM, and TPMError then says why.
	EKHash   enroll.Hash `json:"ekHash,omitempty"`
	TPMError string      `json:"tpmError,omitempty"`
}

// Plan is what to write, and where.
type Plan struct {
	// TargetDisk is empty if the installer is to take the only eligible disk.
	TargetDisk string `json:"targetDisk,omitempty"`
	Image      Image  `json:"image"`
	// SeedSize is the room that the Seed needs on the disk, behind the image.
	SeedSize int64 `json:"seedSize,omitempty"`
	// Ignition says that the Seed will be an Ignition config, so that an image with no place for one is refused before
	// the claim.
	Ignition bool `json:"ignition,omitempty"`
}

// Image describes what PathDisk serves.
type Image struct {
	// Size and SHA256, in hexadecimal, are of the gzip stream.
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// DiskSize is what the stream inflates to.
	DiskSize int64 `json:"diskSize"`
}

// Claim asks for leave to overwrite a disk.
type Claim struct {
	BootID string `json:"bootID"`
	// Disk is the most lasting of its paths, which Plan.TargetDisk would accept.
	Disk string `json:"disk"`
	// Description gives its size and model, for people.
	Description string `json:"description"`
}

// Seed is what the new OS reads at its first boot. One of its fields is set.
type Seed struct {
	// NoCloud holds the files of cloud-init's CIDATA volume.
	NoCloud  []File `json:"noCloud,omitempty"`
	Ignition []byte `json:"ignition,omitempty"`
}

// File is a file of a Seed.
type File struct {
	Name    string `json:"name"`
	Content []byte `json:"content"`
}

// Progress tells how many bytes of Image.DiskSize are written.
type Progress struct {
	BootID  string `json:"bootID"`
	Written int64  `json:"written"`
}

// End is the installer's last word. Without a Reason, the disk is written and synced, partition table and all.
type End struct {
	BootID  string `json:"bootID"`
	Reason  Reason `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// Leave allows the reboot once it can no longer lead back to the installer.
type Leave struct {
	Reboot bool `json:"reboot"`
}

// Refusal is the body of a failed request.
type Refusal struct {
	Message string `json:"message"`
}

func (r *Refusal) Error() string { return r.Message }

// Reason is why an installation failed. It becomes the reason of the operation's Completed condition.
type Reason string

// The reasons.
const (
	// ReasonNoDisk says that the target is missing or unfit, or that not exactly one disk is eligible.
	ReasonNoDisk       Reason = "NoDisk"
	ReasonDiskTooSmall Reason = "DiskTooSmall"
	// ReasonImageUnusable says that the image is corrupt or cut short, or cannot take the Seed.
	ReasonImageUnusable Reason = "ImageUnusable"
	ReasonWriteFailed   Reason = "WriteFailed"
	// ReasonInstallFailed stands for any other cause.
	ReasonInstallFailed Reason = "InstallFailed"
)

// Link is the setting of one network card.
type Link struct {
	// MAC is in lower case, with colons.
	MAC string `json:"mac"`
	// Address is not valid where the card is to ask for one by DHCP.
	Address netip.Prefix `json:"address,omitzero"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	DNS     []netip.Addr `json:"dns,omitempty"`
}

// Reporter tells the new OS where to report on its first boot.
type Reporter struct {
	// Server and Pin are as in a Ticket.
	Server string
	Pin    enroll.Hash
	Secret string
}
