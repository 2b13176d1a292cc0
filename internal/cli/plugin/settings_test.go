package plugin

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/clusterconfig"
)

func TestEarlierEndpointHostsAreKeptUpToALimit(t *testing.T) {
	var c clusterconfig.Config
	move := func(endpoint string, want ...string) {
		t.Helper()
		c = givenSettings{"endpoint": {endpoint}}.over(c, new(mistakes), "")
		if !slices.Equal(c.EarlierEndpointHosts, want) {
			t.Fatalf("after a move to %s: got %v, want %v", endpoint, c.EarlierEndpointHosts, want)
		}
	}
	move("https://a.test")
	move("https://a.test:8443")
	move("https://[fd00::1]:8443", "a.test")
	move("https://a.test", "fd00::1")
	for i := range 20 {
		c = givenSettings{"endpoint": {fmt.Sprint("https://h", i)}}.over(c, new(mistakes), "")
	}
	move("https://a.test", "h19", "h18", "h17", "h16", "h15", "h14", "h13", "h12")
	if c = (givenSettings{earlierHostFlag: nil}).over(c, new(mistakes), ""); len(c.EarlierEndpointHosts) > 0 {
		t.Errorf("an empty value left %v", c.EarlierEndpointHosts)
	}
}

func TestEndpointHasNoPath(t *testing.T) {
	if _, err := cleanEndpoint("https://a.test/berth"); err == nil || !strings.Contains(err.Error(), "no path") {
		t.Errorf("got %v", err)
	}
	if got, err := cleanEndpoint("https://a.test/"); got != "https://a.test" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}
