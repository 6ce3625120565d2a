package enforcer

import (
	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// tally is the running total of the account's charges with one day, epoch, terms and origin.
type tally struct {
	of              tallyKey
	firstSeq        uint64
	spent, refunded int64
}

type tallyKey struct {
	terms       policy.Terms
	epoch       ledger.Epoch
	day         policy.Day
	approximate bool
}

// add counts the charge of the entry seq, and writes the new totals to it.
func (t *tally) add(of tallyKey, seq uint64, units int64, to *ledgerv1.Tally) {
	if t.firstSeq == 0 || t.of != of || max(t.spent, t.refunded) > policy.Unbounded {
		*t = tally{of: of, firstSeq: seq}
	}
	t.spent += max(0, units)
	t.refunded += max(0, -units)
	to.FirstSeq, to.Spent, to.Refunded = t.firstSeq, t.spent, t.refunded
}
