package agent

import (
	"errors"
	"fmt"
	"regexp"
	"syscall"

	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/internal/programs/download"
	"github.com/berth-project/berth/internal/resolve"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/nspawn"
)

// The reasons that the agent gives, beside those of the controller's refusals. docs/troubleshooting.md explains each.
const (
	reasonAPIError              = "APIError"
	reasonAPIServerUnreachable  = "APIServerUnreachable"
	reasonCertificateNotIssued  = "CertificateNotIssued"
	reasonChecksumMismatch      = "ChecksumMismatch"
	reasonChecksumMissing       = "ChecksumMissing"
	reasonClockWrong            = "ClockWrong"
	reasonConfigurationPending  = "ConfigurationPending"
	reasonContainerdFailed      = "ContainerdFailed"
	reasonControllerUnreachable = "ControllerUnreachable"
	reasonControllerUntrusted   = "ControllerUntrusted"
	reasonCoreDNSFailed         = "CoreDNSFailed"
	reasonDiskFull              = "DiskFull"
	reasonDownloadNotFound      = "DownloadNotFound"
	reasonDownloadUnusable      = "DownloadUnusable"
	reasonEnrolmentFailed       = "EnrolmentFailed"
	reasonGPUsMissing           = "GPUsMissing"
	reasonHostMountFailed       = "HostMountFailed"
	reasonImageAccessDenied     = "ImageAccessDenied"
	reasonImageCorrupt          = "ImageCorrupt"
	reasonImageNotFound         = "ImageNotFound"
	reasonImagePullFailed       = "ImagePullFailed"
	reasonImageUnusable         = "ImageUnusable"
	reasonInvalidConfig         = "InvalidConfig"
	reasonInvalidSpec           = "InvalidSpec"
	reasonKeyUnavailable        = "KeyUnavailable"
	reasonKubeletFailed         = "KubeletFailed"
	reasonMachineFailed         = "MachineFailed"
	reasonModuleNotLoaded       = "ModuleNotLoaded"
	reasonModuleUnusable        = "ModuleUnusable"
	reasonNodeNotReady          = "NodeNotReady"
	reasonNotRegistered         = "NodeNotRegistered"
	reasonStagingFailed         = "StagingFailed"
	reasonStarting              = "Starting"
	reasonVersionSkew           = "VersionSkew"
)

const (
	needsPerson = true
	mayPass     = false
)

// causes turns errors into reasons. The first that matches is taken.
var causes = []struct {
	err         error
	reason      string
	needsPerson bool
}{
	{syscall.ENOSPC, reasonDiskFull, needsPerson},
	{syscall.EDQUOT, reasonDiskFull, needsPerson},
	{image.ErrNotFound, reasonImageNotFound, needsPerson},
	{image.ErrDenied, reasonImageAccessDenied, needsPerson},
	{image.ErrCorrupt, reasonImageCorrupt, needsPerson},
	{image.ErrPlatform, reasonImageUnusable, needsPerson},
	{nspawn.ErrMisplaced, reasonImageUnusable, needsPerson},
	{programs.ErrSettings, reasonInvalidSpec, needsPerson},
	{download.ErrNoChecksum, reasonChecksumMissing, needsPerson},
	{download.ErrMismatch, reasonChecksumMismatch, needsPerson},
	{download.ErrNotFound, reasonDownloadNotFound, needsPerson},
	{download.ErrRefused, reasonDownloadFailed, needsPerson},
	{download.ErrContent, reasonDownloadUnusable, needsPerson},
	{controllerlink.ErrKey, reasonKeyUnavailable, needsPerson},
	{controllerlink.ErrControllerUntrusted, reasonControllerUntrusted, needsPerson},
	{controllerlink.ErrControllerUnreachable, reasonControllerUnreachable, mayPass},
	{controllerlink.ErrAPIServerUnreachable, reasonAPIServerUnreachable, mayPass},
	{controllerlink.ErrClock, reasonClockWrong, mayPass},
	{controllerlink.ErrCertificate, reasonCertificateNotIssued, mayPass},
}

// classify is the one place where an error becomes something to report. It returns nil for nil.
func classify(err error, fallback string) *status.Problem {
	if err == nil {
		return nil
	}
	if p, ok := errors.AsType[*status.Problem](err); ok {
		return p
	}
	if refusal, ok := errors.AsType[*enroll.Refusal](err); ok {
		return newProblem(string(refusal.Reason), !refusal.Reason.Passing() && refusal.Reason != enroll.ReasonAwaitingApproval, "%v", err)
	}
	if _, ok := errors.AsType[resolve.Faults](err); ok {
		return newProblem(reasonInvalidSpec, needsPerson, "%v", err)
	}
	for _, c := range causes {
		if errors.Is(err, c.err) {
			return newProblem(c.reason, c.needsPerson, "%v", err)
		}
	}
	return newProblem(fallback, mayPass, "%v", err)
}

func newProblem(reason string, needsPerson bool, format string, args ...any) *status.Problem {
	return &status.Problem{Reason: reason, Message: clip(fmt.Sprintf(format, args...)), NeedsPerson: needsPerson}
}

// maxMessage keeps a Machine small, whatever a registry or a crashing program says.
const maxMessage = 1000

// volatile finds the random end of a temporary file's name, and a connection's own port. With them, the same failure
// would read differently each time, and be written to the cluster each time.
var volatile = regexp.MustCompile(`(/\.[A-Za-z.-]+)\d{6,}|:\d+(->)`)

func clip(message string) string {
	return brief.Clip(volatile.ReplaceAllString(message, "$1$2"), maxMessage)
}
