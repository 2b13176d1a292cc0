package cri_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// explanation says why the specs with this text in their names do not simply pass.
type explanation struct {
	specs string
	// machine and plain are the results. Each message is a part of the real one.
	machine, plain result
	why            string
}

func both(specs string, r result, why string) explanation { return explanation{specs, r, r, why} }

func (e explanation) explains(name string, machine, plain result) bool {
	fits := func(got, want result) bool {
		return got.state == want.state && strings.Contains(got.message, want.message)
	}
	return strings.Contains(name, e.specs) && fits(machine, e.machine) && fits(plain, e.plain)
}

type comparison struct {
	alike     map[state]int
	differing int
	problems  []string
}

// compare wants an explanation for each spec that did not pass twice and, unless the run was focused on some specs, a
// spec for each explanation.
func compare(machine, plain map[string]result, known []explanation, focused bool) comparison {
	c := comparison{alike: map[state]int{}}
	all := maps.Clone(machine)
	maps.Copy(all, plain)
	used := make([]bool, len(known))
	for _, name := range slices.Sorted(maps.Keys(all)) {
		m, p := machine[name], plain[name]
		if m.state == p.state {
			c.alike[m.state]++
		} else {
			c.differing++
		}
		i := slices.IndexFunc(known, func(e explanation) bool { return e.explains(name, m, p) })
		switch {
		case i >= 0:
			used[i] = true
		case m.state == passed && p.state == passed:
		case focused && m == p && m == result{state: skipped}:
		default:
			c.problems = append(c.problems, fmt.Sprintf("nothing explains %q\nin the machine: %s\non the plain host: %s", name, m, p))
		}
	}
	for i, e := range known {
		if !used[i] && !focused {
			c.problems = append(c.problems, fmt.Sprintf("the entry for %q (%s) no longer explains any spec", e.specs, e.why))
		}
	}
	return c
}

func TestCompare(t *testing.T) {
	good, denied, missing := result{state: passed}, result{failed, "denied"}, result{failed, "no such image"}
	differs := []explanation{{specs: "spec", machine: denied, plain: good}}
	fails := []explanation{both("spec", denied, "")}
	for name, test := range map[string]struct {
		machine, plain result
		known          []explanation
		problems       int
	}{
		"passes twice":            {good, good, nil, 0},
		"differs":                 {denied, good, nil, 1},
		"differs as explained":    {denied, good, differs, 0},
		"differs the other way":   {good, denied, differs, 2},
		"no longer differs":       {good, good, differs, 1},
		"fails twice":             {denied, denied, nil, 1},
		"fails as explained":      {denied, denied, fails, 0},
		"fails for another cause": {missing, denied, fails, 2},
		"is skipped twice":        {result{state: skipped}, result{state: skipped}, nil, 1},
	} {
		got := compare(map[string]result{"spec": test.machine}, map[string]result{"spec": test.plain}, test.known, false)
		if len(got.problems) != test.problems {
			t.Errorf("a spec that %s: got %q, want %d problems", name, got.problems, test.problems)
		}
	}
}
