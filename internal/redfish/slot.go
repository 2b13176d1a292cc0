package redfish

import (
	"cmp"
	"context"
	"slices"

	"github.com/stmcginnis/gofish/common"
	schema "github.com/stmcginnis/gofish/redfish"
)

// slot is a virtual drive.
type slot struct {
	link         string
	MediaTypes   []schema.VirtualMediaType
	Image        string
	Inserted     *bool
	ConnectedVia schema.ConnectedVia
	Actions      struct {
		Insert action `json:"#VirtualMedia.InsertMedia"`
		Eject  action `json:"#VirtualMedia.EjectMedia"`
	}
}

// occupied goes by Inserted where it can, since an image's name may outlast it.
func (d slot) occupied() bool {
	if d.Inserted != nil {
		return *d.Inserted
	}
	return d.Image != ""
}

func (d slot) optical() bool {
	return len(d.MediaTypes) == 0 || slices.Contains(d.MediaTypes, schema.CDMediaType) || slices.Contains(d.MediaTypes, schema.DVDMediaType)
}

func (s *System) readSlot(ctx context.Context, link string) (slot, error) {
	d := slot{link: link}
	err := s.session.get(ctx, link, &d)
	return d, err
}

// slots returns the CD and DVD drives: the system's, then those of its managers, each in the order of their names.
// If there are none for want of a licence, the error says so.
func (s *System) slots(ctx context.Context, c computerSystem) ([]slot, error) {
	collections, err := s.managersMedia(ctx, c)
	if err != nil {
		return nil, err
	}
	var slots []slot
	var licence error
	skippable := func(err error) bool {
		if unlicensed(err) {
			licence = err
		}
		return err == nil || absent(err) || unlicensed(err)
	}
	for _, collection := range slices.Compact(slices.Insert(collections, 0, c.VirtualMedia)) {
		links, err := s.session.members(ctx, collection)
		if !skippable(err) {
			return nil, err
		}
		slices.Sort(links)
		for _, link := range links {
			if slices.ContainsFunc(slots, func(d slot) bool { return d.link == link }) {
				continue
			}
			d, err := s.readSlot(ctx, link)
			if !skippable(err) {
				return nil, err
			}
			if err == nil && d.optical() {
				slots = append(slots, d)
			}
		}
	}
	if len(slots) == 0 {
		return nil, licence
	}
	return slots, nil
}

// managersMedia returns the media collections of the managers that the system names, or else of those that name it.
func (s *System) managersMedia(ctx context.Context, c computerSystem) ([]common.Link, error) {
	links := common.Links(slices.Concat(c.Links.ManagedBy, c.Links.Managers)).ToStrings()
	named := len(links) > 0
	if !named {
		var err error
		if links, err = s.session.members(ctx, s.session.root.Managers); err != nil {
			return nil, err
		}
	}
	var collections []common.Link
	for _, link := range links[:min(len(links), maxMembers)] {
		var manager struct {
			VirtualMedia common.Link
			Links        struct{ ManagerForServers []common.Link }
		}
		if err := s.session.get(ctx, link, &manager); err != nil && !absent(err) {
			return nil, err
		}
		if named || slices.ContainsFunc(manager.Links.ManagerForServers, func(l common.Link) bool { return s.session.same(string(l), s.link) }) {
			collections = append(collections, manager.VirtualMedia)
		}
	}
	return collections, nil
}

// fillable returns the slots to try for an image: those with an insert action, or all if none has one.
func fillable(slots []slot) []slot {
	// A full slot may show only its eject action.
	passive := func(d slot) bool { return cmp.Or(d.Actions.Insert.Target, d.Actions.Eject.Target) == "" }
	if active := slices.DeleteFunc(slices.Clone(slots), passive); len(active) > 0 {
		return active
	}
	return slots
}
