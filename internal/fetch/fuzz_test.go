package fetch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
)

// FuzzAnswers plays a server, without a network, from lines of the form "CONTENT-RANGE|BODY". An answer without a range
// is the whole file, and a body that ends in ! is cut off there.
func FuzzAnswers(f *testing.F) {
	const content = "abcdef"
	f.Add("|abc!\nbytes 3-5/6|def\n", "120")
	f.Add("|ab!\nbytes 1-5/*|bcdef\n|abcdefg\n", "Wed, 21 Oct 2015 07:28:00 GMT")
	f.Fuzz(func(t *testing.T, script, wait string) {
		if pause, err := new(Wire).pauseFor(&http.Response{Header: http.Header{"Retry-After": {wait}}}, 1); err == nil && (pause <= 0 || pause > 2*maxPause) {
			t.Errorf("Retry-After: %q gives a pause of %s", wait, pause)
		}
		answers := strings.Split(script, "\n")
		d := Download{SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), MaxSize: 16}
		d.Get = func(context.Context, http.Header) (*http.Response, error) {
			if len(answers) == 0 {
				return nil, ErrNotFound
			}
			span, body, _ := strings.Cut(answers[0], "|")
			answers = answers[1:]
			body, cut := strings.CutSuffix(body, "!")
			end, status := map[bool]error{true: io.ErrUnexpectedEOF, false: io.EOF}[cut], http.StatusPartialContent
			if span == "" {
				status = http.StatusOK
			}
			return &http.Response{
				StatusCode: status, ContentLength: -1, Header: http.Header{"Content-Range": {span}},
				Body: io.NopCloser(io.MultiReader(strings.NewReader(body), iotest.ErrReader(end))),
			}, nil
		}
		synctest.Test(t, func(t *testing.T) {
			var got []byte
			err := d.Stream(t.Context(), func(r io.Reader) (err error) {
				got, err = io.ReadAll(r)
				return err
			})
			if err == nil && string(got) != content || int64(len(got)) > d.MaxSize {
				t.Errorf("got %q (%v)", got, err)
			}
		})
	})
}
