package redfish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	schema "github.com/stmcginnis/gofish/redfish"
)

// Source is where a host gets its installer.
type Source int

// The sources.
const (
	Network Source = iota + 1 // PXE
	HTTP                      // UEFI HTTP boot
	Media                     // virtual media
)

// Boot says how a host is to start.
type Boot struct {
	Source Source
	// URL is for HTTP. A BMC without HttpBootUri leaves it to DHCP.
	URL string
	// MediaTarget, if set, is the boot target for Media, in place of Berth's choice.
	MediaTarget string
}

const (
	targetNone  = string(schema.NoneBootSourceOverrideTarget)
	targetPXE   = string(schema.PxeBootSourceOverrideTarget)
	targetHTTP  = string(schema.UefiHTTPBootSourceOverrideTarget)
	targetCD    = string(schema.CdBootSourceOverrideTarget)
	targetDisk  = string(schema.HddBootSourceOverrideTarget)
	targetUSBCD = "UsbCd"

	once       = string(schema.OnceBootSourceOverrideEnabled)
	continuous = string(schema.ContinuousBootSourceOverrideEnabled)
	disabled   = string(schema.DisabledBootSourceOverrideEnabled)

	uefi = string(schema.UEFIBootSourceOverrideMode)
)

// CanBoot tells from reading alone if the BMC lacks what a boot needs, so that no host is shut down in vain.
func (s *System) CanBoot(ctx context.Context, boot Boot) error {
	boot.MediaTarget = targetCD // Which targets there are for media may depend on what is inserted.
	state, _, err := s.chooseTarget(ctx, boot)
	if err == nil && boot.Source == Media {
		_, err = s.drives(ctx, state.system)
	}
	return err
}

func (s *System) chooseTarget(ctx context.Context, boot Boot) (state bootState, target string, err error) {
	if state, err = s.bootState(ctx); err != nil {
		return state, "", err
	}
	// An operator who names the target knows better than the list.
	named := boot.Source == Media && boot.MediaTarget != ""
	switch target = s.target(state, boot); {
	case !state.overridable():
		err = unsupported("the system %s has no boot override", state.system.ID)
	case target == "":
		err = errors.New("no boot source was given")
	case !named && !allows(state.targets(), target):
		err = unsupported("the boot target %s is not among: %s", target, list(state.targets()))
	}
	return state, target, err
}

// BootOnce makes the host's next start a UEFI boot from a source, and reads the setting back. It works best while
// the host is off.
func (s *System) BootOnce(ctx context.Context, boot Boot) error {
	state, target, err := s.chooseTarget(ctx, boot)
	if err != nil {
		return err
	}
	want := override{Target: target, Enabled: once}
	if state.system.Boot.Mode.present || state.settings.Mode.present {
		want.Mode = uefi
	}
	if boot.Source == HTTP && (state.system.Boot.URI.present || state.settings.URI.present) {
		want.URI = boot.URL
	}
	err = s.setOverride(ctx, state, want)
	if refused(err) && want.URI != "" && state.system.Boot.URI.value == "" && state.settings.URI.value == "" {
		want.URI = "" // No older URL is in the way, so DHCP can give it.
		err = s.setOverride(ctx, state, want)
	}
	if err != nil {
		return fmt.Errorf("setting the boot target %s: %w", want.Target, err)
	}
	return nil
}

func (s *System) target(state bootState, boot Boot) string {
	switch boot.Source {
	case Network:
		return targetPXE
	case HTTP:
		return targetHTTP
	case Media:
		offered := state.targets()
		if slices.Contains(offered, targetUSBCD) && (s.has(state.system, usbCD) || !slices.Contains(offered, targetCD)) {
			return cmp.Or(boot.MediaTarget, targetUSBCD)
		}
		return cmp.Or(boot.MediaTarget, targetCD)
	}
	return ""
}

// BootFromDisk removes any boot override, and reads the setting back. If the BMC will not have that, it falls back
// to an override that names the disk.
func (s *System) BootFromDisk(ctx context.Context) (fellBack bool, err error) {
	state, err := s.bootState(ctx)
	if err != nil || !state.system.Boot.values().active() && !state.settings.values().active() {
		return false, err
	}
	// The mode is to stay as it is.
	want := override{Enabled: disabled, Mode: cmp.Or(state.settings.Mode.value, state.system.Boot.Mode.value)}
	if allows(state.targets(), targetNone) {
		want.Target = targetNone
	}
	err = s.setOverride(ctx, state, want)
	if fellBack = refused(err); fellBack {
		want.Target, want.Enabled = targetDisk, continuous
		if !allows(state.durations(), continuous) {
			want.Enabled = once
		}
		err = s.setOverride(ctx, state, want)
	}
	if err != nil {
		return false, fmt.Errorf("restoring the boot from disk: %w", err)
	}
	return fellBack, nil
}
