package controllerlink

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/ca"
)

func TestAWrongClockShowsBothTimes(t *testing.T) {
	for _, theirs := range []time.Time{time.Now().AddDate(3, 0, 0), time.Now().AddDate(-3, 0, 0)} {
		data, err := ca.Generate(theirs)
		if err != nil {
			t.Fatal(err)
		}
		authority, err := ca.Load(data)
		if err != nil {
			t.Fatal(err)
		}
		serving, err := authority.Serving([]string{"127.0.0.1"}, theirs)
		if err != nil {
			t.Fatal(err)
		}
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", theirs.UTC().Format(http.TimeFormat))
		}))
		server.TLS = &tls.Config{Certificates: []tls.Certificate{*serving}}
		server.StartTLS()
		err = Controller{URL: server.URL, CAHash: string(authority.Hash())}.Probe(t.Context())
		if server.Close(); !errors.Is(err, ErrClock) || !strings.Contains(err.Error(), "the controller's says "+theirs.UTC().Format("2006-01-02 15:04")) {
			t.Errorf("got %v", err)
		}
	}
}

func TestATPMProvesEachBoot(t *testing.T) {
	c := Credential{KeyType: v1alpha3.KeyTypeTPM, BootID: "first", Received: noon, RenewAt: noon.Add(time.Hour)}
	if c.due("first", noon) || !c.due("second", noon) {
		t.Error("a renewal does not follow from a new boot alone")
	}
}
