package bmcsim

import (
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
)

// base is the prefix of the standard's own message IDs.
const base = "Base.1.12."

// reply is an answer, held back until the Interceptor lets it go.
type reply struct {
	status int
	header http.Header
	body   []byte
	gzip   bool
	lost   bool
}

var done = reply{status: http.StatusNoContent}

func answer(status int, body Object) reply {
	return reply{status: status, header: http.Header{}, body: must(json.Marshal(body))}
}

func message(id, text string, args ...string) Object {
	return Object{"MessageId": id, "Message": text, "MessageArgs": append([]string{}, args...), "Severity": "Warning"}
}

func failure(status int, info Object) reply {
	return answer(status, Object{"error": Object{
		"code":                  base + "GeneralError",
		"message":               "See ExtendedInfo.",
		"@Message.ExtendedInfo": []Object{info},
	}})
}

func refuse(status int, id, text string, args ...string) reply {
	return failure(status, message(id, text, args...))
}

// terse is an error as iLO gives it, with an ID and no text.
func terse(status int, id string) reply { return failure(status, Object{"MessageId": id}) }

func notFound(path string) reply {
	return refuse(http.StatusNotFound, base+"ResourceMissingAtURI", "There is no resource at "+path+".", path)
}

func notAllowed() reply {
	return refuse(http.StatusMethodNotAllowed, base+"OperationNotAllowed", "The resource does not allow this method.")
}

// badField refuses a request for one field, which the message names as the standard's do.
func badField(id, field, problem string, args ...string) reply {
	info := message(base+id, field+" "+problem+".", args...)
	info["RelatedProperties"] = []string{"#/" + field}
	return failure(http.StatusBadRequest, info)
}

func (r reply) write(w http.ResponseWriter) {
	maps.Copy(w.Header(), r.header)
	w.Header().Set("OData-Version", "4.0")
	if r.body != nil {
		w.Header().Set("Content-Type", "application/json; charset=utf-8")
	}
	if !r.gzip {
		w.WriteHeader(r.status)
		_, _ = w.Write(r.body)
		return
	}
	w.Header().Set("Content-Encoding", "gzip")
	w.WriteHeader(r.status)
	z := gzip.NewWriter(w)
	_, _ = z.Write(r.body)
	_ = z.Close()
}

// tag changes whenever the resource does, and differs between resources.
func (b *BMC) tag(resource Object) string {
	sum := sha256.Sum256(must(json.Marshal(resource)))
	return fmt.Sprintf(`W/"%X-%d"`, sum[:4], b.revision)
}

// tagged answers a GET.
func (b *BMC) tagged(c call, resource Object) reply {
	tag := b.tag(resource)
	compress := b.faults.GzipChangesETag && strings.Contains(c.Header.Get("Accept-Encoding"), "gzip")
	if compress {
		tag = strings.TrimSuffix(tag, `"`) + `-gzip"`
	}
	if b.faults.ETags != ETagAbsent {
		resource["@odata.etag"] = tag
	}
	r := answer(http.StatusOK, resource)
	r.gzip = compress
	if b.faults.ETags != ETagAbsent && b.faults.ETags != ETagInBody {
		r.header.Set("ETag", tag)
	}
	return r
}

// precondition checks a PATCH's If-Match.
func (b *BMC) precondition(c call) (refusal reply, refused bool) {
	if strikes(&b.faults.StaleETags) {
		b.revision++
	}
	mode, want := b.faults.ETags, b.tag(b.view(c.Path))
	if mode == ETagStrong {
		want = strings.TrimPrefix(want, "W/")
	}
	sent := c.Header.Values("If-Match")
	switch {
	case len(sent) == 0 && (mode == ETagRequired || mode == ETagInBody || mode == ETagStrong):
		return refuse(http.StatusPreconditionRequired, base+"PreconditionRequired", "The request needs an If-Match header."), true
	case len(sent) > 0 && (mode == ETagRefused || mode == ETagAbsent || sent[0] != want && sent[0] != "*"):
		return preconditionFailed(), true
	}
	return reply{}, false
}

func preconditionFailed() reply {
	return refuse(http.StatusPreconditionFailed, base+"PreconditionFailed", "The ETag does not match.")
}
