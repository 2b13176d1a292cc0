package bmcsim

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"
)

// call is a request on its way through the BMC.
type call struct {
	Request
	// fields is the body, or nil if that is no JSON object.
	fields Object
	// subject is the path of the system or slot that an order is for.
	subject string
	// disc and discErr are what came of fetching an insert's image.
	disc    *Disc
	discErr error
}

// ServeHTTP answers one Redfish request.
func (b *BMC) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(io.LimitReader(r.Body, 1<<20))
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	c := call{Request: Request{Method: r.Method, Path: clean(r.URL.Path), Header: r.Header.Clone(), Body: string(body)}}
	_ = json.Unmarshal(body, &c.fields)

	b.mu.Lock()
	b.classify(&c)
	entry, intercept, slow := len(b.requests), b.intercept, b.faults.Slow
	b.requests = append(b.requests, c.Request)
	b.mu.Unlock()

	out := reply{lost: true}
	serve := func() {
		if c.Kind.IsOrder() {
			time.Sleep(slow)
		}
		if c.Kind == Insert {
			c.disc, c.discErr = b.fetch(c)
		}
		b.locked(func() {
			out = b.handle(c)
			b.requests[entry].Status = out.status
		})
		if c.Kind == Reset {
			b.runHooks()
		}
	}
	if intercept == nil {
		serve()
	} else {
		intercept(c.Request, serve)
	}
	if out.lost {
		panic(http.ErrAbortHandler)
	}
	out.write(w)
}

func (b *BMC) classify(c *call) {
	c.Kind = Other
	switch c.Method {
	case http.MethodGet, http.MethodHead:
		c.Kind = Read
	case http.MethodDelete:
		if strings.HasPrefix(c.Path, b.sessionsPath()+"/") {
			c.Kind = Logout
		}
	case http.MethodPatch:
		c.subject = c.Path
		switch boot := c.fields.At("Boot"); {
		case boot != nil:
			c.Kind, c.Detail = SetBoot, boot.text(bootTarget)+"/"+boot.text(bootEnabled)
		case b.slots[c.Path] != nil && c.fields.text("Image") != "":
			c.Kind, c.Detail = Insert, c.fields.text("Image")
		case b.slots[c.Path] != nil:
			c.Kind = Eject
		}
	case http.MethodPost:
		if c.Path == b.sessionsPath() || c.Path == b.sessionsPath()+"/Members" {
			c.Kind, c.Detail = Login, c.fields.text("UserName")
			return
		}
		c.subject, _, _ = strings.Cut(c.Path, "/Actions/")
		actions := b.view(c.subject).At("Actions")
		switch c.Path {
		case clean(actions.At(resetAction).text("target")):
			c.Kind, c.Detail = Reset, c.fields.text("ResetType")
		case clean(actions.At(insertAction).text("target")):
			c.Kind, c.Detail = Insert, c.fields.text("Image")
		case clean(actions.At(ejectAction).text("target")):
			c.Kind = Eject
		}
	}
}

func (b *BMC) handle(c call) reply {
	f := &b.faults
	switch {
	case f.Dead:
		return reply{lost: true}
	case c.Body != "" && !strings.HasPrefix(c.Header.Get("Content-Type"), "application/json"):
		return refuse(http.StatusUnsupportedMediaType, base+"HeaderInvalid", "The body must be application/json.", "Content-Type")
	case c.fields == nil && (c.Body != "" || c.Kind == Eject && f.EjectNeedsBody):
		return refuse(http.StatusBadRequest, base+"MalformedJSON", "The body is not a JSON object.")
	case c.Kind == Login:
		return b.login(c)
	case c.Kind == Read && c.Path == "/redfish":
		return answer(http.StatusOK, Object{"v1": root + "/"})
	case (c.Kind != Read || c.Path != root) && !b.authorized(c):
		return refuse(http.StatusUnauthorized, base+"NoValidSession", "There is no valid session.")
	case f.Unlicensed != "" && strings.Contains(c.Path, f.Unlicensed):
		return refuse(http.StatusForbidden, "SMC.1.0.OemLicenseNotPassed", "The licence SFT-DCMS-SINGLE is needed for this request.", "SFT-DCMS-SINGLE")
	case f.Missing != "" && strings.Contains(c.Path, f.Missing):
		return notFound(c.Path)
	case c.Kind == Logout:
		return b.logout(c)
	case c.Kind == Read:
		return b.read(c)
	case c.Kind == Other && b.view(c.Path) != nil:
		return notAllowed()
	case c.Kind == Other || b.view(c.subject) == nil:
		return notFound(c.Path)
	case strikes(&f.LostOrders):
		return reply{lost: true}
	case strikes(&f.Busy):
		return f.BusyAs.reply()
	}
	r := b.order(c)
	r.lost = r.status/100 == 2 && strikes(&f.LostReplies)
	return r
}

func (b *BMC) order(c call) reply {
	if c.Method == http.MethodPatch {
		if refusal, refused := b.precondition(c); refused {
			return refusal
		}
	} else if b.faults.NoIfMatchOnActions && c.Header.Values("If-Match") != nil {
		return preconditionFailed()
	}
	switch c.Kind {
	case Reset:
		return b.reset(c)
	case SetBoot:
		return b.setBoot(c)
	default:
		return b.changeMedia(c)
	}
}

func (b *BMC) read(c call) reply {
	if r, ok := b.pollTask(c.Path); ok {
		return r
	}
	resource := b.view(c.Path)
	if resource == nil {
		return notFound(c.Path)
	}
	if s := b.slots[c.Path]; s != nil {
		strikes(&s.staleReads)
	}
	return b.tagged(c, resource)
}

// view is a resource as it now looks, or nil. Only its top level is a copy.
func (b *BMC) view(path string) Object {
	if strings.HasPrefix(path, b.sessionsPath()) {
		return b.viewSessions(path)
	}
	b.addSettings()
	resource := maps.Clone(b.tree[path])
	delete(resource, "@odata.etag")
	switch {
	case resource == nil:
	case path == root:
		resource["Links"] = with(resource.At("Links"), "Sessions", ref(b.sessionsPath()))
	case resource.is("SessionService"):
		resource["Sessions"] = ref(b.sessionsPath())
	case path == b.system:
		resource["PowerState"] = b.power
	case b.slots[path] != nil:
		b.slots[path].show(resource, b.faults)
	}
	return resource
}

// with returns a copy of o in which key has another value.
func with(o Object, key string, value Object) Object {
	changed := Object{}
	maps.Copy(changed, o)
	changed[key] = value
	return changed
}
