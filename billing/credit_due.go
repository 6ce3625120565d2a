package billing

import (
	"context"
	"maps"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// noRecord stands for the tenants that have no record. No call can have this name.
const noRecord = "\x00"

// leftToCredit reports whether closeCredit makes a changed window's statement, and notes its account if the change
// can alter a statement, an expiry or another window's alerts.
func (p *pass) leftToCredit(w ledger.AccountWindow) bool {
	history := p.config.History
	if !credit.Applies(history, w.Account) {
		return false
	}
	expiredDuring := func(g policy.Grant) bool {
		return g.Limit == w.Limit && g.Subject == w.Subject && w.Window.Start < g.Expires && g.Expires <= p.until.Windows
	}
	// A lifetime never ends, though a change of plan may have put other windows after it.
	current, _ := history.Quota(w.Tenant, w.Limit, p.began)
	if p.ended(w.Window) || w.Window != current.Window || slices.ContainsFunc(history.Grants(w.Tenant), expiredDuring) {
		if p.changedCredit == nil {
			p.changedCredit = map[ledger.Account]bool{}
		}
		p.changedCredit[w.Account] = true
	}
	return true
}

// dueCredit returns, sorted, the accounts with credit to look at: those that leftToCredit noted, and all those of a
// tenant that has a new record or restatement, or has grants and has reached a start, an expiry or other terms.
func (p *pass) dueCredit(ctx context.Context) ([]ledger.Account, error) {
	history := p.config.History
	if !history.HasCredit() {
		return nil, nil
	}
	tenants := map[string]bool{}
	for _, c := range p.withRestated(nil) {
		tenants[c.Tenant] = true
	}
	for _, tenant := range history.Grantees() {
		if p.since.Windows == 0 || history.NextChange(tenant, p.since.Windows) <= p.until.Windows {
			tenants[tenant] = true
		}
	}
	if err := p.addRolledOver(ctx, tenants); err != nil {
		return nil, err
	}
	accounts := slices.Collect(maps.Keys(p.changedCredit))
	for page := range slices.Chunk(slices.Sorted(maps.Keys(tenants)), p.config.PageSize) {
		found, err := p.balances().Accounts(ctx, page, p.until.Windows)
		if err != nil {
			return nil, err
		}
		accounts = append(accounts, found...)
	}
	slices.SortFunc(accounts, balances.Compare)
	return slices.Compact(accounts), nil
}

// addRolledOver adds the tenants for which a window of a quota with `rollover` has ended, used or not.
func (p *pass) addRolledOver(ctx context.Context, tenants map[string]bool) error {
	history := p.config.History
	if !books.Crosses(p.since.Windows, p.until.Windows, zoneStep) {
		return nil
	}
	rolled := func(tenant string) bool {
		return slices.ContainsFunc(history.Rollovers(tenant), func(l *policy.Limit) bool {
			return lastBoundary(history, tenant, l.Name, p.since.Windows) != lastBoundary(history, tenant, l.Name, p.until.Windows)
		})
	}
	add := func(tenant string) {
		if rolled(tenant) {
			tenants[tenant] = true
		}
	}
	for _, tenant := range history.Tenants() {
		add(tenant)
	}
	if !rolled(noRecord) {
		return nil
	}
	return p.books.ActiveTenants(ctx, 0, add)
}

// lastBoundary returns the start of the quota's window that holds an instant, which is when its rollover expires.
// While the quota is gone, or has no such windows, it returns the start of the tenant's day. It does not go
// back when the quota returns in the middle of a window.
func lastBoundary(history *policy.History, tenant, limit string, at policy.Instant) policy.Instant {
	_, day := history.Day(tenant, at)
	quota, found := history.Quota(tenant, limit, at)
	if !found || quota.Window.End == policy.Forever {
		return day.Start
	}
	boundary := min(quota.Window.Start, day.Start)
	for from := boundary; from < day.Start; {
		next := history.NextChange(tenant, from)
		if _, had := history.Quota(tenant, limit, from); !had {
			_, last := history.Day(tenant, min(next, at)-1)
			boundary = max(boundary, last.Start)
		}
		from = next
	}
	return boundary
}

// activeSince returns how far back a tenant without a record may have last been used, and still have lines in a period.
func activeSince(history *policy.History, period policy.Period) policy.Instant {
	if len(history.Rollovers(noRecord)) > 0 {
		return 0
	}
	return period.Start
}
