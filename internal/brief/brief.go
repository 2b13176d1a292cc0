// Package brief shortens and cleans what hosts and users write, before it goes into a status or onto a terminal.
package brief

import (
	"fmt"
	"strings"
	"unicode"
)

// Clip bounds a text to about limit bytes, and makes it valid UTF-8.
func Clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.ToValidUTF8(text, "")
}

// OneLine keeps a text on one line, and from steering a terminal.
func OneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}

// AtMost gives "a, b, c and 7 more".
func AtMost(n int, names []string) string {
	text := strings.Join(names[:min(len(names), n)], ", ")
	if more := len(names) - n; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

// Some names the first few of a list, and counts the rest.
func Some(names []string) string { return AtMost(5, names) }
