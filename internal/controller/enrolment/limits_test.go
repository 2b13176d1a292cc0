package enrolment

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth-project/berth/internal/enroll"
)

func limitedServer() *server {
	return &server{limits: newLimits(), report: &reporter{lines: rate.NewLimiter(0, 0)}}
}

func ask(handler http.Handler, source, body string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	r.RemoteAddr = source
	handler.ServeHTTP(w, r)
	return w
}

func wantTurnedAway(t *testing.T, w *httptest.ResponseRecorder, says string) {
	t.Helper()
	if w.Code != http.StatusTooManyRequests || w.Header().Get("Retry-After") == "" || !bytes.Contains(w.Body.Bytes(), []byte(says)) {
		t.Errorf("got %d, %v, %s", w.Code, w.Header(), w.Body)
	}
}

func TestManySourcesTogetherAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := route(limitedServer(), func(context.Context, *attempt, int) (int, error) { return 0, nil })
		for i := range totalBurst {
			if w := ask(handler, fmt.Sprintf("10.0.%d.%d:1", i/256, i%256), "0"); w.Code != http.StatusOK {
				t.Fatalf("request %d: %s", i, w.Body)
			}
		}
		wantTurnedAway(t, ask(handler, "10.1.0.0:1", "0"), "in all")
	})
}

func TestARequestOfManyValuesIsNotDecoded(t *testing.T) {
	handler := route(limitedServer(), func(context.Context, *attempt, []string) (int, error) { return 0, nil })
	if w := ask(handler, "10.0.0.1:1", `[""`+strings.Repeat(`,""`, maxValues+1)+"]"); w.Code != http.StatusBadRequest {
		t.Errorf("got %d, %s", w.Code, w.Body)
	}
}

func TestLargeRequestsShareABudgetAndLeaveRoomForSmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		done, large := make(chan struct{}), `"`+strings.Repeat("x", enroll.MaxBody-2)+`"`
		handler := route(limitedServer(), func(_ context.Context, _ *attempt, text string) (int, error) {
			if text != "" {
				<-done
			}
			return 0, nil
		})
		const cost = enroll.MaxBody - freeBody
		for range sourceBodyBudget / cost {
			go ask(handler, "10.0.0.1:1", large)
		}
		synctest.Wait()
		wantTurnedAway(t, ask(handler, "10.0.0.1:1", large), "large requests")
		for i := range bodyBudget/cost - sourceBodyBudget/cost {
			go ask(handler, fmt.Sprintf("10.0.1.%d:1", i), large)
		}
		synctest.Wait()
		wantTurnedAway(t, ask(handler, "10.0.0.2:1", large), "large requests")
		if w := ask(handler, "10.0.0.2:1", `""`); w.Code != http.StatusOK {
			t.Errorf("a small request: %s", w.Body)
		}
		close(done)
		synctest.Wait()
		if w := ask(handler, "10.0.0.2:1", large); w.Code != http.StatusOK {
			t.Errorf("once the others have ended: %s", w.Body)
		}
	})
}

func TestAppointmentsFollowThePaceOfGrants(t *testing.T) {
	d, now := &diary{takes: maxWorking * time.Second / 10}, time.Now()
	perSecond := map[int]int{}
	for range 1000 {
		perSecond[d.book(now)]++
	}
	if len(perSecond) != 101 || perSecond[50] != 10 {
		t.Errorf("at ten a second, a thousand hosts come back in %d seconds, %d of them in the fiftieth", len(perSecond), perSecond[50])
	}
	for range 100_000 {
		if wait := d.book(now); wait > int(furthestAppointment.Seconds())+1 {
			t.Fatalf("one is put off for %d s", wait)
		}
	}
	if wait := d.book(now.Add(furthestAppointment)); wait != 1 {
		t.Errorf("after the rush, one waits for %d s", wait)
	}
}
