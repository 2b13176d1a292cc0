package lab

import (
	"runtime"
	"strings"
	"sync"
	"testing"
)

var (
	// turns bounds the tests that have hosts or a cluster at once. Each spends about half of its time waiting.
	turns = make(chan struct{}, 2*runtime.GOMAXPROCS(0))
	// admitted holds the names of the tests that need not queue again. Their subtests need not either.
	admitted sync.Map
)

// Long lets a long test that mostly waits begin at once. In the queue it might come last, and then run on alone.
func Long(t testing.TB) {
	admitted.Store(t.Name(), true)
	t.Cleanup(func() { admitted.Delete(t.Name()) })
}

func takeTurn(t testing.TB) {
	for name := range admitted.Range {
		if strings.HasPrefix(t.Name()+"/", name.(string)+"/") {
			return
		}
	}
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
	Long(t)
}
