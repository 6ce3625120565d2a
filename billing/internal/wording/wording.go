// Package wording says what a line with a subkind is for, to whoever reads an invoice or an export.
package wording

import (
	"fmt"

	"quotaledger/ledger/event"
)

// Of never starts with a name from the policy or a user, so no spreadsheet takes it for a formula.
func Of(l event.Line) string {
	var units string
	if l.Units != 0 {
		units = fmt.Sprintf(", %d units", l.Units)
	}
	switch l.Subkind {
	case event.Term:
		if l.Reference == "" {
			return fmt.Sprintf("Usage of %s, given as money", l.Limit)
		}
		return fmt.Sprintf("Usage of %s: %s%s at %s", l.Limit, l.Reference, units, l.Price)
	case event.Markup:
		return fmt.Sprintf("Price of %s %s beyond its face value, at %s", l.Limit, l.Kind, l.Price)
	case event.Allowance:
		return fmt.Sprintf("Included in the allowance of %s", l.Limit)
	case event.Grant:
		return fmt.Sprintf("Covered by grant %s of %s%s", l.Reference, l.Limit, units)
	case event.Repaid:
		return fmt.Sprintf("Borrowed from a later allowance of %s", l.Limit)
	case event.Waived:
		return fmt.Sprintf("Usage of %s that is not charged", l.Limit)
	case event.Purchase:
		return fmt.Sprintf("Purchase of grant %s of %s", l.Reference, l.Limit)
	case event.Expiry:
		return fmt.Sprintf("Expiry of grant %s of %s%s", l.Reference, l.Limit, units)
	case event.Discount:
		return fmt.Sprintf("Discount %s, %s", l.Reference, l.Price)
	}
	return fmt.Sprintf("Line of subkind %s", l.Subkind)
}
