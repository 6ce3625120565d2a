package restate

import (
	"fmt"
	"slices"
	"testing"

	"quotaledger/internal/breakdown"
	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func TestAnHourOfThousandsOfTermsIsRestatedInEntriesThatFit(t *testing.T) {
	const remainder = 7
	var terms []policy.Priced
	for n := range int64(4000) {
		terms = breakdown.Add(terms, 1, policy.Priced{Term: fmt.Sprintf("output_tokens (model: number %d, input_tokens up to 200000)", n), Price: n, Quantity: n - 10})
	}
	d, owed := newDifference(), Charge{Units: breakdown.Units(terms) + remainder, Priced: terms}
	d.add(&owed, 1)
	var units int64
	var restated []policy.Priced
	names := map[string]bool{}
	err := d.emit(&Scope{Tenant: "acme"}, 0, func(e *ledgerv1.Entry) error {
		if e.SizeVT() > ledger.MaxEntryBytes {
			t.Errorf("an entry has %d bytes", e.SizeVT())
		}
		for _, c := range e.GetCharges() {
			if names[c.GetTally().GetName()] {
				t.Errorf("two charges have the tally %s, so one would not count", c.GetTally().GetName())
			}
			units, restated, names[c.GetTally().GetName()] = units+c.GetUnits(), breakdown.Add(restated, 1, breakdown.Of(c)...), true
		}
		return nil
	})
	if err != nil || units != owed.Units || !slices.Equal(restated, terms) {
		t.Errorf("restated %d of %d units and %d of %d terms; error %v", units, owed.Units, len(restated), len(terms), err)
	}
}
