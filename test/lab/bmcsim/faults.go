package bmcsim

import (
	"net/http"
	"time"
)

// Faults are the ways in which real BMCs depart from the standard, or fail.
// Those that begin "the next" count down as they strike.
type Faults struct {
	// Dead cuts every connection, old or new, without an answer.
	Dead bool
	// RSAOnly offers TLS 1.2 with RSA key exchange, and nothing else.
	RSAOnly bool

	// SessionLimit is the size of the session pool; 0 means 8. See also FillSessions.
	SessionLimit int
	// OldSessionsPath keeps sessions at /redfish/v1/Sessions.
	OldSessionsPath bool

	ETags ETags
	// GzipChangesETag compresses for a client that allows it, under a tag that If-Match refuses.
	GzipChangesETag bool
	// StaleETags is how many of the next PATCHes find that their resource has just changed.
	StaleETags int
	// NoIfMatchOnActions answers 412 to an action that has the header.
	NoIfMatchOnActions bool

	// Busy is how many of the next orders are refused with BusyAs.
	Busy   int
	BusyAs Busy
	// POST is how long after power-on the boot override cannot be changed.
	POST time.Duration
	// LostReplies is how many of the next orders are carried out and never answered.
	LostReplies int
	// LostOrders is how many of the next orders are neither carried out nor answered.
	LostOrders int
	// Slow holds each order that long, and then carries it out even if the client has left.
	Slow time.Duration
	// Unlicensed answers 403 OemLicenseNotPassed for paths that contain it, such as "VirtualMedia".
	Unlicensed string
	// Missing answers 404 for paths that contain it, such as "EthernetInterfaces".
	Missing string

	// IgnoreShutdown is a host that stays on after a graceful shutdown was accepted.
	IgnoreShutdown bool
	// IgnorePower accepts every reset and does nothing.
	IgnorePower bool
	// RefuseSamePower answers 409 to a reset that asks for the present state.
	RefuseSamePower bool

	// WholeOverride refuses an override without all of target, enabled and mode.
	WholeOverride bool
	// PartialOverrideIsOnce takes a target that comes without enabled as Once.
	PartialOverrideIsOnce bool
	// OverrideFlipsMode switches to Legacy when an override comes without the mode.
	OverrideFlipsMode bool
	// RefuseSameMode refuses an override that names the mode already set.
	RefuseSameMode bool
	// RefuseDisabled refuses to disable the override.
	RefuseDisabled bool
	// IgnoreOverride accepts an override and keeps the old one.
	IgnoreOverride bool
	// OnceSticks does not clear a one-time override at the boot.
	OnceSticks bool
	// BootInSettings takes the override only in the settings object, which it
	// adds if the tree has none. Until the next boot it shows only there.
	BootInSettings bool
	// SettingsReadOnly refuses the override in the settings object.
	SettingsReadOnly bool
	// VirtualCD is the target that boots the virtual media; it is "Cd" if empty.
	// Under the other of "Cd" and "UsbCd" the host finds no disc.
	VirtualCD string

	// ConsoleSlots are the IDs of media slots that answer 405 to every order.
	ConsoleSlots []string
	// InsertRefuses and InsertNeeds name fields of an insert's body, such as "Inserted" or "UserName".
	InsertRefuses, InsertNeeds []string
	// EjectNeedsBody refuses an eject without a JSON object.
	EjectNeedsBody bool
	// RefuseEmptyEject refuses to eject from an empty slot.
	RefuseEmptyEject bool
	// PickyURL refuses an image whose URL has "?" or "=", or does not end in ".iso".
	PickyURL bool
	// StaleEject is for how many reads after an eject the slot still looks full, and takes no insert.
	StaleEject int
	// KeepImageName leaves the last URL in an empty slot.
	KeepImageName bool
	// HideImageName shows no URL in a full slot.
	HideImageName bool
	// InsertTask answers an insert at once with a task, which ends after that
	// many polls, and only then mounts the image or fails.
	InsertTask int
	// EarlyTask404 is how many of the next polls of a task find nothing.
	EarlyTask404 int
}

// SetFaults changes the faults of a running BMC.
func (b *BMC) SetFaults(change func(*Faults)) { b.locked(func() { change(&b.faults) }) }

// strikes uses up one of a counted fault.
func strikes(count *int) bool {
	if *count <= 0 {
		return false
	}
	*count--
	return true
}

// ETags is how a BMC treats entity tags. Unless it says otherwise, a resource
// has a weak tag in both its header and its body. An empty If-Match never passes.
type ETags int

// The habits with entity tags.
const (
	ETagOptional ETags = iota // If-Match is checked if it is sent
	ETagRequired              // it must be sent, exactly as it was given
	ETagInBody                // likewise, and the tag is only in @odata.etag
	ETagStrong                // it must be sent, without the "W/" that it was given with
	ETagRefused               // tags are given, and any If-Match is refused
	ETagAbsent                // no tags are given, and any If-Match is refused
)

// Busy is a vendor's way to say "not now".
type Busy int

// The busy answers.
const (
	BusyUnavailable Busy = iota // 503 ServiceTemporarilyUnavailable
	BusyConflict                // 409 ActionParameterValueConflict, from iDRAC 10
	BusyNotReady                // 400 SYS518, from iDRAC
	BusySystemState             // 400 InvalidOperationForSystemState, from iLO
	BusyInPOST                  // 400 UnableToModifyDuringSystemPOST, from iLO
)

func (k Busy) reply() reply {
	switch k {
	case BusyConflict:
		return refuse(http.StatusConflict, base+"ActionParameterValueConflict", "A parameter of the action conflicts with the present state.")
	case BusyNotReady:
		return refuse(http.StatusBadRequest, "IDRAC.2.8.SYS518", "iDRAC is not ready.")
	case BusySystemState:
		return terse(http.StatusBadRequest, "iLO.2.15.InvalidOperationForSystemState")
	case BusyInPOST:
		return terse(http.StatusBadRequest, "iLO.2.15.UnableToModifyDuringSystemPOST")
	default:
		return refuse(http.StatusServiceUnavailable, base+"ServiceTemporarilyUnavailable", "The service is unavailable for a moment.", "1")
	}
}
