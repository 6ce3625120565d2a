package rating

import (
	"math/big"

	"quotaledger/billing/internal/lineitem"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// Grant is what happened to a lasting grant in the period. Grants with the same ID and Limit share their lines.
type Grant struct {
	ID, Limit string
	// Currency is that of Paid, and of the units of a money meter. Empty, it is the limit's or else the period's.
	Currency string
	// Money is set if the units are those of a money meter.
	Money bool
	// Paid is the grant's price in the period that holds its start, and 0 in any other.
	Paid money.Amount
	// Draws are what the period's usage took of it. Each is part of the Included of a Usage.
	Draws []Draw
	// Expired is the units that were left when it expired, if it did so in the period.
	Expired int64
	// EarnedByUse and EarnedByExpiry are the parts of its price that the draws and the expiry earn, already rounded.
	EarnedByUse, EarnedByExpiry money.Amount
}

// Draw is units that usage under one set of terms took of a grant. It is negative if the period gave units back.
type Draw struct {
	Terms policy.Terms
	Units int64
}

// currencyOf returns the currency of a grant's lines.
func (in Input) currencyOf(g Grant) string {
	if g.Currency != "" {
		return g.Currency
	}
	for _, u := range in.Usage {
		if u.Limit.Name == g.Limit && g.Money == (u.Limit.Currency != "") {
			return u.currency()
		}
	}
	if len(in.Days) > 0 {
		return in.Days[len(in.Days)-1].Plan.Currency
	}
	return ""
}

// addGrant adds one of a grant's lines. Its units are left out if they are money.
func (lines *exactLines) addGrant(g Grant, kind event.LineKind, subkind event.Subkind, currency string, units int64, amount *big.Rat, earned money.Amount) {
	line := Line{event.Line{Item: event.Item{Kind: kind, Subkind: subkind, Limit: g.Limit, Reference: g.ID}, Earned: earned}, currency}
	if !g.Money {
		line.Units = units
	}
	lines.merge(exactLine{line, lineitem.KeyOf(line.Item, currency, lineitem.Price{}), amount})
}

// purchasesAndExpiries returns the lines of grants that are not about usage.
func (in Input) purchasesAndExpiries() []Line {
	var lines exactLines
	for _, g := range in.Grants {
		lines.addGrant(g, event.Debit, event.Purchase, in.currencyOf(g), 0, g.Paid.Rat(), money.Amount{})
		lines.addGrant(g, event.Debit, event.Expiry, in.currencyOf(g), g.Expired, new(big.Rat), g.EarnedByExpiry)
	}
	return withoutEmpty(lines.round())
}
