package plugin

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/berth-project/berth/internal/clusterconfig"
)

// A setting is a flag that fills one field of the cluster's Config. An empty value clears the field.
type setting struct {
	flag, usage string
	declare     func(*pflag.FlagSet)
	// read checks the flag's value, and returns what stores it.
	read func(pflag.Value, *mistakes) func(*clusterconfig.Config)
	// missing is nil unless the setting is required.
	missing func(*clusterconfig.Config) bool
}

func (s setting) describe() string { return strings.ReplaceAll(s.usage, "`", "") }

func (ms mistakes) has(flag string) bool {
	return slices.ContainsFunc(ms, func(m string) bool { return strings.HasPrefix(m, "--"+flag+": ") })
}

// oneValue makes a setting whose value clean checks, and gives its one spelling.
func oneValue[T any](flag, usage string, clean func(string) (T, error), field func(*clusterconfig.Config) *T) setting {
	return setting{
		flag: flag, usage: usage,
		declare: func(flags *pflag.FlagSet) { flags.String(flag, "", usage) },
		read: func(given pflag.Value, ms *mistakes) func(*clusterconfig.Config) {
			var value T
			if text := strings.TrimSpace(given.String()); text != "" {
				var err error
				value, err = clean(text)
				ms.check(flag, err)
			}
			return func(c *clusterconfig.Config) { *field(c) = value }
		},
	}
}

// requiredValue makes a setting that cannot be cleared.
func requiredValue(flag, usage string, clean func(string) (string, error), field func(*clusterconfig.Config) *string) setting {
	s := oneValue(flag, usage, clean, field)
	s.missing = func(c *clusterconfig.Config) bool { return *field(c) == "" }
	s.read = func(given pflag.Value, ms *mistakes) func(*clusterconfig.Config) {
		value, err := clean(strings.TrimSpace(given.String()))
		ms.check(flag, err)
		return func(c *clusterconfig.Config) { *field(c) = value }
	}
	return s
}

// manyValues makes a setting whose values replace all the stored ones.
func manyValues[T comparable](flag, usage string, clean func(string) (T, error), field func(*clusterconfig.Config) *[]T) setting {
	return setting{
		flag: flag, usage: usage,
		declare: func(flags *pflag.FlagSet) { flags.StringSlice(flag, nil, usage+"; may be repeated") },
		read: func(given pflag.Value, ms *mistakes) func(*clusterconfig.Config) {
			var values []T
			for _, text := range textsOf(given) {
				value, err := clean(text)
				if ms.check(flag, err); !slices.Contains(values, value) {
					values = append(values, value)
				}
			}
			return func(c *clusterconfig.Config) { *field(c) = values }
		},
	}
}

// withCommas makes a comma part of a value, where it would otherwise start the next.
func (s setting) withCommas() setting {
	s.declare = func(flags *pflag.FlagSet) { flags.StringArray(s.flag, nil, s.usage+"; may be repeated") }
	return s
}

// keyValues makes a setting of KEY=VALUE pairs.
func keyValues(flag, usage string, check func(key, value string) error, field func(*clusterconfig.Config) *map[string]string) setting {
	return setting{
		flag: flag, usage: usage,
		declare: func(flags *pflag.FlagSet) { flags.StringSlice(flag, nil, usage+"; may be repeated") },
		read: func(given pflag.Value, ms *mistakes) func(*clusterconfig.Config) {
			pairs := parsePairs(flag, textsOf(given), check, ms)
			return func(c *clusterconfig.Config) { *field(c) = pairs }
		},
	}
}

func parsePairs(flag string, texts []string, check func(key, value string) error, ms *mistakes) map[string]string {
	pairs := map[string]string{}
	for _, text := range texts {
		key, value, _ := strings.Cut(strings.TrimSpace(text), "=")
		ms.check(flag, check(key, value))
		if earlier, ok := pairs[key]; ok && earlier != value {
			ms.check(flag, fmt.Errorf("%s is given as both %q and %q", key, earlier, value))
		}
		pairs[key] = value
	}
	return pairs
}

// onOrOff makes a setting that =false clears.
func onOrOff(flag, usage string, field func(*clusterconfig.Config) *bool) setting {
	return setting{
		flag: flag, usage: usage,
		declare: func(flags *pflag.FlagSet) { flags.Bool(flag, false, usage) },
		read: func(given pflag.Value, _ *mistakes) func(*clusterconfig.Config) {
			return func(c *clusterconfig.Config) { *field(c) = given.String() == "true" }
		},
	}
}

func textsOf(list pflag.Value) (texts []string) {
	for _, text := range list.(pflag.SliceValue).GetSlice() {
		if text = strings.TrimSpace(text); text != "" {
			texts = append(texts, text)
		}
	}
	return texts
}
