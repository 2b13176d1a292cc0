package golden

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/durable"
)

// Grows is Check for a list of promises. UPDATE_GOLDEN may add to it, and takes nothing away.
func Grows(t testing.TB, name string, lines []string) {
	t.Helper()
	slices.Sort(lines)
	lines = slices.Compact(lines)
	old, _ := os.ReadFile(filepath.Join("testdata", name)) // Check finds it missing.
	for line := range strings.Lines(string(old)) {
		if _, kept := slices.BinarySearch(lines, strings.TrimSuffix(line, "\n")); !kept {
			t.Errorf("%s: users rely on this, and it is gone: %s", name, line)
		}
	}
	if !t.Failed() {
		Check(t, name, strings.Join(lines, "\n")+"\n")
	}
}

// JSON pins the JSON of a type by a sample in which every field is set. The type must still read and write all of the
// sample, whatever UPDATE_GOLDEN says, so fields can only be added.
func JSON[T any](t testing.TB, name string) {
	t.Helper()
	pin(t, name, func(sample []byte) ([]byte, error) {
		value := Filled[T]()
		if sample != nil {
			value = new(T)
			if err := json.Unmarshal(sample, value); err != nil {
				return nil, err
			}
		}
		text, err := json.MarshalIndent(value, "", "  ")
		return append(text, '\n'), err
	})
}

// Stored is JSON for a state file, which goes through its own Load and Save.
func Stored[T any](t testing.TB, name string, file durable.State[T]) {
	t.Helper()
	file.Path = filepath.Join(t.TempDir(), "state")
	pin(t, name, func(sample []byte) (text []byte, err error) {
		value := Filled[T]()
		if sample != nil {
			if err = os.WriteFile(file.Path, sample, 0o600); err == nil {
				value, err = file.Load()
			}
		}
		if err == nil {
			err = file.Save(value)
		}
		if err != nil {
			return nil, err
		}
		return os.ReadFile(file.Path)
	})
}

// pin takes a function that reads a sample and writes it again, and that makes a new one of nil.
func pin(t testing.TB, name string, rewrite func(sample []byte) ([]byte, error)) {
	t.Helper()
	if old, err := os.ReadFile(filepath.Join("testdata", name)); err == nil {
		again, err := rewrite(old)
		if err != nil {
			t.Fatalf("%s no longer opens: %v", name, err)
		}
		kept := leaves(t, again)
		for _, leaf := range leaves(t, old) {
			if !slices.Contains(kept, leaf) {
				t.Fatalf("%s loses %s", name, leaf)
			}
		}
	}
	fresh, err := rewrite(nil)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	Check(t, name, string(fresh))
}

// leaves lists each value of a document with its path.
func leaves(t testing.TB, document []byte) (all []string) {
	var walk func(path string, value json.RawMessage)
	walk = func(path string, value json.RawMessage) {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		switch {
		case json.Unmarshal(value, &object) == nil:
			for key, inner := range object {
				walk(path+"."+key, inner)
			}
		case json.Unmarshal(value, &list) == nil:
			for i, inner := range list {
				walk(fmt.Sprintf("%s[%d]", path, i), inner)
			}
		case json.Valid(value):
			all = append(all, path+" = "+string(value))
		default:
			t.Fatalf("not JSON: %s", value)
		}
	}
	walk("", document)
	return all
}
