package importer

import (
	"fmt"
	"slices"
	"strings"

	"quotaledger/policy"
)

// spellings finds a known name by its letters alone. Under a default plan, "ACME" would otherwise be
// billed as a stranger, and be new to the ledger though "acme" has the same row.
type spellings map[string][]string

func spellingsOf(names []string) spellings {
	s := spellings{}
	for _, name := range names {
		if key := strings.ToLower(name); !slices.Contains(s[key], name) {
			s[key] = append(s[key], name)
		}
	}
	return s
}

func metersOf(p *policy.Policy) []string {
	meters := []string{policy.Requests}
	for _, limit := range p.AllLimits() {
		meters = append(append(meters, limit.Meter), limit.PricedMeters()...)
	}
	return meters
}

// respell replaces a cell that differs from one known name only in letter case, and reports whether it did.
func (s spellings) respell(cell *string) (bool, error) {
	name := policy.Normalize(*cell)
	switch known := s[strings.ToLower(name)]; {
	case len(known) == 0 || slices.Contains(known, name):
		return false, nil
	case len(known) > 1:
		return false, fmt.Errorf("%q could be any of %q; write it as one of them", name, known)
	default:
		*cell = known[0]
		return true, nil
	}
}
