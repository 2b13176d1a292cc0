package plugin

import (
	"regexp"
	"strings"
)

var bareWord = regexp.MustCompile(`^[A-Za-z0-9_./:@,+-]+$`)

// shellLine joins words so that a POSIX shell reads back exactly those words.
func shellLine(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if !bareWord.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		quoted[i] = word
	}
	return strings.Join(quoted, " ")
}
