// Package bench measures Berth against its peers and its targets, and prints the figures. It fails only if a measure
// cannot be taken, never because of a figure.
package bench

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/berth-project/berth/test/lab"
)

var rounds = flag.Int("rounds", 5, "how many times each side of a measure is taken")

func TestMain(m *testing.M) { lab.Main(m) }

// measure compares something that Berth does with a peer.
type measure struct {
	name, peer string
	// target is the most that Berth may take, as a multiple of what the peer takes.
	target float64
	// prepare sets up what both sides share.
	prepare func(t *testing.T) (berth, peer side)
}

// side does its work once, and returns how long the part that counts took.
type side func() time.Duration

var measures = []measure{
	{"repave-downtime", "a bare restart", 1.5, repaveDowntime},
	{"pod-throughput", "VXLAN by hand", 1.11, podThroughput},
}

func TestBench(t *testing.T) {
	if *rounds < 1 {
		t.Fatal("-rounds must be 1 or more")
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\nOn %d cores, with a load of %s at the start\n\n", runtime.NumCPU(), load())
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	heading := sync.OnceFunc(func() {
		fmt.Fprintf(table, "Median (least to most) of %d rounds\nMEASURE\tBERTH\tPEER\tAGAINST\tRATIO\tTARGET\n", *rounds)
	})
	for _, m := range measures {
		t.Run(m.name, func(t *testing.T) {
			berth, peer := m.take(t)
			ratio := berth.median() / peer.median()
			heading()
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.2f\tat most %g: %s\n", m.name, berth, peer, m.peer, ratio, m.target, verdict(ratio <= m.target))
		})
	}
	fmt.Fprintln(table)
	t.Run("metal-memory", func(t *testing.T) { metalMemory(t, table) })
	table.Flush()
	fmt.Println(text.String())
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// take runs the sides in turn, so that a change in the machine's load falls on both. The first round only warms caches.
func (m measure) take(t *testing.T) (ours, theirs samples) {
	berth, peer := m.prepare(t)
	for round := range *rounds + 1 {
		ours, theirs = append(ours, berth().Seconds()), append(theirs, peer().Seconds())
		t.Logf("round %d: %.2f s against %.2f s", round, ours[round], theirs[round])
	}
	return ours[1:], theirs[1:]
}

// samples are in seconds.
type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) String() string {
	return fmt.Sprintf("%.2f s (%.2f to %.2f)", s.median(), slices.Min(s), slices.Max(s))
}

func load() string {
	text, _ := os.ReadFile("/proc/loadavg")
	lastMinute, _, _ := strings.Cut(string(text), " ")
	return lastMinute
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
