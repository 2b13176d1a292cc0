package imaging

import (
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"testing"
)

func TestTicketSurvivesTheCommandLine(t *testing.T) {
	link := Link{MAC: "52:54:00:12:34:56", Address: netip.MustParsePrefix("10.0.0.7/24"), Gateway: netip.MustParseAddr("10.0.0.1")}
	ticket := Ticket{Server: "https://10.0.0.1:8843", Pin: "sha256:00", Secret: `"; $(reboot) '`, Links: []Link{link, {MAC: "52:54:00:12:34:57"}}}
	arg, err := ticket.Argument()
	if err != nil || !regexp.MustCompile(`^berth\.ticket=[\w-]+$`).MatchString(arg) {
		t.Fatalf("got %q, %v", arg, err)
	}
	if got, err := ParseTicket("console=tty0 " + arg + " quiet\n"); err != nil || !reflect.DeepEqual(got, ticket) {
		t.Errorf("got %+v, %v, want %+v", got, err, ticket)
	}
	for _, line := range []string{"console=tty0", arg[:len(arg)-8], "berth.ticket=e30"} {
		if got, err := ParseTicket(line); err == nil {
			t.Errorf("%q gives %+v", line, got)
		}
	}
	ticket.Links = slices.Repeat([]Link{link}, 30)
	if _, err := ticket.Argument(); err == nil {
		t.Error("a ticket that the kernel would cut short was accepted")
	}
}
