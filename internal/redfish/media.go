package redfish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	schema "github.com/stmcginnis/gofish/redfish"
)

const (
	// mediaTimeout is how long a slot may take to show an insert or an eject.
	mediaTimeout = time.Minute
	// maxMounts is how many slots may fail to mount an image before the fault is taken to lie with the image.
	maxMounts = 4
)

// Insert mounts the ISO at address in the first drive that takes it, in place of what that held, and waits until the
// drive shows it. After an error the image may be mounted all the same, so Eject is due in any case.
func (s *System) Insert(ctx context.Context, address string) error {
	image, err := url.Parse(address)
	if err != nil || image.Scheme != "http" && image.Scheme != "https" || strings.ContainsAny(address, "?=") || !strings.HasSuffix(address, ".iso") {
		return errors.New("the URL of virtual media must be HTTP or HTTPS, end in .iso and hold neither ? nor =")
	}
	c, err := s.read(ctx)
	if err != nil {
		return err
	}
	slots, err := s.drives(ctx, c)
	if err != nil {
		return err
	}
	var wrongSlot, failure error
	mounts := 0
	for _, d := range fillable(slots) {
		err := s.fill(ctx, d, image)
		if err == nil {
			return nil
		}
		err = fmt.Errorf("inserting virtual media in %s: %w", clip(path.Base(d.link)), err)
		switch {
		case !refused(err) || unlicensed(err):
			return err
		case absent(err):
			wrongSlot = cmp.Or(wrongSlot, err)
		default:
			failure = cmp.Or(failure, err)
			if mounts++; mounts == maxMounts {
				return failure
			}
		}
	}
	return cmp.Or(failure, wrongSlot)
}

// drives is slots for a caller that needs one.
func (s *System) drives(ctx context.Context, c computerSystem) ([]slot, error) {
	slots, err := s.slots(ctx, c)
	if err == nil && len(slots) == 0 {
		err = unsupported("the system %s has no virtual CD or DVD drive", c.ID)
	}
	return slots, err
}

func (s *System) fill(ctx context.Context, d slot, image *url.URL) error {
	d, err := s.empty(ctx, d)
	if err != nil {
		return err
	}
	mounted := func() (bool, error) {
		now, err := s.readSlot(ctx, d.link)
		// A BMC may show the URL in its own spelling, only its end, or nothing of it.
		return now.occupied() && (strings.HasSuffix(now.Image, image.Path) || strings.HasSuffix(image.Path, now.Image)), err
	}
	answer, err := s.mount(ctx, d, image)
	if errors.Is(err, ErrNoAnswer) {
		if ok, _ := mounted(); ok {
			return nil
		}
	}
	if err != nil {
		return err
	}
	if err := s.session.finish(ctx, answer); err != nil {
		return err
	}
	if err := await(ctx, mediaTimeout, mounted); !errors.Is(err, errStillWaiting) {
		return err
	}
	return fmt.Errorf("the BMC took the image, but has not mounted it after %v; check that it can reach %s", mediaTimeout, image.Host)
}

// insertion is the body of an insert.
type insertion struct {
	Image                string
	Inserted             bool   `json:",omitempty"`
	WriteProtected       bool   `json:",omitempty"`
	TransferProtocolType string `json:",omitempty"`
	TransferMethod       string `json:",omitempty"`
	UserName             string `json:",omitempty"`
	Password             string `json:",omitempty"`
}

// with adds the parameters that the BMC asks for.
func (i insertion) with(image *url.URL, asked func(name string) bool) insertion {
	i.Inserted = i.Inserted || asked("Inserted")
	i.WriteProtected = i.WriteProtected || asked("WriteProtected")
	if asked("TransferProtocolType") {
		i.TransferProtocolType = strings.ToUpper(image.Scheme)
	}
	if asked("TransferMethod") {
		i.TransferMethod = string(schema.StreamTransferMethod)
	}
	if asked("UserName") || asked("Password") {
		i.UserName, i.Password = "none", "none" // The image's server does not look at them.
	}
	return i
}

// mount asks for the image with as little as it can, and adds what each refusal names.
func (s *System) mount(ctx context.Context, d slot, image *url.URL) (*response, error) {
	target := d.Actions.Insert.Target
	parameters, err := s.session.parameters(ctx, d.Actions.Insert)
	if err != nil {
		return nil, err
	}
	body := insertion{Image: image.String(), Inserted: target == ""}.with(image, func(name string) bool {
		return slices.ContainsFunc(parameters, func(p parameter) bool { return p.Required && p.Name == name })
	})
	for {
		var answer *response
		if target == "" {
			answer, err = s.session.patch(ctx, d.link, body)
		} else {
			answer, err = s.session.post(ctx, target, body)
		}
		no, ok := refusal(err)
		if !ok {
			return answer, err
		}
		more := body.with(image, func(name string) bool { return no.names(name) })
		if more == body {
			return nil, err
		}
		body = more
	}
}

// Eject empties every CD or DVD drive whose image is ours, and waits until the drive shows it. An image whose URL the
// BMC does not tell counts as ours, unless it came through the BMC's console.
func (s *System) Eject(ctx context.Context, ours func(image string) bool) error {
	c, err := s.read(ctx)
	if err != nil {
		return err
	}
	slots, err := s.slots(ctx, c)
	if err != nil && !unlicensed(err) {
		return err
	}
	var failure error
	for _, d := range slots {
		named := strings.Contains(d.Image, "/")
		if named && !ours(d.Image) || !named && d.ConnectedVia == schema.AppletConnectedVia {
			continue
		}
		if _, err := s.empty(ctx, d); err != nil && failure == nil {
			failure = fmt.Errorf("ejecting virtual media from %s: %w", clip(path.Base(d.link)), err)
		}
	}
	return failure
}

// empty ejects whatever a slot holds, and returns the slot as it is afterwards.
func (s *System) empty(ctx context.Context, d slot) (slot, error) {
	if !d.occupied() && d.Image == "" {
		return d, nil
	}
	link := d.link
	vacant := func() (bool, error) {
		var err error
		d, err = s.readSlot(ctx, link)
		return !d.occupied(), err
	}
	answer, err := s.unmount(ctx, d)
	if err == nil {
		err = s.session.finish(ctx, answer)
	}
	if err != nil {
		// BMCs refuse to eject from an empty slot.
		if ok, readErr := vacant(); ok && readErr == nil {
			return d, nil
		}
		return d, err
	}
	if err = await(ctx, mediaTimeout, vacant); errors.Is(err, errStillWaiting) {
		err = fmt.Errorf("%w: the drive is not empty %v after the eject", ErrBusy, mediaTimeout)
	}
	return d, err
}

func (s *System) unmount(ctx context.Context, d slot) (*response, error) {
	if target := d.Actions.Eject.Target; target != "" {
		return s.session.post(ctx, target, struct{}{})
	}
	if d.Actions.Insert.Target != "" {
		answer, err := s.session.post(ctx, path.Join(d.link, "Actions/VirtualMedia.EjectMedia"), struct{}{})
		if !absent(err) {
			return answer, err
		}
	}
	type noImage struct{ Image *string }
	answer, err := s.session.patch(ctx, d.link, struct {
		noImage
		Inserted bool
	}{})
	if refused(err) && hasStatus(err, http.StatusBadRequest) {
		return s.session.patch(ctx, d.link, noImage{})
	}
	return answer, err
}
