package support

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const hidden = "(hidden)"

// shortest keeps a password such as "a" from making all text unreadable.
const shortest = 4

// privateKey allows for a log's prefix on each line, and for a key whose start or end is missing.
const privateKey = `-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?-----END [A-Z ]*PRIVATE KEY-----|.*)|` +
	`(?m:^(?:.*[A-Za-z0-9+/=]{20,}\r?\n)+.*)-----END [A-Z ]*PRIVATE KEY-----`

const secretWord = `(?:password|passwd|secret|token|api_?key|access_?key)`

// forms are what a secret looks like within a line; the first group stays. Trying each on megabytes would take many
// seconds, so a line must first hold one of its hints.
var forms = []struct{ hints, pattern string }{
	{"berth_", `()berth_[a-z0-9]{8}_[a-z0-9]{26}`},
	{"token bootstrap join", `()\b[a-z0-9]{6}\.[a-z0-9]{16}\b`},
	{"eyj", `()eyJ[\w-]{8,}\.[\w-]{8,}\.?[\w-]*`},
	{"@", `(://)[^\s/"]+@`},
	{"basic bearer", `(?i)(\b(?:authorization\W{1,4}basic|bearer) )[\w.~+/=-]{8,}`},
	{"?", `(?i)((?:[?&]|\\u0026)[\w-]*(?:sig|signature|key|credential)=)[^\s&"\\]+`},
	{"passw secret token key", `(?i)(` + secretWord + `\\?"?(?:=|":\s*)\\?")(?:[^"\\\n]|\\[^"\n])+`},
	{"passw secret token key", `(?i)(` + secretWord + `=)[^\s"\\&]+`},
}

func newHider(known []string) func(string) string {
	var spellings []string
	for _, secret := range known {
		if secret = strings.TrimSpace(secret); len(secret) >= shortest {
			quoted, _ := json.Marshal(secret) // A string always can be.
			spellings = append(spellings, secret, string(quoted[1:len(quoted)-1]), url.QueryEscape(secret), base64.StdEncoding.EncodeToString([]byte(secret)))
		}
	}
	// One secret may be the start of another.
	slices.SortFunc(spellings, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, s := range spellings {
		pairs = append(pairs, s, hidden)
	}
	exact := strings.NewReplacer(pairs...)
	keys, patterns := regexp.MustCompile(privateKey), make([]*regexp.Regexp, len(forms))
	for i, form := range forms {
		patterns[i] = regexp.MustCompile(form.pattern)
	}
	return func(text string) string {
		if text = exact.Replace(text); strings.Contains(text, "PRIVATE KEY-----") {
			text = keys.ReplaceAllString(text, hidden)
		}
		var clean strings.Builder
		for line := range strings.Lines(text) {
			lower := strings.ToLower(line)
			for i, form := range forms {
				for hint := range strings.FieldsSeq(form.hints) {
					if strings.Contains(lower, hint) {
						line = patterns[i].ReplaceAllString(line, "${1}"+hidden)
						break
					}
				}
			}
			clean.WriteString(line)
		}
		return clean.String()
	}
}
