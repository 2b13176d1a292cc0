// Package bench measures Berth against its peers and its targets, and prints the figures. It fails only if a measure
// cannot be taken, never because of a figure.
package bench

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/berth-project/berth/test/lab"
)

var rounds = flag.Int("rounds", 5, "how many times each side of a measure is taken")

func TestMain(m *testing.M) { lab.Main(m) }

var measures = []struct {
	name string
	take func(*testing.T, report)
}{
	{"pull-gzip", pullGzip},
	{"pull-zstd", pullZstd},
	{"pull-slow-link", pullOnSlowLink},
	{"pull-growth", pullGrowth},
	{"new-version", newVersion},
	{"join", joinTime},
	{"repave-downtime", repaveDowntime},
	{"operation-latency", operationLatency},
	{"idle", idleAgent},
	{"pod-throughput", podThroughput},
	{"metal-memory", metalMemory},
	{"fleet", fleets},
}

func TestBench(t *testing.T) {
	if *rounds < 1 {
		t.Fatal("-rounds must be 1 or more")
	}
	t.Setenv("GOGC", "") // Whatever suits the compiler must not reach the programs.
	var text strings.Builder
	fmt.Fprintf(&text, "\nOn %d cores, with a load of %s at the start. Times are medians (least to most) of %d rounds.\n\n", runtime.NumCPU(), load(), *rounds)
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "MEASURE\tBERTH\tAGAINST\tFIGURE\tTARGET")
	for _, m := range measures {
		t.Run(m.name, func(t *testing.T) { m.take(t, report{io.MultiWriter(table, t.Output())}) })
	}
	table.Flush()
	fmt.Println(text.String())
}

// report takes the rows of the table.
type report struct{ io.Writer }

// note is a row without a target.
func (r report) note(what, format string, args ...any) {
	fmt.Fprintf(r, "%s\t%s\t\t\t\n", what, fmt.Sprintf(format, args...))
}

// atMost is a row with a figure that has a limit.
func (r report) atMost(what, berth, against string, figure, limit float64, unit string) {
	verdict := "met"
	if figure > limit {
		verdict = "MISSED"
	}
	fmt.Fprintf(r, "%s\t%s\t%s\t%.3g%s\tat most %g%[5]s: %[7]s\n", what, berth, against, figure, unit, limit, verdict)
}

// side does its work once, and returns how long the part that counts took.
type side struct {
	name string
	run  func() time.Duration
}

// race runs Berth and its peers in turn, so that a change in the machine's load falls on all, and holds it against the
// fastest. The first round only warms caches.
func (r report) race(t *testing.T, what string, target float64, berth func() time.Duration, peers ...side) {
	sides := append([]side{{"Berth", berth}}, peers...)
	taken := make([]samples, len(sides))
	for round := range *rounds + 1 {
		for i, s := range sides {
			took := s.run()
			if t.Logf("round %d: %s took %s", round, s.name, took); round > 0 {
				taken[i] = append(taken[i], took)
			}
		}
	}
	fastest := 1
	for i := range peers {
		if taken[i+1].median() < taken[fastest].median() {
			fastest = i + 1
		}
	}
	r.atMost(what, taken[0].String(), fmt.Sprint(sides[fastest].name, ", ", taken[fastest]), float64(taken[0].median())/float64(taken[fastest].median()), target, "")
}

type samples []time.Duration

func (s samples) median() time.Duration {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) String() string {
	unit, name := time.Second, "s"
	if s.median() < 100*time.Millisecond {
		unit, name = time.Millisecond, "ms"
	}
	in := func(d time.Duration) float64 { return float64(d) / float64(unit) }
	return fmt.Sprintf("%.2f %s (%.2f to %.2f)", in(s.median()), name, in(slices.Min(s)), in(slices.Max(s)))
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func megabytes(bytes int64) float64 { return float64(bytes) / 1e6 }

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
