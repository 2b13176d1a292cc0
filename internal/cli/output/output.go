// Package output gives every command that reports the same -o flag.
package output

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// Format is the value of -o.
type Format string

// The formats that every command knows.
const (
	Text Format = "text"
	JSON Format = "json"
	YAML Format = "yaml"
)

// Flag adds -o to a command.
func Flag(cmd *cobra.Command) *Format {
	f := Text
	cmd.Flags().VarP(&f, "output", "o", "output format: text, json or yaml")
	return &f
}

func (f *Format) String() string { return string(*f) }

// Type names the flag's value in help texts.
func (*Format) Type() string { return "format" }

// Set parses the flag.
func (f *Format) Set(s string) error {
	if Format(s) != Text && Format(s) != JSON && Format(s) != YAML {
		return errors.New("use text, json or yaml")
	}
	*f = Format(s)
	return nil
}

// Print writes a report as JSON or YAML, or has text write it for people.
func Print[T any](w io.Writer, f Format, report T, text func(io.Writer, T)) error {
	switch f {
	case Text:
		text(w, report)
		return nil
	case YAML:
		document, err := yaml.Marshal(report)
		if err == nil {
			_, err = w.Write(document)
		}
		return err
	}
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(report)
}
