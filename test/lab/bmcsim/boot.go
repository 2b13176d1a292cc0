package bmcsim

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	bootTarget  = "BootSourceOverrideTarget"
	bootEnabled = "BootSourceOverrideEnabled"
	bootMode    = "BootSourceOverrideMode"
	bootURI     = "HttpBootUri"
)

var overrideFields = []string{bootTarget, bootEnabled, bootMode, bootURI}

// Override is the boot override, in Redfish's words.
type Override struct{ Target, Enabled, Mode, HTTPBootURI string }

// Active reports whether the next boot follows the override.
func (o Override) Active() bool {
	return (o.Enabled == "Once" || o.Enabled == "Continuous") && o.Target != "None" && o.Target != ""
}

// Boot is what the firmware is told at one start of the host.
type Boot struct {
	// Target is "Pxe", "UefiHttp", "Cd", "Hdd" and so on, or empty for the host's own boot order.
	Target string
	// Mode is "UEFI", "Legacy" or empty.
	Mode string
	// HTTPBootURI is set only for UefiHttp.
	HTTPBootURI string
	// Disc is what the virtual CD drive holds, whatever the target, or nil.
	Disc *Disc
	// FromDisc is whether the target is that drive and it holds a disc.
	FromDisc bool
}

// Boots lists every start of the host.
func (b *BMC) Boots() []Boot {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.boots)
}

// Override is what the next boot will find.
func (b *BMC) Override() Override {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.override()
}

func (b *BMC) override() Override {
	boot := b.tree[b.system].At("Boot")
	if b.faults.BootInSettings {
		b.addSettings()
		boot = b.tree[b.settingsPath()].At("Boot")
	}
	return Override{Target: boot.text(bootTarget), Enabled: boot.text(bootEnabled), Mode: boot.text(bootMode), HTTPBootURI: boot.text(bootURI)}
}

// boot is the firmware's start, which uses up a one-time override.
func (b *BMC) boot() Boot {
	o := b.override()
	boot := Boot{Mode: o.Mode, Disc: b.disc()}
	if o.Active() {
		boot.Target = o.Target
	}
	if boot.Target == "UefiHttp" {
		boot.HTTPBootURI = o.HTTPBootURI
	}
	boot.FromDisc = boot.Disc != nil && boot.Target == cmp.Or(b.faults.VirtualCD, "Cd")
	if o.Enabled == "Once" && !b.faults.OnceSticks {
		o.Target, o.Enabled = "None", "Disabled"
	}
	for _, path := range []string{b.system, b.settingsPath()} {
		update(b.tree[path].At("Boot"), Object{bootTarget: o.Target, bootEnabled: o.Enabled})
	}
	b.started, b.boots = time.Now(), append(b.boots, boot)
	return boot
}

// update changes those of the fields that o has.
func update(o, fields Object) {
	for key, value := range fields {
		if o.has(key) {
			o[key] = value
		}
	}
}

func (b *BMC) settingsPath() string {
	return b.tree[b.system].link("@Redfish.Settings", "SettingsObject")
}

// addSettings gives the host a settings object with the override in it, if the faults call for one.
func (b *BMC) addSettings() {
	system := b.tree[b.system]
	if !b.faults.BootInSettings || system == nil || b.tree[b.settingsPath()].At("Boot").has(bootTarget) {
		return
	}
	path := cmp.Or(b.settingsPath(), b.system+"/Settings")
	system["@Redfish.Settings"] = Object{"@odata.type": "#Settings.v1_3_0.Settings", "SettingsObject": ref(path)}
	b.tree[path] = Object{
		"@odata.id": path, "@odata.type": system["@odata.type"], "Id": "Settings", "Name": "Pending settings",
		"Boot": maps.Clone(system.At("Boot")),
	}
}

// allowedBoot lists the values of a field of the override. None means that any will do.
func (b *BMC) allowedBoot(field string) []string {
	for _, path := range []string{b.system, b.settingsPath()} {
		if values := b.tree[path].At("Boot").list(field + "@Redfish.AllowableValues"); values != nil {
			return values
		}
	}
	switch field {
	case bootEnabled:
		return []string{"Disabled", "Once", "Continuous"}
	case bootMode:
		return []string{"UEFI", "Legacy"}
	}
	return nil
}

func (b *BMC) setBoot(c call) reply {
	f, change := b.faults, maps.Clone(c.fields.At("Boot"))
	if c.Path != b.system && c.Path != b.settingsPath() {
		return notAllowed()
	}
	if b.power == On && time.Since(b.started) < f.POST {
		return BusyInPOST.reply()
	}
	present := b.tree[c.Path].At("Boot")
	readOnly := c.Path == b.system && f.BootInSettings || c.Path != b.system && f.SettingsReadOnly
	for _, field := range slices.Sorted(maps.Keys(change)) {
		value, allowed := change.text(field), b.allowedBoot(field)
		switch {
		case readOnly, c.Path != b.system && !present.has(field), field == bootMode && f.RefuseSameMode && value == present.text(field):
			return badField("PropertyNotWritable", "Boot/"+field, "cannot be written", field)
		case !present.has(field) || !slices.Contains(overrideFields, field):
			return badField("PropertyUnknown", "Boot/"+field, "is not known", field)
		case allowed != nil && !slices.Contains(allowed, value), field == bootEnabled && value == "Disabled" && f.RefuseDisabled:
			return badField("PropertyValueNotInList", "Boot/"+field, "cannot be "+value, value, field)
		}
	}
	for _, field := range []string{bootTarget, bootEnabled, bootMode} {
		if f.WholeOverride && present.has(field) && !change.has(field) {
			return badField("PropertyMissing", "Boot/"+field, "is required", field)
		}
	}
	if f.IgnoreOverride {
		return done
	}
	if f.PartialOverrideIsOnce && change.has(bootTarget) && !change.has(bootEnabled) {
		change[bootEnabled] = "Once"
	}
	if f.OverrideFlipsMode && !change.has(bootMode) {
		change[bootMode] = "Legacy"
	}
	update(b.tree[b.settingsPath()].At("Boot"), change)
	if !f.BootInSettings {
		update(b.tree[b.system].At("Boot"), change)
	}
	return done
}
