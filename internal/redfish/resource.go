package redfish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/stmcginnis/gofish/common"
)

const maxMembers = 256

func (s *Session) get(ctx context.Context, link string, into any) error {
	answer, err := s.do(ctx, request{method: http.MethodGet, link: link})
	if err != nil {
		return err
	}
	if err := answer.decode(into); err != nil {
		// A BMC that is starting serves a web page, or nothing, in place of any resource.
		return fmt.Errorf("%w: GET %s: %w", ErrNoAnswer, s.quote(link), err)
	}
	return nil
}

// members lists a collection, over all its pages. One that is missing is empty.
func (s *Session) members(ctx context.Context, collection common.Link) ([]string, error) {
	var links []string
	for next, pages := string(collection), 1; next != ""; pages++ {
		var page struct {
			Members []common.Link
			Next    string `json:"Members@odata.nextLink"`
		}
		if err := s.get(ctx, next, &page); absent(err) && pages == 1 {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		for _, member := range page.Members {
			if member != "" && !slices.Contains(links, string(member)) {
				links = append(links, string(member))
			}
			if len(links) > maxMembers {
				break
			}
		}
		if len(links) > maxMembers || pages > maxMembers {
			return nil, fmt.Errorf("the BMC's list %s is over the limit of %d members", s.quote(string(collection)), maxMembers)
		}
		next = page.Next
	}
	return links, nil
}

// action is something that a resource can be told to do.
type action struct {
	Target     string   `json:"target"`
	Info       string   `json:"@Redfish.ActionInfo"`
	ResetTypes []string `json:"ResetType@Redfish.AllowableValues"`
}

type parameter struct {
	Name            string
	Required        bool
	AllowableValues []string
}

// parameters reads an action's ActionInfo, if it can be had.
func (s *Session) parameters(ctx context.Context, a action) ([]parameter, error) {
	if a.Info == "" {
		return nil, nil
	}
	var info struct{ Parameters []parameter }
	if err := s.get(ctx, a.Info, &info); err != nil && !refused(err) {
		return nil, err
	}
	return info.Parameters, nil
}

// post runs an action. It never carries If-Match.
func (s *Session) post(ctx context.Context, target string, body any) (*response, error) {
	return s.do(ctx, request{method: http.MethodPost, link: target, body: body})
}

// patch changes a resource, with each form of If-Match in turn until the BMC has no complaint about it.
func (s *Session) patch(ctx context.Context, link string, body any) (*response, error) {
	var complaint error
	var sent []string
	for step := 0; ; step++ {
		tag, err := s.etag(ctx, link)
		if err != nil {
			return nil, err
		}
		forms := []string{tag, tag, strings.TrimPrefix(tag, "W/"), "", "*"}
		for step < len(forms) && slices.Contains(sent, forms[step]) && (step != 1 || tag == "") {
			step++
		}
		if step == len(forms) {
			return nil, complaint
		}
		sent = append(sent, forms[step])
		answer, err := s.do(ctx, request{method: http.MethodPatch, link: link, body: body, ifMatch: forms[step]})
		no, ok := refusal(err)
		if !ok || !hasStatus(err, http.StatusPreconditionFailed, http.StatusPreconditionRequired) && !no.names(quirks[etagForms].words...) {
			return answer, err
		}
		complaint = cmp.Or(complaint, err)
	}
}

// etag reads the tag of exactly this URL. It is empty if there is no usable one.
func (s *Session) etag(ctx context.Context, link string) (string, error) {
	answer, err := s.do(ctx, request{method: http.MethodGet, link: link})
	if err != nil {
		return "", err
	}
	var body struct {
		Tag string `json:"@odata.etag"`
	}
	_ = answer.decode(&body) // The header will do.
	for _, tag := range []string{answer.header.Get("ETag"), body.Tag} {
		if strings.Trim(strings.TrimPrefix(tag, "W/"), `" `) != "" && !strings.ContainsFunc(tag, unicode.IsControl) {
			return tag, nil
		}
	}
	return "", nil
}

// unsupported says what the BMC lacks.
func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnsupported, clip(fmt.Sprintf(format, args...)))
}

// unlicensed reports whether err is the BMC's own word that a feature is not available.
func unlicensed(err error) bool { return refused(err) && errors.Is(err, ErrUnsupported) }
