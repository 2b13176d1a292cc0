package redfish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/stmcginnis/gofish/common"
)

// defaultID is what a Machine's deviceID is when nobody chose one.
const defaultID = "1"

// laterBay matches the links of the systems 2 to 99.
var laterBay = regexp.MustCompile(`/([2-9]|[1-9][0-9])/?$`)

// System is a host as its BMC shows it. It keeps no state: every call reads what it needs.
type System struct {
	session *Session
	link    string
}

type computerSystem struct {
	ID                 string
	Manufacturer       string
	Model              string
	SerialNumber       string
	PowerState         PowerState
	Boot               bootFields
	EthernetInterfaces common.Link
	VirtualMedia       common.Link
	Settings           struct{ SettingsObject common.Link } `json:"@Redfish.Settings"`
	Links              struct{ ManagedBy, Managers []common.Link }
	Actions            struct {
		Reset action `json:"#ComputerSystem.Reset"`
	}
}

// canBeHost tells a host from a GPU baseboard or the like: it can be both reset and booted.
func (c computerSystem) canBeHost() bool {
	bootable := c.Boot.Target.present || len(c.Boot.Targets) > 0 || len(c.Boot.BootOrder) > 0 || c.Settings.SettingsObject != ""
	return bootable && c.Actions.Reset.Target != ""
}

// System finds the system with an ID. With "", or with "1" where no possible host has that ID, it takes the only
// system, or the only one that can be the host, but never 2 to 99 for "1".
func (s *Session) System(ctx context.Context, id string) (*System, error) {
	system, err := s.findSystem(ctx, id)
	// In a chassis that numbers its blades "1" was meant, and a neighbour must not be erased in its place.
	if err == nil && id == defaultID && laterBay.MatchString(system.link) {
		return nil, fmt.Errorf("the BMC has no host %q, but one in another bay; if that is this host, set deviceID to %s", id, path.Base(system.link))
	}
	return system, err
}

func (s *Session) findSystem(ctx context.Context, id string) (*System, error) {
	links, err := s.members(ctx, s.root.Systems)
	chosen := id != "" && id != defaultID
	switch {
	case err != nil:
		return nil, err
	case len(links) == 0:
		return nil, fmt.Errorf("%w: it lists no system yet", ErrBusy)
	case len(links) == 1 && !chosen: // The last blade that a chassis lists must not stand in for a missing one.
		return &System{s, links[0]}, nil
	}
	for _, link := range links {
		if chosen && path.Base(link) == id {
			return &System{s, link}, nil
		}
	}

	var host *System
	var all, hosts []string
	for _, link := range links {
		system := &System{s, link}
		// A system that cannot be read now might be the host, so none is chosen without it.
		c, err := system.read(ctx)
		if absent(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if c.ID == id && (chosen || c.canBeHost()) {
			return system, nil
		}
		all = append(all, c.ID)
		if c.canBeHost() {
			host, hosts = system, append(hosts, c.ID)
		}
	}
	switch {
	case chosen:
		return nil, fmt.Errorf("the BMC has no system %q; set deviceID to one of: %s", clip(id), list(all))
	case len(hosts) == 0:
		return nil, fmt.Errorf("none of the BMC's systems can be both reset and booted; set deviceID to one of: %s", list(all))
	case len(hosts) > 1:
		return nil, errors.New("several of the BMC's systems could be the host; set deviceID to one of: " + list(hosts))
	}
	return host, nil
}

func (s *System) read(ctx context.Context) (computerSystem, error) {
	var c computerSystem
	err := s.session.get(ctx, s.link, &c)
	c.ID = cmp.Or(c.ID, path.Base(s.link))
	return c, err
}

// has reports whether the maker of the system or of its BMC is known for a quirk.
func (s *System) has(c computerSystem, name quirkName) bool {
	for _, maker := range quirks[name].makers {
		if strings.HasPrefix(fold(c.Manufacturer), fold(maker)) || strings.HasPrefix(fold(s.session.root.Vendor), fold(maker)) {
			return true
		}
	}
	return false
}

func list(names []string) string { return cmp.Or(clip(strings.Join(names, ", ")), "none") }
