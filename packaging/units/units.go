// Package units holds the host's systemd units.
package units

import (
	"bytes"
	"embed"

	template "github.com/DataDog/datadog-agent/pkg/template/text"

	"github.com/berth-project/berth/internal/hostpath"
)

//go:embed *.service
var files embed.FS

// Render returns the named unit for a state folder, whose path must need no quoting.
func Render(name string, state hostpath.State) ([]byte, error) {
	t, err := template.ParseFS(files, name)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = t.Execute(&out, struct{ State, Binary, Committed string }{string(state), state.Binary(), state.Committed()})
	return out.Bytes(), err
}
