package explain

import (
	"regexp"
	"strings"
	"unicode"

	"quotaledger/ledger"
)

// bareID is an entry's id without its dash.
var bareID = regexp.MustCompile(`^([a-z0-9]{16})([0-9]+)$`)

// ParseID reads an entry's id as it comes out of a chat, a ticket or a document: in any letter case,
// with any dash or none, and with spaces or quotes in or around it.
func ParseID(text string) (ledger.EntryID, error) {
	if parts := bareID.FindStringSubmatch(Bare(text)); parts != nil {
		return ledger.ParseEntryID(parts[1] + "-" + parts[2])
	}
	return ledger.ParseEntryID(strings.ToLower(strings.TrimSpace(text)))
}

// Bare returns the letters and digits of an id, in lower case.
func Bare(id string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, id)
}
