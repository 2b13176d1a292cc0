package enroll

import (
	"slices"
	"strings"
	"testing"
)

func TestPullCredentials(t *testing.T) {
	got, err := PullCredentials([]byte("\ufeff" + `{"auths": {"https://B.example/v1/": {"auth": "dTpwOnE="},` + "\r\n" +
		`"a.example:5000": {"username": "x", "password": "y"}}}`))
	want := []PullCredential{{Registry: "a.example:5000", Username: "x", Password: "y"}, {Registry: "b.example", Username: "u", Password: "p:q"}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, bad := range []string{"", "hunter2", `{"auths": {"a": {"auth": "hunter2!"}}}`, `{"auths": {"a": {}}, "credsStore": "x"}`} {
		if _, err := PullCredentials([]byte(bad)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}
