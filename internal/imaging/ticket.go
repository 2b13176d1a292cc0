package imaging

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/berth-project/berth/internal/enroll"
)

// Ticket is all that an installer knows when it starts.
type Ticket struct {
	// Server is a URL without a path.
	Server string `json:"server"`
	// Pin is the hash of the key in the server's certificate. Nothing else in that is checked, since a new machine's
	// clock may be years off.
	Pin    enroll.Hash `json:"pin"`
	Secret string      `json:"secret"`
	// Links is empty if every card is to try DHCP.
	Links []Link `json:"links,omitempty"`
}

const argument = "berth.ticket="

// MaxArgument is the most bytes that a ticket may take of the kernel's command line, which has 2,048.
const MaxArgument = 1700

// Argument returns the ticket as one argument of the kernel. It holds no sign that a boot loader would interpret.
func (t Ticket) Argument() (string, error) {
	text, err := json.Marshal(t)
	if err != nil {
		return "", err
	}
	arg := argument + base64.RawURLEncoding.EncodeToString(text)
	if len(arg) > MaxArgument {
		return "", fmt.Errorf("the settings of %d network cards do not fit on the kernel's command line", len(t.Links))
	}
	return arg, nil
}

// ParseTicket finds the ticket in a kernel's command line.
func ParseTicket(commandLine string) (t Ticket, err error) {
	for arg := range strings.FieldsSeq(commandLine) {
		encoded, found := strings.CutPrefix(arg, argument)
		if !found {
			continue
		}
		text, err := base64.RawURLEncoding.DecodeString(encoded)
		if err != nil || json.Unmarshal(text, &t) != nil || t.Server == "" || t.Pin == "" || t.Secret == "" {
			return Ticket{}, errors.New("berth.ticket on the kernel's command line is damaged or cut short")
		}
		return t, nil
	}
	return t, errors.New("the kernel's command line has no berth.ticket; only a HostReplace can start the installer")
}
