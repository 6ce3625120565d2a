package adjustments

import (
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"

	"quotaledger/billing"
	"quotaledger/ledger"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// units stands in the place of a currency for the units of a quota that has no price.
const units = "units"

// Approvals says which writes need a second person.
type Approvals struct {
	// above is the most that one person may give away, by currency or for units. What it leaves out is 0.
	above       map[string]*big.Rat
	ExpireAfter time.Duration
}

var currencyCode = regexp.MustCompile(`^[A-Z]{3}$`)

// NewApprovals reads the config's section `approvals`. With no amounts, nobody needs a second person.
func NewApprovals(above map[string]string, expireAfter time.Duration) (Approvals, error) {
	const longest = 365 * 24 * time.Hour
	a := Approvals{above: map[string]*big.Rat{}, ExpireAfter: expireAfter}
	for name, text := range above {
		amount, err := money.Parse(text)
		if err != nil || amount.Sign() < 0 || name != units && !currencyCode.MatchString(name) {
			return a, fmt.Errorf("approvals.above has %q for %q; give a currency such as USD, or units, and an amount that is not negative", text, name)
		}
		a.above[name] = amount.Rat()
	}
	if a.needed() && (expireAfter <= 0 || expireAfter > longest) {
		return a, fmt.Errorf("approvals.expire_after is %s, and must be above 0 and at most %s", expireAfter, longest)
	}
	return a, nil
}

func (a Approvals) needed() bool { return len(a.above) > 0 }

// exceededBy returns what a write gives away, in words, if that needs a second person. Otherwise it returns "".
func (a Approvals) exceededBy(h *policy.History, now policy.Instant, g gift) string {
	if !a.needed() {
		return ""
	}
	// What one tenant gains is not made up for by what another loses.
	totals := worth{}
	for held, amount := range g.worth(h, now) {
		totals.add(holding{currency: held.currency}, larger(amount, new(big.Rat)))
	}
	var words []string
	exceeded := false
	for _, held := range slices.SortedFunc(maps.Keys(totals), func(x, y holding) int { return strings.Compare(x.currency, y.currency) }) {
		total, most := totals[held], a.above[held.currency]
		if total.Sign() == 0 {
			continue
		}
		exceeded = exceeded || most == nil || total.Cmp(most) > 0
		if held.currency == units {
			words = append(words, total.FloatString(0)+" units")
		} else {
			words = append(words, money.Round(total, held.currency).String()+" "+held.currency)
		}
	}
	if !exceeded {
		return ""
	}
	return strings.Join(words, " and ")
}

// ExceededByReset returns what a quota's reset gives away, in words, if a top-up of as much would need a second person.
// Otherwise it returns "". Room that is billed as overage gives away nothing.
func (a Approvals) ExceededByReset(h *policy.History, reset policy.Control) string {
	quota, found := h.Quota(reset.Tenant, reset.Limit, reset.At)
	if !found || dearest(quota.Limit.OveragePrice).Sign() > 0 {
		return ""
	}
	account := ledger.Account{Tenant: reset.Tenant, Limit: reset.Limit, Subject: reset.Subject}
	return a.exceededBy(h, reset.At, gift{room: map[ledger.Account]int64{account: reset.Units}})
}

// gift is what a write does for tenants.
type gift struct {
	effects []billing.Effect
	credits []billing.CreditEffect
	// room is what it lets accounts use in windows that have not ended.
	room map[ledger.Account]int64
	// later is an estimate of what it takes off bills that the effects leave out.
	later worth
}

// worth returns what the write takes off bills plus the credit that it adds, or else the room that it makes if that is worth more.
func (g gift) worth(h *policy.History, now policy.Instant) worth {
	total := worth{}
	for held, amount := range g.later {
		total.add(held, amount)
	}
	for _, e := range g.effects {
		total.add(holding{e.Tenant, e.Currency}, e.Before.Sub(e.After).Rat())
	}
	// An account has an effect for each time at which one of the write's grants starts, and each includes those before it.
	type credit struct {
		ledger.Account
		meter string
	}
	largest := map[credit]billing.CreditEffect{}
	added := func(e billing.CreditEffect) int64 { return e.After.Left - e.Before.Left }
	for _, e := range g.credits {
		if other, found := largest[credit{e.Account, e.Meter}]; !found || added(e) > added(other) {
			largest[credit{e.Account, e.Meter}] = e
		}
	}
	for _, e := range largest {
		total.add(value(h, e.Account, max(e.At, now), added(e), e.Currency))
	}
	for held, amount := range worthOfRoom(h, now, g.room) {
		total.raise(held, amount)
	}
	return total
}

// value prices an account's units: money at face value, and other units at the dearest that their quota bills them.
// currency is that of the units, if they are known to be money.
func value(h *policy.History, account ledger.Account, at policy.Instant, amount int64, currency string) (holding, *big.Rat) {
	quota, found := h.Quota(account.Tenant, account.Limit, at)
	if found && currency == "" {
		currency = quota.Limit.Currency
	}
	if currency != "" {
		return holding{account.Tenant, currency}, big.NewRat(amount, policy.Billionths)
	}
	if plan := h.SpanAt(account.Tenant, at).Plan; found && plan != nil {
		if each := larger(dearest(quota.Limit.OveragePrice), dearest(quota.Limit.BorrowPrice)); each.Sign() > 0 {
			return holding{account.Tenant, plan.Currency}, each.Mul(each, big.NewRat(amount, 1))
		}
	}
	return holding{account.Tenant, units}, big.NewRat(amount, 1)
}

// dearest returns the highest cost of one unit under a price, which may be nil.
func dearest(p *policy.Price) *big.Rat {
	each := new(big.Rat)
	if p == nil {
		return each
	}
	if len(p.Tiers) == 0 {
		return each.Quo(ratOf(p.Amount), big.NewRat(p.Per, 1))
	}
	for _, tier := range p.Tiers {
		each = larger(each, new(big.Rat).Quo(ratOf(tier.Unit), big.NewRat(tier.Per, 1)))
	}
	return each
}

// holding is a tenant and a currency, or units.
type holding struct{ tenant, currency string }

// worth is what tenants gain. A loss is negative.
type worth map[holding]*big.Rat

func (w worth) of(h holding) *big.Rat {
	if amount := w[h]; amount != nil {
		return amount
	}
	return new(big.Rat)
}

func (w worth) add(h holding, amount *big.Rat) { w[h] = new(big.Rat).Add(w.of(h), amount) }

func (w worth) raise(h holding, least *big.Rat) { w[h] = larger(w.of(h), least) }

func larger(a, b *big.Rat) *big.Rat {
	if a.Cmp(b) >= 0 {
		return a
	}
	return b
}
