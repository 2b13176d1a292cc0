package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"github.com/berth-project/berth/internal/cli/host"
	"github.com/berth-project/berth/internal/cli/plugin"
)

// tree holds files by their relative paths.
type tree map[string][]byte

func (t tree) write(dir string) error {
	for name, data := range t {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// share writes no completions for the plugin, which kubectl's own cover.
func (s stamp) share(dir string) error {
	t := tree{}
	if err := errors.Join(t.addCompletions(), t.addManual(host.Command(), s), t.addManual(plugin.Command(), s)); err != nil {
		return err
	}
	return t.write(dir)
}

func (t tree) addCompletions() error {
	var bash, zsh, fish bytes.Buffer
	root := host.Command()
	err := errors.Join(root.GenBashCompletionV2(&bash, true), root.GenZshCompletion(&zsh), root.GenFishCompletion(&fish, true))
	t["bash-completion/completions/berth"] = bash.Bytes()
	t["zsh/site-functions/_berth"] = zsh.Bytes()
	t["fish/vendor_completions.d/berth.fish"] = fish.Bytes()
	return err
}

// addManual adds a page for a command, and for each one below it.
func (t tree) addManual(cmd *cobra.Command, s stamp) error {
	cmd.DisableAutoGenTag = true
	cmd.Long, cmd.Use = literal(cmd.Long), cmd.Name()+literal(strings.TrimPrefix(cmd.Use, cmd.Name()))
	cmd.NonInheritedFlags().VisitAll(func(f *pflag.Flag) {
		_, usage := pflag.UnquoteUsage(f)
		f.Usage = literal(usage)
		if f.Name == "cache-dir" {
			f.DefValue = "~/.kube/cache" // It would name the builder's home.
		}
	})
	var page bytes.Buffer
	if err := doc.GenMan(cmd, &doc.GenManHeader{Date: &s.Time, Source: "Berth " + s.Version, Manual: "Berth Manual"}, &page); err != nil {
		return err
	}
	t["man/man1/"+strings.ReplaceAll(cmd.CommandPath(), " ", "-")+".1"] = page.Bytes()
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			if err := t.addManual(sub, s); err != nil {
				return err
			}
		}
	}
	return nil
}

var markup = regexp.MustCompile("`[^`]*`|[\\\\*_<>\\[\\]]")

// literal keeps cobra from reading plain help text as Markdown. What is in backquotes is safe as it is.
func literal(text string) string {
	return markup.ReplaceAllStringFunc(text, func(found string) string {
		if found[0] == '`' {
			return found
		}
		return `\` + found
	})
}
