package redfish

import (
	"net/http"
	"strings"
	"testing"
	"unicode"
)

// FuzzAnswers sends nothing: it gives a BMC's answer straight to what reads one.
func FuzzAnswers(f *testing.F) {
	const password = "correct-horse"
	f.Add([]byte(`{"error":{"code":"Base.1.GeneralError","@Message.ExtendedInfo":[{"MessageId":"a.B","MessageArgs":["`+password+`\u001b"]}]}}`), "/redfish/v1/Systems/1")
	f.Add([]byte(`{"@odata.id":"https://other.example/x","Boot":{"BootSourceOverrideTarget":null,"HttpBootUri":7},"PowerState":"On"}`), "//other.example/redfish/v1")
	f.Add([]byte("\ufeff<html>"), "https://BMC.example:443/7/redfish/v1/%2e%2e/x?a=b")
	c, err := newClient(Endpoint{URL: "https://bmc.example/7", Username: "user", Password: password})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, body []byte, link string) {
		wantSafe := func(err error) {
			if text := err.Error(); strings.Contains(text, password) || strings.ContainsFunc(text, unicode.IsControl) || len(text) > 12*maxText {
				t.Errorf("the error is not fit for a status: %q", text)
			}
		}
		wantSafe(c.explain("GET", http.StatusBadRequest, messagesOf(body)))
		answer := response{header: http.Header{}, body: body}
		if err := answer.decode(new(computerSystem)); err != nil {
			wantSafe(err)
		}
		for _, link := range []string{link, answer.created()} {
			if target, err := c.resolve(link); err != nil {
				wantSafe(err)
			} else if !strings.HasPrefix(target.String(), "https://bmc.example/7/") || strings.Contains(target.Path+"/", "/../") {
				t.Errorf("the link %q would take the login to %s", link, target)
			}
		}
	})
}
