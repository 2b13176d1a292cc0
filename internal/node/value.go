package node

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/programs"
)

// value is a setting as it is compared, and as it is shown.
type value struct {
	// whole may hold secrets.
	whole string
	shown []string
}

// maxShown is the length, in characters, to which a value is cut.
const maxShown = 120

// against shows the value. Of a list that is too long, it keeps the entries that the other lacks.
func (v value) against(other value) string {
	text := strings.Join(v.shown, ", ")
	if len(text) > maxShown {
		own := slices.DeleteFunc(slices.Clone(v.shown), func(entry string) bool { return slices.Contains(other.shown, entry) })
		if same := len(v.shown) - len(own); same > 0 {
			text = strings.Join(append(own, fmt.Sprintf("%d unchanged", same)), ", ")
		}
	}
	if runes := []rune(text); len(runes) > maxShown {
		return string(runes[:maxShown-3]) + "..."
	}
	return text
}

func plain[T comparable](v T) value {
	var unset T
	if v == unset {
		return value{}
	}
	return list([]T{v})
}

func list[T any](entries []T) value {
	var shown []string
	for _, entry := range entries {
		shown = append(shown, fmt.Sprint(entry))
	}
	return value{whole: fmt.Sprintf("%q", shown), shown: shown}
}

// set is a list whose order means nothing.
func set[T any](entries []T) value {
	return list(slices.Sorted(slices.Values(list(entries).shown)))
}

func fingerprint(text string) string { return fmt.Sprintf("#%.4x", sha256.Sum256([]byte(text))) }

// opaque stands for texts that are too long to show.
func opaque(texts ...string) value {
	if cmp.Or(texts...) == "" {
		return value{}
	}
	whole := fmt.Sprintf("%q", texts)
	return value{whole: whole, shown: []string{fingerprint(whole)}}
}

// summary shows each name with a fingerprint of its content.
func summary(names []string, content map[string]string) value {
	var v value
	for _, name := range names {
		v.whole += fmt.Sprintf("%q%q", name, content[name])
		v.shown = append(v.shown, name+" "+fingerprint(content[name]))
	}
	return v
}

func filesValue(files []ExtraFile) value {
	var paths []string
	content := map[string]string{}
	for _, f := range files {
		paths, content[f.Path] = append(paths, f.Path), f.Mode.String()+f.Content
	}
	return summary(paths, content)
}

func imageValue(s Spec) value {
	name, _, _ := strings.Cut(s.Image, "@")
	if digest := s.digest(); digest != "" {
		name += fmt.Sprintf("@%.19s", digest)
	}
	return value{whole: s.PullRef(), shown: []string{name}}
}

// providersValue hides their arguments and environment.
func providersValue(providers []CredentialProvider) (v value) {
	for _, p := range providers {
		v.whole, v.shown = v.whole+fmt.Sprintf("%q", p), append(v.shown, p.Name)
	}
	return v
}

func loginsValue(logins []Login) (v value) {
	for _, l := range logins {
		v.whole, v.shown = v.whole+fmt.Sprintf("%q", l), append(v.shown, l.Registry)
	}
	return v
}

func proxyValue(p egress.Proxy) value {
	v, redacted := value{whole: fmt.Sprintf("%q %q %q %t", p.HTTP, p.HTTPS, p.NoProxy, p.Cluster)}, p.Redacted()
	for _, part := range [][2]string{{"http", redacted.HTTP}, {"https", redacted.HTTPS}, {"noProxy", strings.Join(p.NoProxy, ",")}} {
		if part[1] != "" {
			v.shown = append(v.shown, part[0]+"="+part[1])
		}
	}
	return v
}

func addressValue(s programs.Source) value {
	return value{whole: s.BaseURL + " " + s.URL, shown: []string{programs.Redacted(cmp.Or(s.URL, s.BaseURL))}}
}
