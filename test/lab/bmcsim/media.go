package bmcsim

import (
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
)

const (
	insertAction = "#VirtualMedia.InsertMedia"
	ejectAction  = "#VirtualMedia.EjectMedia"
)

// slot is one virtual drive.
type slot struct {
	optical bool
	// image is the URL last inserted, which outlasts the eject.
	image    string
	inserted bool
	// disc is nil for an image that was there when the tree was recorded.
	disc       *Disc
	staleReads int
}

// slots finds the tree's drives. One that shows under both the system and the manager is a single drive.
func (t Tree) slots() map[string]*slot {
	byPath, byID := map[string]*slot{}, map[string]*slot{}
	for at, resource := range t {
		if !resource.is("VirtualMedia") {
			continue
		}
		id, types := path.Base(at), resource.list("MediaTypes")
		if byID[id] == nil {
			byID[id] = &slot{
				optical: slices.Contains(types, "CD") || slices.Contains(types, "DVD"),
				image:   resource.text("Image"), inserted: resource["Inserted"] == true,
			}
		}
		byPath[at] = byID[id]
	}
	return byPath
}

// Mounted lists the URLs that clients have inserted and not ejected.
func (b *BMC) Mounted() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var urls []string
	for _, s := range b.slots {
		if s.disc != nil {
			urls = append(urls, s.image)
		}
	}
	slices.Sort(urls)
	return slices.Compact(urls)
}

// disc is what the first loaded CD drive holds.
func (b *BMC) disc() *Disc {
	for _, at := range slices.Sorted(maps.Keys(b.slots)) {
		if s := b.slots[at]; s.optical && s.disc != nil {
			return s.disc
		}
	}
	return nil
}

func (s *slot) looksFull() bool { return s.inserted || s.staleReads > 0 }

func (s *slot) show(resource Object, f Faults) {
	resource["Inserted"], resource["Image"], resource["ImageName"] = s.looksFull(), nil, nil
	if s.image != "" && !f.HideImageName && (s.looksFull() || f.KeepImageName) {
		resource["Image"], resource["ImageName"] = s.image, path.Base(s.image)
	}
	if !s.looksFull() {
		resource["ConnectedVia"] = "NotConnected"
		return
	}
	if s.disc != nil || resource.text("ConnectedVia") == "NotConnected" {
		resource["ConnectedVia"] = "URI"
	}
	// Supermicro lists the eject only while there is something to eject.
	if actions := resource.At("Actions"); actions.has(insertAction) && !actions.has(ejectAction) {
		target := strings.Replace(actions.At(insertAction).text("target"), "InsertMedia", "EjectMedia", 1)
		resource["Actions"] = with(actions, ejectAction, Object{"target": target})
	}
}

func (b *BMC) changeMedia(c call) reply {
	s, resource := b.slots[c.subject], b.tree[c.subject]
	byPatch := c.Method == http.MethodPatch
	switch {
	case slices.Contains(b.faults.ConsoleSlots, path.Base(c.subject)), byPatch && resource.At("Actions").has(insertAction):
		return notAllowed()
	case c.Kind == Insert:
		return b.insert(c, s)
	case byPatch && !c.fields.has("Image") && c.fields["Inserted"] != false:
		return badField("PropertyMissing", "Image", "is required", "Image")
	case !s.inserted && b.faults.RefuseEmptyEject:
		return refuse(http.StatusInternalServerError, "IDRAC.2.8.VRM0009", "No virtual media is connected.")
	case s.inserted:
		s.inserted, s.disc, s.staleReads = false, nil, b.faults.StaleEject
	}
	return done
}

var insertFields = []string{"Image", "Inserted", "WriteProtected", "TransferMethod", "TransferProtocolType", "UserName", "Password"}

func (b *BMC) insert(c call, s *slot) reply {
	f, url := b.faults, c.Detail
	needs := append([]string{"Image"}, f.InsertNeeds...)
	if c.Method == http.MethodPatch {
		needs = append(needs, "Inserted")
	}
	for _, field := range needs {
		switch {
		case c.fields.has(field):
		case c.Method == http.MethodPatch:
			return badField("PropertyMissing", field, "is required", field)
		default:
			return badField("ActionParameterMissing", field, "is required", "InsertMedia", field)
		}
	}
	for _, field := range slices.Sorted(maps.Keys(c.fields)) {
		if slices.Contains(f.InsertRefuses, field) || !slices.Contains(insertFields, field) {
			return badField("ActionParameterUnknown", field, "is not known", "InsertMedia", field)
		}
	}
	switch {
	case f.PickyURL && (strings.ContainsAny(url, "?=") || !strings.HasSuffix(url, ".iso")):
		return badField("ActionParameterValueFormatError", "Image", "cannot be "+url, url, "Image", "InsertMedia")
	case s.looksFull():
		return refuse(http.StatusBadRequest, base+"ResourceInUse", "The slot already holds an image.")
	}
	mount := func() Object {
		if c.discErr != nil {
			return message(base+"CouldNotEstablishConnection", "Could not mount "+url+": "+c.discErr.Error(), url)
		}
		s.image, s.inserted, s.disc = url, true, c.disc
		return nil
	}
	if f.InsertTask > 0 {
		return b.startTask(f.InsertTask, mount)
	}
	if problem := mount(); problem != nil {
		return failure(http.StatusBadRequest, problem)
	}
	return done
}
