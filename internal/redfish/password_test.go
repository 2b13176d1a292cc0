package redfish_test

import (
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/redfish"
)

func TestParsePassword(t *testing.T) {
	for text, want := range map[string]string{
		"pw": "pw", "\ufeffpw\r\n": "pw", "\npw\n \n": "pw", " p w \n": " p w ", "\xff\xfep\x00w\x00": "pw",
		"": "", " \r\n": "", "root\npw\n": "",
	} {
		got, err := redfish.ParsePassword([]byte(text))
		if got != want || (err == nil) != (want != "") || err != nil && strings.Contains(err.Error(), "pw") {
			t.Errorf("%q gave %q and %v, want %q", text, got, err, want)
		}
	}
}
