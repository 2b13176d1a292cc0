package cri_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/rig"
)

const reportPath = "/root/critest.json"

// state is ginkgo's word for how a spec ended.
type state string

const (
	passed  state = "passed"
	failed  state = "failed"
	skipped state = "skipped"
)

// result is how a spec ended, and what it said if it failed or skipped itself.
type result struct {
	state   state
	message string
}

func (r result) String() string { return strings.TrimSpace(string(r.state) + " " + r.message) }

// place is where a containerd runs: on a host, or wherever the command in enter leads from there.
type place struct {
	host  *lab.TestHost
	enter []string
}

func (p place) command(args ...string) []string { return slices.Concat(p.enter, args) }

func (p place) run(args ...string) string { return p.host.MustRun(p.command(args...)...) }

// startCritest starts the suite, and returns what waits for its results, by the specs' full names.
func (p place) startCritest(t *testing.T, flags ...string) (wait func() map[string]result) {
	args := append([]string{p.host.InstallCritest(p.enter...), "--ginkgo.no-color", "--ginkgo.json-report=" + reportPath}, flags...)
	critest := p.host.Start(p.command(args...)...)
	return func() map[string]result {
		t.Helper()
		// Its exit code says only that some spec failed.
		<-critest.Done()
		report := p.host.Run(p.command("cat", reportPath)...)
		if report.Code != 0 {
			t.Fatalf("critest left no report on %s:\n%s", p.host.Name(), rig.Tail(critest.Log(), 40))
		}
		return parseReport(t, p.host.Name(), report.Stdout)
	}
}

func parseReport(t *testing.T, host, report string) map[string]result {
	t.Helper()
	var suites []struct {
		SpecialSuiteFailureReasons []string
		SpecReports                []struct {
			ContainerHierarchyTexts    []string
			LeafNodeType, LeafNodeText string
			State                      state
			Failure                    struct{ Message string }
		}
	}
	if err := json.Unmarshal([]byte(report), &suites); err != nil || len(suites) != 1 {
		t.Fatalf("the report of %s has %d suites: %v", host, len(suites), err)
	}
	if reasons := suites[0].SpecialSuiteFailureReasons; len(reasons) > 0 {
		t.Fatalf("the suite did not finish on %s: %s", host, reasons)
	}
	results := map[string]result{}
	for _, spec := range suites[0].SpecReports {
		name := strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " ")
		switch _, taken := results[name]; {
		case spec.LeafNodeType != "It":
			if spec.State != passed {
				t.Fatalf("%s %s on %s: %s", spec.LeafNodeType, spec.State, host, spec.Failure.Message)
			}
		case strings.Contains(name, "benchmark"): // They are in the same program, but no part of the validation.
		case taken:
			t.Fatalf("two specs are named %q", name)
		default:
			results[name] = result{spec.State, spec.Failure.Message}
		}
	}
	return results
}
