package billing

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// CreditEffect is what a change does to the credit that one account has of one meter.
type CreditEffect struct {
	ledger.Account
	// Currency is set for a money meter, whose units are billionths of it.
	Meter, Currency string
	// At is 0 for the present. A grant that has not begun also has an effect as of its start.
	At            policy.Instant
	Before, After CreditState
	// Stranded is the credit left that the change leaves with no quota to draw on it.
	Stranded int64
}

// CreditState is where an account's credit stands.
type CreditState struct {
	Left, Expired int64
	// Waived is a money limit's excess that is not billed.
	Waived int64
}

// Credits lists the accounts whose credit would change, in order. It makes no query unless one of the change's
// tenants has a lasting grant or a quota with rollover.
func (c *Change) Credits(ctx context.Context) (effects []CreditEffect, err error) {
	accounts, err := c.creditAccounts(ctx)
	if err != nil {
		return nil, err
	}
	for page := range slices.Chunk(accounts, max(1, c.biller.config.PageSize/20)) {
		recorded, err := c.biller.balances().Recorded(ctx, page, policy.Forever)
		if err != nil {
			return nil, err
		}
		for _, r := range recorded {
			effects = append(effects, c.creditEffects(r)...)
		}
	}
	return effects, nil
}

// creditAccounts returns the accounts of the change's tenants that have credit, with the change or without it.
func (c *Change) creditAccounts(ctx context.Context) (accounts []ledger.Account, err error) {
	for _, h := range slices.Compact([]*policy.History{c.biller.config.History, c.history}) {
		tenants := slices.DeleteFunc(slices.Sorted(maps.Keys(c.from)), func(tenant string) bool {
			return len(h.Grants(tenant)) == 0 && len(h.Rollovers(tenant)) == 0
		})
		for page := range slices.Chunk(tenants, max(1, c.biller.config.PageSize/5)) {
			found, err := balances.Reader{History: h, Ledger: c.biller.credit}.Accounts(ctx, page, policy.Forever)
			if err != nil {
				return nil, err
			}
			accounts = append(accounts, found...)
		}
		for _, tenant := range tenants {
			for w := range c.usage[tenant] {
				if credit.Applies(h, w.Account) {
					accounts = append(accounts, w.Account)
				}
			}
		}
	}
	slices.SortFunc(accounts, balances.Compare)
	return slices.Compact(accounts), nil
}

func (c *Change) creditEffects(recorded balances.Recorded) (effects []CreditEffect) {
	was, now := c.biller.config.History, c.biller.now()
	changed, unchanged := withUsage(recorded, c.usage[recorded.Tenant]), withUsage(recorded, c.pending[recorded.Tenant])
	for _, at := range slices.Compact(slices.Sorted(slices.Values(append(c.laterStarts[recorded.Account], 0)))) {
		balance := changed.Live(c.history, max(at, now))
		before, after := creditStates(was, unchanged.Live(was, max(at, now))), creditStates(c.history, balance)
		both := maps.Clone(before)
		maps.Copy(both, after)
		for _, unit := range slices.SortedFunc(maps.Keys(both), func(a, b credit.Unit) int {
			return cmp.Or(cmp.Compare(a.Meter, b.Meter), cmp.Compare(a.Currency, b.Currency))
		}) {
			e := CreditEffect{Account: recorded.Account, Meter: unit.Meter, Currency: unit.Currency, At: at, Before: before[unit], After: after[unit]}
			if at == 0 {
				e.Stranded = c.stranded(balance, unit)
			} else {
				e.Before, e.After = CreditState{Left: e.Before.Left}, CreditState{Left: e.After.Left}
			}
			if e.Before != e.After || e.Stranded > 0 {
				effects = append(effects, e)
			}
		}
	}
	return effects
}

// withUsage adds what some usage has of the account.
func withUsage(r balances.Recorded, usage map[ledger.AccountWindow][]books.DayUsage) balances.Recorded {
	r.Days = slices.Clip(r.Days)
	for w, days := range usage {
		for i := 0; i < len(days) && w.Account == r.Account; i++ {
			r.Days = append(r.Days, balances.Day{AccountWindow: w, Day: days[i].Day, Usage: days[i].Usage})
		}
	}
	return r
}

func creditStates(h *policy.History, b credit.Balance) map[credit.Unit]CreditState {
	states := map[credit.Unit]CreditState{}
	add := func(meter, currency string, more CreditState) {
		unit := credit.Unit{Meter: meter, Currency: currency}
		s := states[unit]
		states[unit] = CreditState{s.Left + more.Left, s.Expired + more.Expired, s.Waived + more.Waived}
	}
	for _, g := range b.Grants {
		add(g.Meter, g.Currency, CreditState{Left: g.Left, Expired: g.Expired})
	}
	for _, w := range b.Windows {
		for _, part := range b.Statement(w.Window).Parts {
			if p := h.PolicyOf(b.Tenant, part.Terms); p != nil && part.Excess != 0 {
				if l := p.Limit(part.Terms.Plan, b.Tenant, b.Limit); l != nil && l.Currency != "" && !l.BillExcess {
					add(l.Meter, l.Currency, CreditState{Waived: part.Excess})
				}
			}
		}
	}
	return states
}

// stranded returns what is left of the grants that a quota could draw on without the change, and none can with it.
func (c *Change) stranded(b credit.Balance, unit credit.Unit) (units int64) {
	draws := func(h *policy.History, at policy.Instant) bool {
		q, found := h.Quota(b.Tenant, b.Limit, at)
		return found && q.Limit.Mode != policy.Shadow && (len(q.Limit.Per) == 0) == (b.Subject == "") &&
			credit.Unit{Meter: q.Limit.Meter, Currency: q.Limit.Currency} == unit
	}
	at := c.to[b.Tenant]
	if q, _ := c.history.Quota(b.Tenant, b.Limit, at); draws(c.history, at) {
		at = min(q.Window.End, policy.Forever-1) // A change of meter waits for the window's end.
	}
	if draws(c.history, at) || !draws(c.biller.config.History, at) {
		return 0
	}
	for _, g := range b.Grants {
		if g.Meter == unit.Meter && g.Currency == unit.Currency && g.Expires > at {
			units += g.Left
		}
	}
	return units
}
