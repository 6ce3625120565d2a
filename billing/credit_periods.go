package billing

import (
	"cmp"
	"context"
	"maps"
	"math/big"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/billing/rating"
	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// rolloverID is the reference of the lines for a quota's rollover, whichever windows it came from.
const rolloverID = "rollover"

// creditUsage is all that an account with credit has used, up to the end of a bill's periods.
type creditUsage struct {
	// days each have their Period.
	days map[policy.Window][]books.DayUsage
	// repaid is by the start of the window that repays.
	repaid map[policy.Instant]int64
}

func (b *bill) creditOf(account ledger.Account) *creditUsage {
	if b.credit == nil {
		b.credit = map[ledger.Account]*creditUsage{}
	}
	if b.credit[account] == nil {
		b.credit[account] = &creditUsage{days: map[policy.Window][]books.DayUsage{}, repaid: map[policy.Instant]int64{}}
	}
	return b.credit[account]
}

// readEarlierCredit gives the bills' accounts with credit their repayments, and their windows that end by the span's start.
func (c *Change) readEarlierCredit(ctx context.Context, bills map[string]*bill, span policy.Window) error {
	if !c.history.HasCredit() {
		return nil
	}
	reader := balances.Reader{History: c.history, Ledger: c.biller.credit}
	accounts, err := reader.Accounts(ctx, slices.Sorted(maps.Keys(bills)), policy.Forever)
	if err != nil {
		return err
	}
	accounts = slices.DeleteFunc(accounts, func(a ledger.Account) bool { return !credit.Applies(c.history, a) })
	recorded, err := reader.Recorded(ctx, accounts, span.Start)
	if err != nil {
		return err
	}
	for _, r := range recorded {
		bill := bills[r.Tenant]
		usage := bill.creditOf(r.Account)
		usage.repaid = r.Repaid()
		for _, d := range r.Days {
			if err := c.needRelease(ctx, d.Terms.PolicyVersion); err != nil {
				return err
			}
			day := books.DayUsage{AccountWindow: d.AccountWindow, Day: d.Day, Usage: d.Usage}
			day.Period = bill.periodOf(day)
			usage.days[d.Window] = append(usage.days[d.Window], day)
		}
	}
	for opening, units := range c.repaid {
		if bill := bills[opening.Tenant]; bill != nil && bill.credit[opening.Account] != nil {
			bill.credit[opening.Account].repaid[opening.Start] += units
		}
	}
	return nil
}

// drawCredit gives each period its share of the accounts with credit: what they come to with the usage up to its
// end, less what they come to with that up to its start. Call it once the bill has all its windows.
func (b *bill) drawCredit() {
	if !b.history.HasCredit() {
		return
	}
	for _, account := range balances.Known(b.history, b.tenant) {
		b.creditOf(account)
	}
	for _, account := range slices.SortedFunc(maps.Keys(b.credit), balances.Compare) {
		var atEnd credit.Balance
		for i, p := range b.periods {
			atStart := atEnd
			if i == 0 || b.periods[i-1].End != p.Start {
				atStart = b.balanceBefore(account, p.Start, p.firstDay)
			}
			atEnd = b.balanceBefore(account, p.End, p.endDay)
			for _, w := range atEnd.Windows {
				if w.Start < p.End && p.Start < w.End {
					p.addDifference(atEnd.Statement(w.Window), atStart.Statement(w.Window))
				}
			}
			p.addGrants(atStart, atEnd)
		}
	}
	b.credit = nil
}

// balanceBefore draws an account's usage of the periods before a boundary.
func (b *bill) balanceBefore(account ledger.Account, boundary policy.Instant, firstDayAfter policy.Day) credit.Balance {
	used := map[policy.Window][]ledger.Usage{}
	for w, days := range b.credit[account].days {
		for _, day := range days {
			if day.Period < firstDayAfter {
				used[w] = append(used[w], day.Usage)
			}
		}
	}
	return balances.Draw(b.history, account, used, b.credit[account].repaid, boundary)
}

// addGrants adds what happened to an account's grants between the period's start and its end. A grant that
// expires as the period ends does so in it.
func (p *period) addGrants(atStart, atEnd credit.Balance) {
	before := make(map[string]credit.Grant, len(atStart.Grants))
	for _, g := range atStart.Grants {
		before[g.ID] = g
	}
	for _, g := range atEnd.Grants {
		was := before[g.ID]
		share := rating.Grant{
			ID: g.ID, Limit: g.Limit, Currency: cmp.Or(g.PaidCurrency, g.Currency), Money: g.Currency != "",
			Draws: drawsSince(was, g), Expired: g.Expired - was.Expired,
			EarnedByUse: earned(g.Grant, g.Used).Sub(earned(g.Grant, was.Used)),
		}
		share.EarnedByExpiry = earned(g.Grant, g.Used+g.Expired).Sub(earned(g.Grant, was.Used+was.Expired)).Sub(share.EarnedByUse)
		if g.Rollover {
			share.ID = rolloverID
		}
		if p.Contains(g.At) {
			share.Paid = priceOf(g.Grant)
		}
		if len(share.Draws) > 0 || share.Expired != 0 || !share.Paid.IsZero() {
			p.grants = append(p.grants, share)
		}
	}
}

// drawsSince returns, by terms, what a grant has covered beyond what it had before.
func drawsSince(before, after credit.Grant) (draws []rating.Draw) {
	units := map[policy.Terms]int64{}
	for _, d := range after.Draws {
		units[d.Terms] += d.Units
	}
	for _, d := range before.Draws {
		units[d.Terms] -= d.Units
	}
	for terms, drawn := range units {
		if drawn != 0 {
			draws = append(draws, rating.Draw{Terms: terms, Units: drawn})
		}
	}
	slices.SortFunc(draws, func(a, b rating.Draw) int {
		return cmp.Or(a.Terms.Compare(b.Terms), cmp.Compare(a.Terms.Quota, b.Terms.Quota))
	})
	return draws
}

// earned returns the part of a grant's price that so many of its units make, rounded. All of them make the whole price.
func earned(g policy.Grant, units int64) money.Amount {
	if g.Paid == "" {
		return money.Amount{}
	}
	return money.Round(new(big.Rat).Mul(priceOf(g).Rat(), big.NewRat(units, g.Units)), g.PaidCurrency)
}

func priceOf(g policy.Grant) money.Amount {
	paid, _ := money.Parse(cmp.Or(g.Paid, "0")) // A grant's price was checked when its record was read.
	return paid
}
