package console

import (
	"regexp"
	"slices"
	"strings"

	"quotaledger/policy"
)

const withheld = "(for finance)"

var (
	// priceKeys are the keys of a policy that say what is billed.
	priceKeys = []string{"fee", "minimum", "price"}
	// innerPrice finds one of them inside a value, which a diff spells like `{max: 20, price: 0.1}`.
	innerPrice = regexp.MustCompile(`[{ ](` + strings.Join(priceKeys, "|") + `): `)
)

// withoutPrices hides the prices in a change, and leaves the limits that they stand beside.
func withoutPrices(c policy.Change) policy.Change {
	for _, value := range []*string{&c.Old, &c.New} {
		if *value != "" && slices.Contains(priceKeys, c.Key) {
			*value = withheld
		} else {
			*value = hideInnerPrices(*value)
		}
	}
	return c
}

func hideInnerPrices(text string) string {
	var kept strings.Builder
	for at := innerPrice.FindStringIndex(text); at != nil; at = innerPrice.FindStringIndex(text) {
		kept.WriteString(text[:at[1]] + withheld)
		text = afterValue(text[at[1]:])
	}
	return kept.String() + text
}

// afterValue returns what follows the value with which a text starts.
func afterValue(text string) string {
	depth := 0
	for i, letter := range text {
		switch {
		case letter == '{' || letter == '[':
			depth++
		case depth == 0 && (letter == ',' || letter == '}'):
			return text[i:]
		case depth > 0 && (letter == '}' || letter == ']'):
			depth--
		}
	}
	return ""
}
