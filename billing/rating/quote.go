package rating

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"quotaledger/billing/internal/lineitem"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// Quote is what a whole period on one plan would cost.
type Quote struct {
	Currency string       `json:"currency"`
	Total    money.Amount `json:"total"`
	Lines    []Line       `json:"lines"`
	// Usage is how each limit's units were split, the free and the waived ones too.
	Usage map[string]policy.Split `json:"usage"`
	// Spend is the same for the limits on money meters, which are not in Usage.
	Spend map[string]Spend `json:"spend,omitempty"`
}

// Spend is a policy.Split of money.
type Spend struct {
	Included money.Amount `json:"included"`
	Borrowed money.Amount `json:"borrowed"`
	Overage  money.Amount `json:"overage"`
	Excess   money.Amount `json:"excess"`
}

func (q *Quote) addSplit(limit *policy.Limit, s policy.Split) {
	if limit.Currency == "" {
		q.Usage[limit.Name] = s
		return
	}
	of := func(units int64) money.Amount { return money.OfBillionths(units, limit.Currency) }
	q.Spend[limit.Name] = Spend{of(s.Included), of(s.Borrowed), of(s.Overage), of(s.Excess)}
}

// NewQuote prices a period in which each named quota used that many units in one window.
// With a tenant, that tenant's own limits apply. A money meter's units are billionths.
func NewQuote(p *policy.Policy, planName, tenant string, used map[string]int64) (Quote, error) {
	return NewQuoteOfCalls(p, planName, tenant, used, Calls{}, 0)
}

// NewQuoteOfCalls is NewQuote with calls besides, which add to every quota that they match, and with a discount
// that the plan allows.
func NewQuoteOfCalls(p *policy.Policy, planName, tenant string, used map[string]int64, calls Calls, off policy.Percent) (Quote, error) {
	plan := p.Plan(planName)
	if plan == nil {
		return Quote{}, fmt.Errorf("the policy has no plan %q; its plans are: %s", planName, strings.Join(p.PlanNames(), ", "))
	}
	if off < 0 || off > plan.MaxDiscount {
		return Quote{}, fmt.Errorf("the discount is %s, and the `negotiable` of plan %q allows at most %s", off, plan.Name, plan.MaxDiscount)
	}
	discount, days := policy.Discount{Percent: off}, daysInQuote[plan.Period]
	quotas := map[string]*policy.Limit{}
	for _, limit := range p.Limits(plan.Name, tenant) {
		if limit.Kind == policy.Quota || limit.Unlimited {
			quotas[limit.Name] = limit
		}
	}
	q := Quote{Currency: plan.Currency, Usage: map[string]policy.Split{}, Spend: map[string]Spend{}}
	in := Input{Days: []Days{{Plan: plan, Count: days, Of: days, FeeFrom: lineitem.FeeFrom(p, plan), Discount: discount}}}
	totals, priced := map[string]int64{}, map[string][]policy.Priced{}
	for _, name := range slices.Sorted(maps.Keys(used)) {
		limit, units := quotas[policy.Normalize(name)], used[name]
		switch {
		case limit == nil:
			return Quote{}, fmt.Errorf("plan %q has no quota %q; its quotas are: %s",
				plan.Name, name, strings.Join(slices.Sorted(maps.Keys(quotas)), ", "))
		case units < 0 || units > mostQuoted(limit)-totals[limit.Name]:
			return Quote{}, fmt.Errorf("quota %q: %s is not between 0 and %s", name, limit.Format(units), limit.Format(mostQuoted(limit)))
		}
		totals[limit.Name] += units
	}
	if calls.Count > 0 {
		matched, err := calls.match(p, plan.Name, tenant)
		if err != nil {
			return Quote{}, err
		}
		for _, a := range matched {
			name := a.Limit.Name
			if a.Units > (mostQuoted(a.Limit)-totals[name])/calls.Count ||
				slices.ContainsFunc(a.Priced, func(t policy.Priced) bool { return t.Quantity > policy.MaxMoney/calls.Count }) {
				return Quote{}, fmt.Errorf("quota %q: %d such calls are more than it can count", name, calls.Count)
			}
			totals[name], priced[name] = totals[name]+a.Units*calls.Count, a.Priced
		}
	}
	for name, units := range totals {
		limit := quotas[name]
		if limit.Unlimited || limit.Mode == policy.Shadow {
			q.addSplit(limit, policy.Split{Included: units})
			continue
		}
		terms := policy.Terms{
			Plan: plan.Name, Quota: limit.Units, BorrowMax: limit.BorrowMax, Repay: limit.Repay, OverageMax: limit.OverageMax,
		}
		split := terms.Split(units, policy.Split{}, 0, 0)
		q.addSplit(limit, split)
		in.Usage = append(in.Usage, Usage{
			Limit: limit, Currency: plan.Currency, PricesFrom: lineitem.PricesFrom(p, plan, tenant, name), Discount: discount, Terms: terms, Split: split,
		})
		for _, t := range priced[name] {
			in.Terms = append(in.Terms, TermUsage{Limit: limit, Terms: terms, Term: t.Term, Price: t.Price, Quantity: t.Quantity * calls.Count})
		}
	}
	q.Lines = Rate(in)
	q.Total = Total(q.Lines, q.Currency)
	return q, nil
}

func mostQuoted(limit *policy.Limit) int64 {
	if limit.Currency != "" {
		return policy.MaxMoney
	}
	return policy.MaxUnits
}

// daysInQuote are the units of a quote's fee. A whole period costs the same however long it is.
var daysInQuote = map[policy.WindowUnit]int{policy.Month: 30, policy.Quarter: 90, policy.Year: 365}
