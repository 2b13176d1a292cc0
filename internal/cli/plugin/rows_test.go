package plugin

import (
	"fmt"
	"strings"
	"testing"
)

func TestRowsOfALargeFleetFitAScreen(t *testing.T) {
	var rows []row
	for i := range 5000 {
		r := row{fmt.Sprintf("m%04d", i), "updated", 2}
		if i%100 == 0 {
			r.cells, r.rank = fmt.Sprint("blocked by ", i), 1
		}
		rows = append(rows, r)
	}
	rows[4999] = row{"m4999", "failed", 0}

	var text strings.Builder
	printRows(&text, "", "MACHINES\tSTATE", rows, false)
	lines := strings.Split(strings.TrimSpace(text.String()), "\n")
	if len(lines) != rowsShown+3 || !strings.HasPrefix(lines[1], "m4999 ") ||
		lines[rowsShown+1] != "m0001, m0002, m0003 and 4946 more  updated" || lines[rowsShown+2] != "Not shown: 31 Machines; add --full." {
		t.Errorf("got\n%s", &text)
	}
	text.Reset()
	if printRows(&text, "", "MACHINES\tSTATE", rows, true); strings.Count(text.String(), "\n") != 5001 {
		t.Error("--full does not give each Machine a row")
	}
}
