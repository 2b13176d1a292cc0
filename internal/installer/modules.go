package installer

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ulikunitz/xz"
	"golang.org/x/sys/unix"
)

type module struct {
	file string
	// needs are its dependencies. before and after are its soft ones, as names or aliases.
	needs, before, after []string
	parameters           string
	tried                bool
	err                  error
}

type moduleAlias struct{ prefix, pattern, module string }

// modules does the work of modprobe, from the indexes that depmod wrote.
type modules struct {
	mu      sync.Mutex
	byName  map[string]*module
	aliases []moduleAlias
	insert  func(file, parameters string) error
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// flatten makes an alias fit for path.Match, to which a slash is special.
func flatten(alias string) string { return strings.ReplaceAll(alias, "/", "|") }

// readModules returns a usable value even with an error.
func readModules(dir, commandLine string) (*modules, error) {
	m := &modules{byName: map[string]*module{}, insert: insertModule}
	index := func(name string, each func(words []string)) error {
		text, err := os.ReadFile(filepath.Join(dir, name))
		for line := range strings.Lines(string(text)) {
			if words := strings.Fields(line); len(words) > 0 && !strings.HasPrefix(line, "#") {
				each(words)
			}
		}
		return err
	}
	depErr := index("modules.dep", func(words []string) {
		mod := &module{file: filepath.Join(dir, strings.TrimSuffix(words[0], ":"))}
		for _, file := range words[1:] {
			mod.needs = append(mod.needs, moduleName(file))
		}
		m.byName[moduleName(words[0])] = mod
	})
	aliasErr := index("modules.alias", func(words []string) {
		if len(words) == 3 {
			pattern := flatten(words[1])
			m.aliases = append(m.aliases, moduleAlias{pattern[:strings.IndexAny(pattern+"*", `*?[\`)], pattern, moduleName(words[2])})
		}
	})
	_ = index("modules.softdep", m.addSoftDependencies) // A kernel need not have any.

	// Scanning within the load makes sure that a controller's disks are there when its module is.
	for argument := range strings.FieldsSeq("scsi_mod.scan=sync " + commandLine) {
		if name, parameter, ok := strings.Cut(argument, "."); ok && m.byName[moduleName(name)] != nil {
			mod := m.byName[moduleName(name)]
			mod.parameters = strings.TrimSpace(mod.parameters + " " + parameter)
		}
	}
	return m, errors.Join(depErr, aliasErr)
}

// addSoftDependencies reads a line such as "softdep btrfs pre: crc32c post: other".
func (m *modules) addSoftDependencies(words []string) {
	if len(words) < 3 || m.byName[moduleName(words[1])] == nil {
		return
	}
	mod := m.byName[moduleName(words[1])]
	list := &mod.before
	for _, word := range words[2:] {
		switch word {
		case "pre:":
			list = &mod.before
		case "post:":
			list = &mod.after
		default:
			*list = append(*list, word)
		}
	}
}

// resolve returns the modules that a name or an alias stands for.
func (m *modules) resolve(alias string) (names []string) {
	if name := strings.ReplaceAll(alias, "-", "_"); m.byName[name] != nil {
		return []string{name}
	}
	alias = flatten(alias)
	for _, a := range m.aliases {
		if strings.HasPrefix(alias, a.prefix) && !slices.Contains(names, a.module) {
			if match, _ := path.Match(a.pattern, alias); match {
				names = append(names, a.module)
			}
		}
	}
	return names
}

// load loads what a name or an alias stands for. That may be nothing, as for a driver that is built in.
func (m *modules) load(alias string) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range m.resolve(alias) {
		err = errors.Join(err, m.loadOnce(name))
	}
	return err
}

func (m *modules) loadOnce(name string) error {
	mod := m.byName[name]
	if mod == nil {
		return nil
	}
	if mod.tried {
		return mod.err
	}
	mod.tried = true
	wish := func(aliases []string) {
		for _, alias := range aliases {
			for _, name := range m.resolve(alias) {
				_ = m.loadOnce(name) // Of several that provide an alias, some do not suit the processor.
			}
		}
	}
	for _, need := range slices.Backward(mod.needs) {
		if mod.err = m.loadOnce(need); mod.err != nil {
			return mod.err
		}
	}
	wish(mod.before)
	if err := m.insert(mod.file, mod.parameters); err != nil && !errors.Is(err, unix.EEXIST) {
		mod.err = fmt.Errorf("loading the module %s: %w", name, err)
		return mod.err
	}
	wish(mod.after)
	return nil
}

// insertModule hands the kernel a module whole, with the signature that Secure Boot demands at its end.
func insertModule(name, parameters string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if !strings.HasSuffix(name, ".xz") {
		return unix.FinitModule(int(file.Fd()), parameters, 0)
	}
	err = unix.FinitModule(int(file.Fd()), parameters, unix.MODULE_INIT_COMPRESSED_FILE)
	if !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.EINVAL) {
		return err
	}
	// This kernel cannot inflate it.
	inflated, err := xz.NewReader(bufio.NewReader(file))
	if err != nil {
		return err
	}
	content, err := io.ReadAll(inflated)
	if err != nil {
		return err
	}
	return unix.InitModule(content, parameters)
}
