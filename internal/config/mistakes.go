package config

import (
	"fmt"
	"strings"
)

// Mistake is one thing that is wrong in a configuration.
type Mistake struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

func (m Mistake) String() string {
	var where string
	switch {
	case m.Line > 0:
		where = fmt.Sprintf("%s:%d: ", m.File, m.Line)
	case m.File != "":
		where = m.File + ": "
	}
	if m.Field != "" {
		where += m.Field + ": "
	}
	return where + m.Message
}

// Mistakes is all that is wrong in a configuration.
type Mistakes []Mistake

func (ms Mistakes) Error() string {
	var text strings.Builder
	text.WriteString("the configuration is not valid:")
	for _, m := range ms {
		text.WriteString("\n  " + m.String())
	}
	return text.String()
}

func (ms *Mistakes) add(field, format string, args ...any) {
	*ms = append(*ms, Mistake{Field: field, Message: fmt.Sprintf(format, args...)})
}

// check records err, if there is one, and reports whether there was none.
func (ms *Mistakes) check(field string, err error) bool {
	if err != nil {
		ms.add(field, "%v", err)
	}
	return err == nil
}
