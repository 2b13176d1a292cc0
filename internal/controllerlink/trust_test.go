package controllerlink

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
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

func TestNewsDoesNotPutARenewalOff(t *testing.T) {
	refuser := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	defer refuser.Close()
	dir := t.TempDir()
	both := enroll.Endpoint{URL: refuser.URL, CA: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: refuser.Certificate().Raw}))}
	if err := credentialFile(hostpath.State(dir)).Save(&Credential{Grant: enroll.Grant{Controller: both, APIServer: both, Token: "ended"}}); err != nil {
		t.Fatal(err)
	}
	l, err := Open(Options{Name: "host", StateDir: dir, Controller: Controller{URL: refuser.URL}, Changed: func() {}})
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { l.Run(ctx) })
	if wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		l.wake.send()
		tried, _ := l.Trouble()
		return tried != nil, nil
	}) != nil {
		t.Error("it never tried to renew")
	}
}
