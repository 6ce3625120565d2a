package sim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// spending is units of the quota `tokens`, used at one instant.
type spending struct {
	window policy.Window
	at     policy.Instant
	units  int64
}

// wallet is the naive account of a tenant's credit.
type wallet struct {
	w      *world
	tenant string
	// grants hold what is left of each in their Units.
	grants []policy.Grant
	// window is the latest that was spent in, and used and allowance are what it has used and has left.
	window          policy.Window
	used, allowance int64
	// generous lets every window roll over. Otherwise only one with usage does, since the tenants have no record.
	generous bool
	// topUps is, for a generous wallet, the part of the allowance that is drawn after the grants. Redis offers a top-up to
	// the next call, until the ledger says that earlier usage has taken it.
	topUps int64
	// opening is the grants as the window found them.
	opening []policy.Grant
}

func (w *world) newWallet(tenant string, generous bool) *wallet {
	purse := &wallet{w: w, tenant: tenant, grants: slices.Clone(w.scenario.history.Grants(tenant)), generous: generous}
	purse.open(w.tokensAt(tenant, w.start).Window)
	return purse
}

func (w *world) tokensAt(tenant string, at policy.Instant) policy.Applied {
	quotas := w.quotas(tenant, at)
	return quotas[slices.IndexFunc(quotas, func(q policy.Applied) bool { return q.Limit.Name == "tokens" })]
}

// open moves on to a window.
func (p *wallet) open(window policy.Window) {
	if window == p.window {
		return
	}
	// By the window's end the ledger has put its usage on the top-ups first.
	for i, g := range slices.Backward(p.opening) {
		back := min(p.topUps, g.Units-p.grants[i].Units)
		p.grants[i].Units, p.topUps = p.grants[i].Units+back, p.topUps-back
	}
	// A wrong clock may have stamped usage many windows ago, and that rollover has expired.
	if p.used > 0 && p.window.End == window.Start || p.generous && p.window.End != 0 {
		p.grants = append(p.grants, policy.Grant{Units: min(p.allowance, p.w.scenario.prepaid.rollover), At: window.Start, Expires: window.End})
	}
	slices.SortStableFunc(p.grants, func(a, b policy.Grant) int { return cmp.Compare(a.Expires, b.Expires) })
	of := accountOf(policy.Applied{Tenant: p.tenant, Limit: &policy.Limit{Name: "tokens"}, Window: window})
	p.window, p.used, p.allowance = window, 0, p.w.scenario.prepaid.quota+p.w.model.account(of).granted
	if p.generous {
		p.topUps, p.opening = p.w.model.account(of).granted, slices.Clone(p.grants)
	}
}

// spend returns the units that neither the allowance nor a grant covers.
func (p *wallet) spend(s spending) (uncovered int64) {
	p.open(s.window)
	p.used, uncovered = p.used+s.units, s.units
	draw := func(left *int64) {
		units := min(*left, uncovered)
		*left, uncovered = *left-units, uncovered-units
	}
	p.allowance -= p.topUps
	draw(&p.allowance)
	for i := range p.grants {
		if g := &p.grants[i]; g.At <= s.at && s.at < g.Expires {
			draw(&g.Units)
		}
	}
	draw(&p.topUps)
	p.allowance += p.topUps
	return uncovered
}

// sinceOf says which grants an entry's enforcer knew of.
func sinceOf(entry *ledgerv1.Entry) (since policy.Instant) {
	for _, charge := range entry.GetCharges() {
		since = ledger.TermsOf(charge).Since
	}
	return since
}

// mostCredit is a bound on all that a tenant's windows can draw.
func (w *world) mostCredit(tenant string) (units int64) {
	if w.scenario.prepaid == nil {
		return 0
	}
	for _, g := range w.scenario.history.Grants(tenant) {
		units += g.Units
	}
	return units + w.scenario.prepaid.rollover
}

