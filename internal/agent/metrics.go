package agent

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/internal/version"
)

// tally counts what the daemon has done since it started. Each key is a series' labels.
//
// Prometheus's own client would add megabytes to the program and to its memory on every host, for a few lines of text.
type tally struct {
	mu         sync.Mutex
	operations map[string]float64
	steps      map[string]float64
	seconds    map[string]float64
}

func newTally() *tally {
	return &tally{operations: map[string]float64{}, steps: map[string]float64{}, seconds: map[string]float64{}}
}

// labels takes names and values in turn.
func labels(pairs ...string) string {
	var parts []string
	for pair := range slices.Chunk(pairs, 2) {
		parts = append(parts, pair[0]+`="`+strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(pair[1])+`"`)
	}
	return "{" + strings.Join(parts, ",") + "}"
}

func (t *tally) stepDone(kind, step string, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := labels("kind", kind, "step", step)
	t.steps[key]++
	t.seconds[key] += took.Seconds()
}

func (t *tally) operationDone(kind, reason string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.operations[labels("kind", kind, "reason", reason)]++
}

func writeSeries(w io.Writer, name string, values map[string]float64) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(w, "%s%s %g\n", name, key, values[key])
	}
}

func (d *daemon) metrics() string {
	var page strings.Builder
	family := func(name, kind, help string, values map[string]float64) {
		fmt.Fprintf(&page, "# HELP berth_agent_%s %s\n# TYPE berth_agent_%[1]s %[3]s\n", name, help, kind)
		writeSeries(&page, "berth_agent_"+name, values)
	}
	host := d.board.read()
	ready, problems, expiry := map[string]float64{"": 0}, map[string]float64{}, map[string]float64{}
	if host.State == status.Ready {
		ready[""] = 1
	}
	for _, p := range host.Problems {
		problems[labels("reason", p.Reason)] = 1
	}
	if c := d.link.Credential(); c != nil {
		expiry[""] = float64(c.Grant.ExpiresAt.Unix())
	}
	granted, refused := d.link.Enrolments()
	family("info", "gauge", "The agent's version.", map[string]float64{labels("version", version.Version): 1})
	family("ready", "gauge", "Whether the host's Node is Ready.", ready)
	family("problem", "gauge", "Each thing that is wrong on the host.", problems)
	family("token_expiry_timestamp_seconds", "gauge", "When the agent's token runs out.", expiry)
	family("enrolments_total", "counter", "Attempts to enrol or renew.",
		map[string]float64{labels("result", "Succeeded"): float64(granted), labels("result", "Failed"): float64(refused)})

	d.tally.mu.Lock()
	defer d.tally.mu.Unlock()
	family("operations_total", "counter", "Operations that have ended.", d.tally.operations)
	family("step_duration_seconds", "summary", "How long the steps of joins and operations took.", nil)
	writeSeries(&page, "berth_agent_step_duration_seconds_sum", d.tally.seconds)
	writeSeries(&page, "berth_agent_step_duration_seconds_count", d.tally.steps)
	return page.String()
}

// serveMetrics keeps trying an address that is taken or not yet the host's, and never ends the agent.
func (d *daemon) serveMetrics(ctx context.Context, address string) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = io.WriteString(w, d.metrics()) // A scraper that hangs up asks again.
	})
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 8 << 10}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	for warned := false; ctx.Err() == nil; warned = true {
		listener, err := net.Listen("tcp", address)
		if err == nil {
			err = server.Serve(listener)
		}
		if !warned && ctx.Err() == nil {
			slog.Warn("metricsListen cannot be served", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(idlePause):
		}
	}
}
