package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth-project/berth/internal/textfile"
)

// decoder lays YAML files over a Config: maps merge, and anything else is replaced. Unlike a library's strict mode,
// it goes on after a mistake, and gives each its field path and line.
type decoder struct {
	file     string
	mistakes Mistakes
	// origins says where each field was last set.
	origins map[string]Mistake
}

func (d *decoder) decodeFile(path string, into *Config) {
	d.file = path
	text, err := textfile.Read(path)
	if err != nil {
		d.mistakes = append(d.mistakes, Mistake{Message: err.Error()})
		return
	}
	seen := false
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		switch err := documents.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			d.mistakes = append(d.mistakes, Mistake{File: path, Message: strings.TrimPrefix(err.Error(), "yaml: ")})
			return
		case isNull(doc.Content[0]):
		case seen:
			d.fail(&doc, "", "a second YAML document; the file must hold one")
		default:
			seen = true
			d.decode(doc.Content[0], reflect.ValueOf(into).Elem(), "")
		}
	}
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func (d *decoder) fail(n *yaml.Node, path, message string) {
	d.mistakes = append(d.mistakes, Mistake{File: d.file, Line: n.Line, Field: path, Message: message})
}

func (d *decoder) decode(n *yaml.Node, into reflect.Value, path string) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if d.origins == nil {
		d.origins = map[string]Mistake{}
	}
	d.origins[path] = Mistake{File: d.file, Line: n.Line}
	if isNull(n) {
		into.SetZero()
		return
	}
	switch into.Kind() {
	case reflect.Pointer:
		if into.IsNil() {
			into.Set(reflect.New(into.Type().Elem()))
		}
		d.decode(n, into.Elem(), path)
	case reflect.Struct, reflect.Map:
		d.decodeMapping(n, into, path)
	case reflect.Slice:
		if n.Kind != yaml.SequenceNode {
			d.fail(n, path, "must be a list")
			return
		}
		// An empty list is nil, as it is once stored, or the two would pass for different settings.
		into.SetZero()
		into.Grow(len(n.Content))
		into.SetLen(len(n.Content))
		for i, item := range n.Content {
			d.decode(item, into.Index(i), fmt.Sprintf("%s[%d]", path, i))
		}
	default:
		if n.Kind != yaml.ScalarNode || n.Decode(into.Addr().Interface()) != nil || (into.CanInt() && n.ShortTag() != "!!int") {
			d.fail(n, path, "must be "+scalarNames[into.Kind()])
		}
	}
}

var scalarNames = map[reflect.Kind]string{reflect.String: "text", reflect.Bool: "true or false", reflect.Int32: "a whole number"}

func (d *decoder) decodeMapping(n *yaml.Node, into reflect.Value, path string) {
	if n.Kind != yaml.MappingNode {
		d.fail(n, path, "must hold lines of the form `key: value`")
		return
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		child := strings.TrimPrefix(path+"."+key.Value, ".")
		if seen[key.Value] {
			d.fail(key, child, "is given twice")
			continue
		}
		seen[key.Value] = true
		if into.Kind() == reflect.Map {
			if into.IsNil() {
				into.Set(reflect.MakeMap(into.Type()))
			}
			item := reflect.New(into.Type().Elem()).Elem()
			d.decode(value, item, child)
			into.SetMapIndex(reflect.ValueOf(key.Value), item)
			continue
		}
		names := fieldNames(into.Type())
		if i := slices.Index(names, key.Value); i >= 0 {
			d.decode(value, into.Field(i), child)
		} else {
			d.fail(key, child, "unknown field; the fields here are "+strings.Join(names, ", "))
		}
	}
}

func fieldNames(t reflect.Type) []string {
	names := make([]string, t.NumField())
	for i := range names {
		names[i], _, _ = strings.Cut(t.Field(i).Tag.Get("json"), ",")
	}
	return names
}