// tokenAccounts returns a tenant's windows of the quota `tokens` in every region, but for those that only a wrong clock has reached.
func (w *world) tokenAccounts(tenant string) (accounts []*account) {
	for _, region := range w.worlds() {
		for _, a := range region.model.order {
			if a.Tenant == tenant && a.Limit == "tokens" && a.Window.Start <= w.now.Add(time.Second) {
				accounts = append(accounts, a)
			}
		}
	}
	return accounts
}

// checkCredit demands that each call which Redis admitted, less its refund, is covered at the time of its entry.
func (w *world) checkCredit(tenant string) {
	var spent []spending
	for _, a := range w.tokenAccounts(tenant) {
		for _, u := range a.uses {
			if u.admitted {
				spent = append(spent, spending{a.Window, policy.Instant(u.entry.GetTimeUs()), u.units + u.refund})
			}
		}
	}
	slices.SortStableFunc(spent, func(a, b spending) int { return cmp.Compare(a.at, b.at) })
	purse := w.newWallet(tenant, true)
	for _, s := range spent {
		if uncovered := purse.spend(s); uncovered > 0 {
			w.fail(neverOver, "%s was admitted %d at %s, of which %d had no allowance and no live credit", tenant, s.units, s.at.Sub(w.start), uncovered)
			return
		}
	}
}

// remaining is what a tenant can still spend, by the usage that reached the ledger. Each use counts at the
// start of the terms that its enforcer knew, since no biller restates it here.
func (w *world) remaining(tenant string) (units int64) {
	var used int64
	sums := map[spending]int64{}
	for _, a := range w.tokenAccounts(tenant) {
		for _, u := range a.counted() {
			sums[spending{window: a.Window, at: max(u.since, a.Window.Start)}] += u.units
		}
	}
	spent := slices.SortedFunc(maps.Keys(sums), func(a, b spending) int { return cmp.Compare(a.at, b.at) })
	// A refund whose reservation was lost takes back the units before it.
	// If there are too few, the counter is lower by the rest, as the ledger's total is.
	for i, s := range slices.Backward(spent) {
		if spent[i].units += sums[s]; spent[i].units < 0 && i > 0 && spent[i-1].window == s.window {
			sums[spent[i-1]] += spent[i].units
		} else if spent[i].units < 0 && s.window.End > w.now {
			units = -spent[i].units
		}
		if s.window.End > w.now {
			used += max(0, spent[i].units)
		}
		spent[i].units = max(0, spent[i].units)
	}
	purse := w.newWallet(tenant, false)
	for _, s := range spent {
		purse.spend(s)
	}
	const plenty = 1 << 40
	return min(units, used) + plenty - purse.spend(spending{w.tokensAt(tenant, w.now).Window, w.now, plenty})
}

// creditDifference says how what Redis would still admit differs from what tenants have left, or nothing.
func (w *world) creditDifference() string {
	if w.scenario.prepaid == nil {
		return ""
	}
	for _, tenant := range w.scenario.tenants {
		q := w.tokensAt(tenant, w.now)
		claim := counter.Claim{AccountWindow: accountOf(q), Terms: q.Terms, Credit: w.scenario.history.Credit(tenant, "tokens", "", w.now)}
		if claim.Credit.History == nil {
			continue
		}
		if w.site != nil {
			claim.Split, claim.Share = true, w.scenario.history.Opening(q.Window.Start).Share(w.site.name)
		}
		before := w.counter(claim.AccountWindow).Credit.Since
		o, _ := w.redis.Take(context.Background(), counter.Take{Look: true, Claims: []counter.Claim{claim}}) // A Memory always answers.
		if w.counter(claim.AccountWindow).Credit.Since != before {
			w.disturb(w.now) // The look has advanced the position.
		}
		// All regions together have the whole cap, less what each has used since its offset.
		r, room := o.Results[0], int64(0)
		for _, region := range w.worlds() {
			s := region.counter(claim.AccountWindow)
			room -= s.Used() - s.Credit.Offset
		}
		if room = max(0, room+q.Terms.Cap(r.Granted, 0)+r.Credit); room != w.remaining(tenant) {
			return fmt.Sprintf("%s has %d left, and Redis would admit %d", tenant, w.remaining(tenant), room)
		}
	}
	return ""
}
