// Package output gives every command that reports the same -o flag.
package output

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
)

// Format is the value of -o.
type Format string

// The formats that every command knows.
const (
	Text Format = "text"
	JSON Format = "json"
)

// Flag adds -o to a command.
func Flag(cmd *cobra.Command) *Format {
	f := Text
	cmd.Flags().VarP(&f, "output", "o", "output format: text or json")
	return &f
}

func (f *Format) String() string { return string(*f) }

// Type names the flag's value in help texts.
func (*Format) Type() string { return "format" }

// Set parses the flag.
func (f *Format) Set(s string) error {
	if Format(s) != Text && Format(s) != JSON {
		return errors.New("use text or json")
	}
	*f = Format(s)
	return nil
}

// Print writes a report as JSON, or has text write it for people.
func Print[T any](w io.Writer, f Format, report T, text func(io.Writer, T)) error {
	if f != JSON {
		text(w, report)
		return nil
	}
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(report)
}
