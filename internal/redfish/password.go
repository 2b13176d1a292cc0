package redfish

import (
	"errors"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/textfile"
)

// ParsePassword reads a password from a file, or from a Secret that was made of one. It drops blank lines, but not
// spaces, which a password may have. Its errors never quote it.
func ParsePassword(raw []byte) (string, error) {
	text, err := textfile.Clean(raw)
	if err != nil {
		return "", err
	}
	lines := slices.DeleteFunc(strings.FieldsFunc(string(text), func(r rune) bool { return r == '\r' || r == '\n' }),
		func(line string) bool { return strings.TrimSpace(line) == "" })
	switch len(lines) {
	case 0:
		return "", errors.New("holds no password")
	case 1:
		return lines[0], nil
	}
	return "", errors.New("has several lines; it must hold the password and nothing else")
}
