package firewall

import (
	"context"
	"maps"
	"slices"
	"strings"
)

const richRules = "rich rules"

// section is a zone, policy or service as firewall-cmd prints it: the words after each label, and each rich rule whole.
type section map[string][]string

func (s section) accepts() bool { return slices.Contains(s["target"], "ACCEPT") }

// sections are found by name.
type sections map[string]section

func parseSections(text string) sections {
	all, current := sections{}, section{}
	for line := range strings.Lines(text) {
		switch trimmed := strings.TrimSpace(line); {
		case trimmed == "":
		case line[0] != ' ' && line[0] != '\t':
			// The name may be followed by a remark, such as "(active)".
			current = section{}
			all[strings.Fields(line)[0]] = current
		case strings.HasPrefix(trimmed, "rule "):
			current[richRules] = append(current[richRules], trimmed)
		default:
			label, words, _ := strings.Cut(trimmed, ":")
			current[label] = strings.Fields(words)
		}
	}
	return all
}

// addService looks up a service, and those that it includes.
func (s sections) addService(ctx context.Context, name string) error {
	if s[name] != nil {
		return nil
	}
	text, err := output(ctx, "firewall-cmd", "--permanent", "--info-service="+name)
	if err != nil {
		return err
	}
	maps.Copy(s, parseSections(text))
	for _, included := range s[name]["includes"] {
		if err := s.addService(ctx, included); err != nil {
			return err
		}
	}
	return nil
}
