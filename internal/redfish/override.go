package redfish

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// settleTimeout is how long an accepted override may take to show.
const settleTimeout = 3 * time.Second

// property tells a property that is null from one that the resource does not have.
type property struct {
	present bool
	value   string
}

func (p *property) UnmarshalJSON(text []byte) error {
	p.present = true
	_ = json.Unmarshal(text, &p.value) // Anything but a string counts as null.
	return nil
}

// bootFields is the Boot object of a system, or of its settings object.
type bootFields struct {
	Target    property `json:"BootSourceOverrideTarget"`
	Enabled   property `json:"BootSourceOverrideEnabled"`
	Mode      property `json:"BootSourceOverrideMode"`
	URI       property `json:"HttpBootUri"`
	Targets   []string `json:"BootSourceOverrideTarget@Redfish.AllowableValues"`
	Durations []string `json:"BootSourceOverrideEnabled@Redfish.AllowableValues"`
	BootOrder []string
}

func (f bootFields) values() override {
	return override{f.Target.value, f.Enabled.value, f.Mode.value, f.URI.value}
}

// override is a boot override, or the part of one that a PATCH carries.
type override struct {
	Target  string `json:"BootSourceOverrideTarget,omitempty"`
	Enabled string `json:"BootSourceOverrideEnabled,omitempty"`
	Mode    string `json:"BootSourceOverrideMode,omitempty"`
	URI     string `json:"HttpBootUri,omitempty"`
}

func (o override) active() bool {
	return o.Enabled != disabled && cmp.Or(o.Target, targetNone) != targetNone
}

// fulfils reports whether a host with this override will start as wanted. Once and Continuous pass for each other,
// because every override is removed before a second start. A mode or URL that the BMC does not show passes too.
func (o override) fulfils(want override) bool {
	if o.Mode != "" && want.Mode != "" && o.Mode != want.Mode {
		return false
	}
	if !want.active() {
		return !o.active()
	}
	return o.active() && o.Target == want.Target && (want.URI == "" || o.URI == "" || o.URI == want.URI)
}

// without returns the fields in which o differs from other.
func (o override) without(other override) override {
	differing := func(a, b string) string {
		if a == b {
			return ""
		}
		return a
	}
	return override{differing(o.Target, other.Target), differing(o.Enabled, other.Enabled), differing(o.Mode, other.Mode), differing(o.URI, other.URI)}
}

// within returns the fields of o that a resource has.
func (o override) within(f bootFields) override {
	return o.over(override{}, f)
}

// over returns o where f has the field, and rest elsewhere.
func (o override) over(rest override, f bootFields) override {
	pick := func(p property, a, b string) string {
		if p.present {
			return a
		}
		return b
	}
	return override{pick(f.Target, o.Target, rest.Target), pick(f.Enabled, o.Enabled, rest.Enabled), pick(f.Mode, o.Mode, rest.Mode), pick(f.URI, o.URI, rest.URI)}
}

// bootState is both places where an override may live.
type bootState struct {
	system   computerSystem
	settings bootFields
}

func (s *System) bootState(ctx context.Context) (bootState, error) {
	c, err := s.read(ctx)
	if err != nil || c.Settings.SettingsObject == "" {
		return bootState{system: c}, err
	}
	var settings struct{ Boot bootFields }
	if err := s.session.get(ctx, string(c.Settings.SettingsObject), &settings); err != nil && !refused(err) {
		return bootState{}, err
	}
	return bootState{c, settings.Boot}, nil
}

func (b bootState) overridable() bool {
	return b.system.Boot.Target.present || b.settings.Target.present || len(b.targets()) > 0
}

func (b bootState) targets() []string {
	if len(b.system.Boot.Targets) > 0 {
		return b.system.Boot.Targets
	}
	return b.settings.Targets
}

func (b bootState) durations() []string {
	return slices.Concat(b.system.Boot.Durations, b.settings.Durations)
}

// shown returns the override as the system shows it, or with the settings object laid over it.
func (b bootState) shown(withSettings bool) override {
	if withSettings {
		return b.settings.values().over(b.system.Boot.values(), b.settings)
	}
	return b.system.Boot.values()
}

// setOverride writes an override to the settings object, if that has any of its fields, and else or then to the system.
func (s *System) setOverride(ctx context.Context, state bootState, want override) error {
	if want.within(state.settings) == (override{}) {
		return s.writeOverride(ctx, state, want, false)
	}
	first := s.writeOverride(ctx, state, want, true)
	if first != nil && !refused(first) {
		return first
	}
	state, err := s.bootState(ctx)
	if err != nil {
		return err
	}
	if first == nil {
		// The system may show another override until the next start, or it may really have one. Try to be rid of it.
		if live := state.shown(false); live.active() && !live.fulfils(want) {
			if _, err := s.session.patch(ctx, s.link, bootPatch{override{Target: want.Target, Enabled: want.Enabled}}); !refused(err) {
				return err
			}
		}
		return nil
	}
	if err := s.writeOverride(ctx, state, want, false); !refused(err) {
		return err
	}
	return first
}

// writeOverride tries the forms of a request that BMCs are known to need, until the override reads back right.
func (s *System) writeOverride(ctx context.Context, state bootState, want override, toSettings bool) error {
	usual := want
	if state.shown(toSettings).Mode == want.Mode && !s.has(state.system, wholeOverride) && !s.session.flipsMode.Load() {
		usual.Mode = ""
	}
	readBack := func() (bool, error) {
		var err error
		if state, err = s.bootState(ctx); err != nil {
			return false, err
		}
		if mode := state.shown(toSettings).Mode; usual.Mode == "" && mode != want.Mode {
			s.session.flipsMode.Store(true)
		}
		// Some BMCs move an override from the settings object to the system at once.
		moved := want.active() && !state.settings.values().active() && state.shown(false).fulfils(want)
		return state.shown(toSettings).fulfils(want) || moved, nil
	}

	var tried []override
	var complaint error
	accepted := false
	forms := []override{usual, want, want.without(state.shown(toSettings))}
	if !want.active() {
		forms = append(forms, override{Enabled: disabled})
	}
	for _, body := range forms {
		if body == (override{}) || slices.Contains(tried, body) {
			continue
		}
		tried = append(tried, body)
		err := s.sendOverride(ctx, state, body, toSettings)
		if err != nil && !refused(err) || unlicensed(err) {
			return err
		}
		complaint, accepted = cmp.Or(complaint, err), accepted || err == nil
		// A system may refuse an override because it has it already. A settings object that refuses proves nothing.
		if ok, readErr := readBack(); readErr != nil || ok && (err == nil || !toSettings) {
			return readErr
		}
	}
	if !accepted {
		return complaint
	}
	if err := await(ctx, settleTimeout, readBack); !errors.Is(err, errStillWaiting) {
		return err
	}
	got := state.shown(toSettings)
	return cmp.Or[error](complaint, &answerError{text: clip(fmt.Sprintf("it took the change, but reads back target %q, enabled %q, mode %q", got.Target, got.Enabled, got.Mode))})
}

type bootPatch struct{ Boot override }

// sendOverride gives the settings object only fields that it has, and the system the others.
func (s *System) sendOverride(ctx context.Context, state bootState, body override, toSettings bool) error {
	if part := body.within(state.settings); toSettings && part != (override{}) {
		if _, err := s.session.patch(ctx, string(state.system.Settings.SettingsObject), bootPatch{part}); err != nil {
			return err
		}
		body = body.without(part)
	}
	if body == (override{}) {
		return nil
	}
	_, err := s.session.patch(ctx, s.link, bootPatch{body})
	return err
}
