// Package thousands recognizes an amount whose point may have been meant to group thousands, as much of the world writes them.
package thousands

import (
	"fmt"
	"regexp"
	"strings"
)

var grouped = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)

// Doubt returns a warning for an amount such as 1.000, and "" for any other. It is for currencies with fewer than three decimals.
func Doubt(text, currency string) string {
	if !grouped.MatchString(text) {
		return ""
	}
	read := strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	plain := read
	if plain == text {
		plain += "0"
	}
	return fmt.Sprintf("%s is read as %s %s, with a decimal point; write %s if the point groups thousands, and otherwise %s",
		text, read, currency, strings.ReplaceAll(text, ".", ""), plain)
}
