package account

import (
	"slices"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// maxPricedTallies bounds the tallies that one account on a money meter keeps running. Beyond it, the one
// that was least recently used ends, which costs the ledger a row and changes no total.
const maxPricedTallies = 64

// Tallies are an account's running tallies: one for each set of a money meter's terms, and one for charges that have none.
type Tallies struct {
	// plain is nil until its first charge, so that a rate has none.
	plain *tally
	// priced has the most recently used first.
	priced []*tally
}

// tally is the running total of the latest charges that have the same TallyKey and terms.
type tally struct {
	of TallyKey
	// firstSeq is the entry that began the tally, and names it. It is 0 before the first charge.
	firstSeq uint64
	// spent and refunded only grow, so that the ledger can keep the highest that it sees of each.
	spent, refunded int64
	// terms holds the quantity of each so far.
	terms []policy.Priced
}

// TallyKey is what the charges of one tally have in common. When any of it changes, a new tally begins.
type TallyKey struct {
	Terms       policy.Terms
	Epoch       ledger.Epoch
	Day         policy.Day
	Approximate bool
}

// Add counts the charge of the entry seq, and writes the new totals to it.
func (ts *Tallies) Add(of TallyKey, seq uint64, c *ledgerv1.Charge) {
	t := ts.running(c.Priced)
	if t.firstSeq == 0 || t.of != of || t.isFull() {
		*t = tally{of: of, firstSeq: seq, terms: t.terms[:0]}
		for _, p := range c.Priced {
			t.terms = append(t.terms, policy.Priced{Term: p.Term, Price: p.UnitPrice})
		}
	}
	t.spent += max(0, c.Units)
	t.refunded += max(0, -c.Units)
	c.Tally.FirstSeq, c.Tally.Spent, c.Tally.Refunded = t.firstSeq, t.spent, t.refunded
	for i, p := range c.Priced {
		t.terms[i].Quantity += p.Quantity
		p.TallyQuantity = t.terms[i].Quantity
	}
}

// running returns the tally that has these terms, or one that has not begun.
func (ts *Tallies) running(terms []*ledgerv1.PricedUsage) *tally {
	if len(terms) == 0 {
		if ts.plain == nil {
			ts.plain = new(tally)
		}
		return ts.plain
	}
	i := slices.IndexFunc(ts.priced, func(t *tally) bool {
		return slices.EqualFunc(t.terms, terms, func(a policy.Priced, b *ledgerv1.PricedUsage) bool { return a.Price == b.UnitPrice && a.Term == b.Term })
	})
	if i < 0 {
		if len(ts.priced) < maxPricedTallies {
			ts.priced = append(ts.priced, new(tally))
		}
		i = len(ts.priced) - 1
		ts.priced[i].firstSeq = 0
	}
	t := ts.priced[i]
	copy(ts.priced[1:], ts.priced[:i])
	ts.priced[0] = t
	return t
}

// isFull keeps every total far from overflowing.
func (t *tally) isFull() bool {
	return max(t.spent, t.refunded) > policy.Unbounded ||
		slices.ContainsFunc(t.terms, func(p policy.Priced) bool { return max(p.Quantity, -p.Quantity) > policy.Unbounded })
}
