package plugin

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/berth-project/berth/internal/clusterconfig"
)

var minimal = clusterconfig.Config{APIServer: "https://k8s.test", NodeImage: "registry.test/node"}

func settle(t *testing.T, stored clusterconfig.Config, args ...string) (clusterconfig.Config, error) {
	t.Helper()
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	addSettings(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	var ms mistakes
	c := readSettings(flags, &ms).over(stored, &ms, "is required")
	return c, ms.err()
}

func settled(t *testing.T, stored clusterconfig.Config, args ...string) clusterconfig.Config {
	t.Helper()
	c, err := settle(t, stored, args...)
	if err != nil {
		t.Fatalf("%q: %v", args, err)
	}
	return c
}

func TestEarlierEndpointHostsAreKeptUpToALimit(t *testing.T) {
	c := minimal
	move := func(endpoint string, want ...string) {
		t.Helper()
		c = settled(t, c, "--endpoint", endpoint)
		if !slices.Equal(c.EarlierEndpointHosts, want) {
			t.Fatalf("after a move to %s: got %v, want %v", endpoint, c.EarlierEndpointHosts, want)
		}
	}
	move("https://a.test")
	move("https://a.test:8443")
	move("https://[fd00::1]:8443", "a.test")
	move("https://a.test", "fd00::1")
	for i := range 20 {
		c = settled(t, c, "--endpoint", fmt.Sprint("https://h", i))
	}
	move("https://a.test", "h19", "h18", "h17", "h16", "h15", "h14", "h13", "h12")
	if c = settled(t, c, "--earlier-endpoint-host="); len(c.EarlierEndpointHosts) > 0 {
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
