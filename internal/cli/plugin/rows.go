package plugin

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/berth-project/berth/internal/brief"
)

const (
	// namesInRow keeps a row of a table short, and rowsShown the table.
	namesInRow = 3
	rowsShown  = 20
)

// row is what there is to say of one Machine.
type row struct {
	machine string
	// cells are parted by tabs.
	cells string
	// rank orders the rows, from the lowest.
	rank int
}

// printRows gives Machines with equal cells one row, unless all are asked for.
func printRows(w io.Writer, indent, header string, rows []row, all bool) {
	slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(a.rank, b.rank) })
	groups := groupBy(rows, func(r row) string {
		if all {
			return r.machine
		}
		return r.cells
	})
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, indent+header)
	hidden := 0
	for i, g := range groups {
		// The first row of each rank is always shown, so that many of one kind hide no other.
		if i >= rowsShown && !all && g.items[0].rank == groups[i-1].items[0].rank {
			hidden += len(g.items)
			continue
		}
		var names []string
		for _, r := range g.items {
			names = append(names, r.machine)
		}
		fmt.Fprintf(table, "%s%s\t%s\n", indent, some(names), g.items[0].cells)
	}
	table.Flush()
	for line := range strings.Lines(text.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
	if hidden > 0 {
		fmt.Fprintf(w, "%sNot shown: %s; add --full.\n", indent, count(hidden, "Machine"))
	}
}

type keyed[T any] struct {
	key   string
	items []T
}

// groupBy keeps the order in which the keys first come.
func groupBy[T any](items []T, keyOf func(T) string) (groups []keyed[T]) {
	places := map[string]int{}
	for _, item := range items {
		key := keyOf(item)
		i, known := places[key]
		if !known {
			i, places[key] = len(groups), len(groups)
			groups = append(groups, keyed[T]{key: key})
		}
		groups[i].items = append(groups[i].items, item)
	}
	return groups
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// some gives "a, b, c and 7 more".
func some(names []string) string { return brief.AtMost(namesInRow, names) }
