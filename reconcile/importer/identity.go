package importer

import (
	"fmt"

	"quotaledger/internal/usagerow"
)

// The ledger stores what this file works out, so for a row that the first release could read none of it may change.

// contentID stands in for the id that a row lacks, once its place among identical rows has been added.
func contentID(content usagerow.Digest) string { return fmt.Sprintf("#%x", content) }

// identify gives a row without an id one, and reports whether the row is the file's first with its id and meters.
func (j *job) identify(r *usagerow.Row, names *nameCounts) (first bool, err error) {
	fact := r.Fact()
	withPlace := func(kind, id string) (string, error) {
		place, _, err := names.add(usagerow.DigestOf(kind, id), fact)
		return fmt.Sprintf("%s.%d", id, place), err
	}
	if r.FormerID != "" && j.AccessLog {
		if r.FormerID, err = withPlace("former", r.FormerID); err != nil {
			return false, err
		}
	}
	if r.ID() == "" {
		r.Entry.GetImported().Id, err = withPlace("content", contentID(r.Content))
		return true, err
	}
	for _, amount := range r.Amounts() {
		place, firstFact, err := names.add(usagerow.DigestOf(r.Tenant(), r.ID(), amount.GetMeter()), fact)
		if err != nil {
			return false, err
		}
		if place > 1 {
			if j.result.Known++; firstFact != fact {
				j.differing.add(r.Line())
			}
			return false, nil
		}
	}
	return true, nil
}
