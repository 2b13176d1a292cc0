package sshinstall

import (
	"errors"
	"fmt"
	"slices"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/sshinstall/remote"
)

// The reasons of SSHReachable while it is False.
const (
	reasonInvalidSpec    = "InvalidSpec"
	reasonKeyUnavailable = "KeyUnavailable"
	reasonUnreachable    = "Unreachable"
	reasonHostKeyChanged = "HostKeyChanged"
	reasonLoginRefused   = "LoginRefused"
)

// Its reasons once the login has worked.
const (
	reasonLoggedIn      = "LoggedIn"
	reasonNoRoot        = "NoRoot"
	reasonInstallFailed = "InstallFailed"
	reasonNotEnrolled   = "NotEnrolled"
	reasonInstalled     = "Installed"
)

// maxMessage keeps a Machine small, whatever its host prints.
const maxMessage = 1500

// outcome is how far an attempt got. As an error, it is a failure whose reason is known.
type outcome struct{ reason, message string }

func (o outcome) Error() string { return o.message }

func (o outcome) reachable() bool {
	return slices.Contains([]string{reasonLoggedIn, reasonNoRoot, reasonInstallFailed, reasonNotEnrolled, reasonInstalled}, o.reason)
}

// explain is the one place where an error becomes something to report.
func (in *Installer) explain(m *v1alpha3.Machine, err error) outcome {
	o := outcome{reasonUnreachable, err.Error()}
	changed, keyChanged := errors.AsType[*remote.KeyChangedError](err)
	switch {
	case errors.As(err, &o):
	case keyChanged:
		patch := fmt.Sprintf(`{"fingerprint":%q}`, changed.Shown)
		if errors.As(err, new(remote.BastionError)) {
			patch = `{"bastion":` + patch + `}`
		}
		o = outcome{reasonHostKeyChanged, fmt.Sprintf("%v, so nothing was sent. If it is the right server (compare `ssh-keygen -lf` "+
			"of its /etc/ssh/ssh_host_*_key.pub), accept the new key with: %s", err,
			in.Kubectl("patch", "machine", m.Name, "--type", "merge", "-p", `{"spec":{"ssh":`+patch+`}}`))}
	case errors.Is(err, remote.ErrAgent):
		o.reason = reasonKeyUnavailable
		if !in.UseAgent {
			o.message = "spec.ssh has no privateKeyRef, and " + o.message
		}
	case errors.Is(err, remote.ErrLoginRefused):
		o.reason = reasonLoginRefused
	case errors.Is(err, remote.ErrNoRoot):
		o.reason = reasonNoRoot
	}
	o.message = oneLine(o.message)
	return o
}

// oneLine keeps what a host wrote short, and from steering a terminal. It cuts the middle, since the cause comes last.
func oneLine(text string) string {
	runes := []rune(brief.OneLine(text))
	if len(runes) > maxMessage {
		return string(runes[:maxMessage/3]) + "…" + string(runes[len(runes)-2*maxMessage/3+1:])
	}
	return string(runes)
}
