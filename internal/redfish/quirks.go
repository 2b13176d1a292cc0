package redfish

// quirk is one way in which BMCs depart from the standard or from each other.
type quirk struct {
	// seen names the BMCs that show it, and trees the recordings that do.
	seen  string
	trees []string
	// does is the BMC's behaviour, and berth the answer to it.
	does, berth string

	// makers limits the answer to these manufacturers or BMC vendors. Most answers are harmless, and apply to all.
	makers []string
	// words are the message IDs, or parts of messages, by which an error shows the quirk.
	words []string
	// means is the kind of any error with one of the words. The first quirk that matches decides.
	means error
}

type quirkName int

const (
	severalSystems quirkName = iota
	fewSessions
	forgottenSession
	loginElsewhere
	noSessions
	etagForms
	etagOnAction
	resetTypesDiffer
	resetTypesJoined
	busyAsRefusal
	wholeOverride
	overrideStays
	settingsObject
	usbCD
	slotElsewhere
	insertByPatch
	insertBodies
	staleMedia
	pickyURL
	lateAnswer
	needsLicence
	poorInventory
	rsaKeyExchange
)

// quirks is all that Berth knows of particular BMCs. Each entry has a test, and a row in docs/bare-metal.md.
var quirks = [...]quirk{
	severalSystems: {
		seen: "NVIDIA, Lenovo GB300, Dell XR4000", trees: []string{"nvidia-dgx-ami", "nvidia-gb200-openbmc"},
		does:  "Lists a GPU baseboard or witness node beside the host, in any order",
		berth: "Takes `deviceID`, or the one system that can be reset and booted; otherwise lists the candidates",
	},
	fewSessions: {
		seen:  "Dell iDRAC",
		does:  "Has few sessions, and answers 503 RAC0218 while they are taken",
		berth: "Keeps one and always closes it; reports a full pool as such",
		words: []string{"RAC0218", "SessionLimitExceeded", "CreateLimitReachedForResource", "maximum number of user sessions"},
		means: ErrSessionsFull,
	},
	forgottenSession: {
		seen:  "Any, after a restart",
		does:  "Forgets its sessions",
		berth: "Logs in once more on a 401",
	},
	loginElsewhere: {
		seen:  "Dell iDRAC8",
		does:  "Keeps sessions at `/redfish/v1/Sessions`",
		berth: "Follows `Links.Sessions` of the service root",
	},
	noSessions: {
		seen:  "Emulators and gateways",
		does:  "Has no sessions",
		berth: "Uses Basic authentication",
	},
	etagForms: {
		seen: "AMI, Lenovo SR655, others", trees: []string{"hpe-ilo5", "dell-idrac9-fw6"},
		does:  "Demands If-Match on PATCH, or refuses a weak, strong, empty or any tag; compression changes the tag",
		berth: "Never compresses; sends the tag as read, then read afresh, then strong, then none, then `*`",
		words: []string{"Precondition", "If-Match", "ETag"},
	},
	etagOnAction: {
		seen:  "Dell iDRAC10",
		does:  "Refuses If-Match on an action",
		berth: "Sends it only with PATCH",
	},
	resetTypesDiffer: {
		seen: "Dell iDRAC8 and 9, HPE Cray", trees: []string{"supermicro", "hpe-cray-ex235a"},
		does:  "Lacks reset types, lists them only in ActionInfo, or resets hard on `GracefulRestart`",
		berth: "Reads both lists; never asks for a restart, only for off and on",
		words: []string{"NotSupported", "NotInList"},
	},
	resetTypesJoined: {
		seen: "Supermicro SYS-510T", trees: []string{"supermicro-bmclib"},
		does:  "Lists `GracefulShutdownGracefulRestart` as one reset type",
		berth: "Reads it as two",
	},
	busyAsRefusal: {
		seen:  "Dell iDRAC, HPE iLO",
		does:  "Answers 400 or 409 when it is only busy, as during POST",
		berth: "Goes by the message ID, and tries again within the operation's deadline",
		words: []string{
			"ActionParameterValueConflict", "InvalidOperationForSystemState", "UnableToModifyDuringSystemPOST", "SYS518",
			"ServiceTemporarilyUnavailable", "ResourceNotReadyRetry",
		},
		means: ErrBusy,
	},
	wholeOverride: {
		seen: "Supermicro, AMI, ASRock Rack", trees: []string{"nvidia-dgx-ami"},
		does:   "Misreads a partial boot override, changes the boot mode with it, or refuses unchanged fields",
		berth:  "Sends target and duration, then the mode too, then only what differs; reads all three back",
		makers: []string{"AMI", "ASRock"},
	},
	overrideStays: {
		seen:  "Emulators, others",
		does:  "Cannot disable a boot override",
		berth: "Overrides to `Hdd` instead",
	},
	settingsObject: {
		seen: "Nokia, Dell iDRAC10, Lenovo", trees: []string{"nvidia-dgx-ami", "nvidia-gb200-openbmc", "lenovo-xcc"},
		does:  "Takes the override only in a settings object, or has one that refuses it",
		berth: "Gives that object the fields that it has, and turns to the system if it refuses",
	},
	usbCD: {
		seen: "Supermicro", trees: []string{"supermicro"},
		does:   "Calls the virtual CD `UsbCd`, but `Cd` on the ARS-111GL-NHR",
		berth:  "Prefers `UsbCd` where Supermicro lists it; `mediaBootTarget` overrules that",
		makers: []string{"Supermicro"},
	},
	slotElsewhere: {
		seen: "Dell, Cisco, OpenBMC", trees: []string{"dell-idrac9-fw6", "hpe-ilo5", "nvidia-gb200-openbmc"},
		does:  "Has drives under the system or the manager, some for DVDs or the console only",
		berth: "Tries the system's CD and DVD drives, then the manager's, until one takes the image",
	},
	insertByPatch: {
		seen: "Lenovo XCC", trees: []string{"lenovo-xcc"},
		does:  "Has no insert or eject action",
		berth: "Uses PATCH, with `Inserted`",
	},
	insertBodies: {
		seen:  "Supermicro X11 and X12, Nokia, HPE iLO",
		does:  "Refuses or demands parameters of an insert, or an eject without a body",
		berth: "Sends `Image` alone, adds what ActionInfo or an error names, and ejects with `{}`",
	},
	staleMedia: {
		seen:  "Supermicro, Lenovo SR635",
		does:  "Shows media after an eject, or answers before the mount has ended",
		berth: "Ejects, waits for an empty drive, inserts, follows the task and reads the drive back",
	},
	pickyURL: {
		seen:  "Supermicro X12, others",
		does:  "Refuses a URL with `?` or `=`, or without `.iso` at its end",
		berth: "Uses no such URL",
	},
	lateAnswer: {
		seen:  "Dell, others",
		does:  "Answers 404 for a new task, or carries out a request after the client gave up",
		berth: "Waits for the task to appear; reads the state before it repeats an order",
	},
	needsLicence: {
		seen:  "Supermicro, HPE iLO",
		does:  "Refuses a feature that has no licence, with 403 or 400",
		berth: "Shows the message, and does not log in again",
		words: []string{"License", "Licence"},
		means: ErrUnsupported,
	},
	poorInventory: {
		seen: "Cisco UCS, HPE Cray, NVIDIA GB200", trees: []string{"hpe-cray-ex235a", "nvidia-gb200-openbmc", "lenovo-xcc"},
		does:  "Lists no network cards, cards without a MAC, or its own link to the host",
		berth: "Leaves those out of a probe; operations use only the MACs of the Machine",
	},
	rsaKeyExchange: {
		seen:  "H3C, other old TLS stacks",
		does:  "Has only RSA key exchange",
		berth: "Offers it with `legacyTLS`, which the error suggests",
	},
}
