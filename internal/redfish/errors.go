package redfish

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/stmcginnis/gofish/common"

	"github.com/berth-project/berth/internal/brief"
)

// The kinds of failure that callers tell apart. No error holds the password or the URL of an image.
var (
	// ErrBusy means that the request was not carried out, and may be made again.
	ErrBusy = errors.New("the BMC is busy")
	// ErrSessionsFull means that the BMC takes no further login until a session ends.
	ErrSessionsFull = errors.New("the BMC has no free session; close some, or wait until they time out")
	// ErrUnreachable means that the request was not sent.
	ErrUnreachable = errors.New("the BMC cannot be reached")
	// ErrNoAnswer means that the request may have been carried out. Read the state before repeating it.
	ErrNoAnswer = errors.New("the BMC gave no clear answer")
	// ErrLogin means that the account was refused. Trying again soon may lock it.
	ErrLogin = errors.New("the BMC refused the login")
	// ErrUnsupported means that the BMC lacks the feature, or the licence for it.
	ErrUnsupported = errors.New("the BMC does not offer this")
)

// Passing reports whether err may go away by itself. Any other error is final.
func Passing(err error) bool {
	return errors.Is(err, ErrBusy) || errors.Is(err, ErrSessionsFull) ||
		errors.Is(err, ErrUnreachable) || errors.Is(err, ErrNoAnswer)
}

// CertificateError says that the BMC's certificate is not trusted, and so nothing was sent.
type CertificateError struct {
	// Pinned is empty if there was no pin and the system's CAs decided.
	Pinned    string
	Presented string
	why       string
}

func (e *CertificateError) Error() string {
	if e.Pinned == "" {
		return fmt.Sprintf("the BMC's certificate %s is not trusted: %s", e.Presented, e.why)
	}
	return fmt.Sprintf("the BMC presents the certificate %s, but %s is pinned", e.Presented, e.Pinned)
}

// answerError is a failure that the BMC reported, for a request or for a task.
type answerError struct {
	// kind is one of the errors above, or nil for a plain refusal.
	kind   error
	status int
	// words is all that the BMC said, folded for matching. It is never shown.
	words string
	text  string
}

func (e *answerError) Unwrap() error { return e.kind }

func (e *answerError) Error() string {
	if e.kind == nil {
		return "the BMC refused: " + e.text
	}
	return e.kind.Error() + ": " + e.text
}

func fold(text string) string { return strings.ToLower(strings.ReplaceAll(text, " ", "")) }

// names reports whether the BMC used one of the words, in any letter case and spacing.
func (e *answerError) names(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(e.words, fold(word)) })
}

// refusal returns the BMC's answer if err is a firm no to one request, so that another form of it is worth trying.
func refusal(err error) (*answerError, bool) {
	answer, ok := errors.AsType[*answerError](err)
	return answer, ok && !Passing(err) && !errors.Is(err, ErrLogin)
}

func refused(err error) bool {
	_, ok := refusal(err)
	return ok
}

func hasStatus(err error, statuses ...int) bool {
	answer, ok := errors.AsType[*answerError](err)
	return ok && slices.Contains(statuses, answer.status)
}

// absent reports whether a read failed because the BMC has no such resource.
func absent(err error) bool {
	return hasStatus(err, http.StatusNotFound, http.StatusGone, http.StatusMethodNotAllowed, http.StatusNotImplemented) && refused(err)
}

// message is one entry of an error's or a task's explanation.
type message struct {
	common.ErrExtendedInfo
	RelatedProperties []string
}

// messagesOf finds the explanation in the body of an error.
func messagesOf(body []byte) []message {
	var parsed struct {
		Error struct {
			Code, Message string
			Details       []message `json:"@Message.ExtendedInfo"`
		}
		Details []message `json:"@Message.ExtendedInfo"`
	}
	_ = json.Unmarshal(body, &parsed) // Whatever part can be read is of use.
	summary := message{ErrExtendedInfo: common.ErrExtendedInfo{MessageID: parsed.Error.Code, Message: parsed.Error.Message}}
	return append(append(parsed.Error.Details, parsed.Details...), summary)
}

// explain turns what the BMC said about what into an error of the right kind.
func (c *client) explain(what string, status int, messages []message) *answerError {
	var words, shown []string
	for _, m := range messages {
		words = slices.Concat(words, []string{m.MessageID, m.Message}, m.MessageArgs, m.RelatedProperties)
		id := m.MessageID[strings.LastIndex(m.MessageID, ".")+1:]
		if m.Message == "" {
			m.Message = strings.Join(m.MessageArgs, ", ")
		}
		text := strings.TrimSpace(id + " " + m.Message)
		pointer := len(shown) > 0 && (id == "GeneralError" || id == "ExtendedInfo")
		if text != "" && !pointer && !slices.Contains(shown, text) {
			shown = append(shown, text)
		}
	}
	answer := &answerError{status: status, words: fold(secretURL.ReplaceAllString(strings.Join(words, "\n"), "")), text: what}
	if len(shown) > 0 {
		answer.text += ": " + c.quote(strings.Join(shown, "; "))
	}
	answer.kind = kindOf(answer)
	return answer
}

func kindOf(answer *answerError) error {
	for _, q := range quirks {
		if q.means != nil && answer.names(q.words...) {
			return q.means
		}
	}
	switch answer.status {
	case http.StatusUnauthorized:
		return ErrLogin
	case http.StatusServiceUnavailable, http.StatusTooManyRequests, http.StatusRequestTimeout:
		return ErrBusy
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return ErrNoAnswer
	}
	return nil
}

// secretURL matches what could be an image's URL, file name or folder, which admit their holder to an installation.
var secretURL = regexp.MustCompile(`(?i)\bhttps?://\S+|\S+\.iso\b|\S*/[\w-]{32,}\S*`)

// quote makes text from the BMC fit for an error. BMCs repeat what they were sent.
func (c *client) quote(text string) string {
	return clip(secretURL.ReplaceAllString(c.secrets.Replace(text), "[URL]"))
}

const maxText = 300

// clip makes text one short line that is safe for a terminal.
func clip(text string) string {
	line := []rune(brief.OneLine(text))
	if len(line) > maxText {
		return string(line[:maxText]) + "…"
	}
	return string(line)
}
