// Package lineitem decides which lines of a period charge for the same thing, and so add up.
//
// It goes by data alone. A line's `price` field is words for people, and nothing here reads it, so a
// build that words a price differently still recognises what an earlier one posted. The numbers
// behind the words come from the release and the date that the line names. The package does no I/O.
package lineitem

import (
	"time"

	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// Key is equal for the lines of one tenant's period that charge for the same thing.
type Key struct {
	Kind                             event.LineKind
	Subkind                          event.Subkind
	Plan, Limit, Reference, Currency string
	Price                            Price
}

// KeyOf returns the key of an item at a price. As with releases, dates that give the same price give the same key.
func KeyOf(item event.Item, currency string, price Price) Key {
	key := Key{Kind: item.Kind, Subkind: item.Subkind, Plan: item.Plan, Limit: item.Limit, Currency: currency, Price: price}
	if item.Kind == event.Credit || item.Kind == event.Debit || item.Subkind == event.Term {
		key.Reference = item.Reference
	}
	return key
}

// Empty reports whether a line has no units, no amount and nothing earned.
func Empty(line event.Line) bool {
	return line.Units == 0 && line.Amount.IsZero() && line.Earned.IsZero()
}

// Entered reports whether a line is a credit or a debit that someone entered with the adjust command.
func Entered(item event.Item) bool {
	return item.Subkind == "" && (item.Kind == event.Credit || item.Kind == event.Debit)
}

// ReferenceTo returns the reference of a line whose price has held since a date.
func ReferenceTo(from policy.Day) string {
	if from == 0 {
		return ""
	}
	return from.String()
}

// FeeFrom returns the date that gave a plan its fee, or 0 if none did.
func FeeFrom(p *policy.Policy, plan *policy.Plan) policy.Day {
	return changedOn(p, plan, func(p *policy.Policy) Price { return FeeOf(p.Plan(plan.Name)) })
}

// PricesFrom returns the date that gave a tenant's limit its prices, or 0 if none did.
func PricesFrom(p *policy.Policy, plan *policy.Plan, tenant, limit string) policy.Day {
	return changedOn(p, plan, func(p *policy.Policy) (prices [2]Price) {
		if l := p.Limit(plan.Name, tenant, limit); l != nil {
			prices = [2]Price{PriceOf(l.BorrowPrice), PriceOf(l.OveragePrice)}
		}
		return prices
	})
}

// changedOn goes back through a plan's dates, from that of the given form, to the latest that changed a value.
func changedOn[V comparable](p *policy.Policy, plan *policy.Plan, value func(*policy.Policy) V) policy.Day {
	day := plan.From
	for day != 0 && value(p.On(day-1)) == value(p.On(day)) {
		day = p.On(day - 1).Plan(plan.Name).From
	}
	return day
}

// Reader finds the keys of a period's lines in one currency. It takes the postings in order, from the
// close on. The lines of a fresh rating are read as a close, by a reader of their own.
type Reader struct {
	// History must have every release that a line names.
	History          *policy.History
	Tenant, Currency string

	// charged is the sum of the lines read so far, without those that count towards no minimum.
	charged money.Amount
	// shortfall is the sum of the `minimum` lines read so far, and minimum is the key under which it
	// is charged. A period has one minimum at a time, so the lines under any other key add up to 0.
	shortfall money.Amount
	minimum   Key
}

// Next returns the key of each line of the next posting.
func (r *Reader) Next(lines []event.Line) []Key {
	for _, line := range lines {
		if !Entered(line.Item) && line.Subkind != event.Purchase {
			r.charged = r.charged.Add(line.Amount)
		}
	}
	keys := make([]Key, len(lines))
	earlier, takenBack := r.minimum, r.shortfall.Neg()
	for i, line := range lines {
		if line.Kind != event.Minimum {
			keys[i] = KeyOf(line.Item, r.Currency, r.priceOf(line))
			continue
		}
		r.shortfall = r.shortfall.Add(line.Amount)
		if line.Amount.Equal(takenBack) {
			keys[i] = earlier
			continue
		}
		// A minimum is prorated, so no release has its amount. But it is what the line raises the charges to.
		r.minimum = KeyOf(line.Item, r.Currency, Price{r.charged.Rat().String()})
		keys[i] = r.minimum
	}
	return keys
}

func (r *Reader) priceOf(line event.Line) Price {
	if line.Kind == event.Credit || line.Kind == event.Debit {
		return Price{}
	}
	if line.Subkind == event.Term {
		return UnitPriceOf(line)
	}
	release := r.History.Release(line.PolicyVersion).Policy
	if date, err := time.Parse(time.DateOnly, line.Reference); err == nil {
		release = release.On(policy.DayOf(date))
	}
	if plan := release.Plan(line.Plan); line.Kind == event.Fee && plan != nil {
		return FeeOf(plan)
	}
	switch limit := release.Limit(line.Plan, r.Tenant, line.Limit); {
	case limit == nil:
		return Price{}
	case line.Kind == event.Borrowed:
		return PriceOf(limit.BorrowPrice)
	default:
		return PriceOf(limit.OveragePrice)
	}
}
