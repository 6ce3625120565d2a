package billing

import (
	"context"
	"maps"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/internal/repayment"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Each window of an account with credit depends on all those before it. So such an account is read whole, and its
// statements and its expiries are worked out together.

// creditAccount is all that the ledger has of an account with credit.
type creditAccount struct {
	balances.Recorded
	// past is Recorded's revisions, as revise takes them.
	past      books.Statements
	overtaken map[ledger.AccountWindow]bool
	// expiries are its events of that kind, and entries those in the log.
	expiries []*event.GrantExpiry
	entries  []balances.Expiry
}

// closeCredit emits what is due for accounts with credit, and then appends the entries for their expiries.
func (p *pass) closeCredit(ctx context.Context) error {
	accounts, err := p.dueCredit(ctx)
	if err != nil {
		return err
	}
	for page := range p.creditPages(accounts) {
		if err := p.closeCreditPage(ctx, page); err != nil {
			return err
		}
	}
	return nil
}

// creditPages makes smaller pages than those of windows, since an account has many.
func (p *pass) creditPages(accounts []ledger.Account) func(yield func([]ledger.Account) bool) {
	return slices.Chunk(accounts, max(1, p.config.PageSize/20))
}

func (p *pass) closeCreditPage(ctx context.Context, page []ledger.Account) (err error) {
	if err := p.takeTurn(ctx); err != nil {
		return err
	}
	if err := p.emitAlerts(ctx, grantChanges(p.config.History, page...)); err != nil {
		return err
	}
	if p.paged, err = p.believedNow(ctx, p.watermark); err != nil {
		return err
	}
	accounts, err := p.readCredit(ctx, page)
	if err != nil {
		return err
	}
	tenants := make([]string, len(page))
	for i, a := range page {
		tenants[i] = a.Tenant
	}
	// Until a grant's usage has been restated, it may not yet be split at the grant's start and its expiry.
	awaiting, err := p.awaitingRestatement(ctx, tenants)
	if err != nil {
		return err
	}
	accounts = slices.DeleteFunc(accounts, func(a *creditAccount) bool { return awaiting[a.Tenant] })
	if err := p.raiseCreditAlerts(ctx, accounts); err != nil {
		return err
	}
	var due []event.Data
	var entries []*ledgerv1.Entry
	for _, a := range accounts {
		due = append(due, p.creditEvents(a)...)
		entries = append(entries, a.missingEntries(p.config.Region)...)
	}
	if err := p.emit(ctx, due, lastEndOf(due)); err != nil {
		return err
	}
	// An entry repeats its event, which comes only once. So billers that both append one append the same.
	return p.write(ctx, func(add func(*ledgerv1.Entry) error) (err error) {
		for i := 0; i < len(entries) && err == nil; i++ {
			err = add(entries[i])
		}
		return err
	})
}

func lastEndOf(events []event.Data) (last policy.Instant) {
	for _, data := range events {
		switch data := data.(type) {
		case *event.Statement:
			last = max(last, data.WindowEnd)
		case *event.GrantExpiry:
			last = max(last, data.ExpiredAt)
		}
	}
	return last
}

func (p *pass) readCredit(ctx context.Context, page []ledger.Account) ([]*creditAccount, error) {
	recorded, err := p.balances().Recorded(ctx, page, policy.Forever)
	if err != nil {
		return nil, err
	}
	past := books.Statements{Closed: map[ledger.AccountWindow]books.Closed{}, Taken: map[books.Opening]bool{}, Repaid: map[books.Opening]int64{}}
	accounts, byAccount := make([]*creditAccount, len(page)), make(map[ledger.Account]*creditAccount, len(page))
	var windows []ledger.AccountWindow
	var usage [][]ledger.Usage
	for i, r := range recorded {
		accounts[i] = &creditAccount{Recorded: r, past: past}
		byAccount[r.Account] = accounts[i]
		for _, s := range r.Revisions {
			w := s.AccountWindow()
			past.Closed[w] = books.Closed{Revision: s.Revision, Totals: s.Totals, RepayUnits: past.Closed[w].RepayUnits + s.RepayUnits}
			past.Taken[books.Opening{Account: w.Account, Start: w.Window.Start}] = true
		}
		for _, d := range r.Days {
			if _, err := p.release(ctx, d.Terms.PolicyVersion); err != nil {
				return nil, err
			}
			if d.Terms.Repay && past.Closed[d.AccountWindow].Revision == 0 {
				windows, usage = append(windows, d.AccountWindow), append(usage, []ledger.Usage{d.Usage})
			}
		}
	}
	overtaken, err := p.overtaken(ctx, windows, usage, past)
	if err != nil {
		return nil, err
	}
	for _, a := range accounts {
		a.overtaken = overtaken
	}
	// An entry follows its event, so no entry that is read first can lack one.
	err = p.credit.Expiries(ctx, page, func(e balances.Expiry) {
		a := byAccount[e.Account()]
		a.entries = append(a.entries, e)
	})
	if err != nil {
		return nil, err
	}
	return accounts, p.credit.Events(ctx, page, func(data event.Data) {
		if e, ok := data.(*event.GrantExpiry); ok {
			a := byAccount[e.Account()]
			a.expiries = append(a.expiries, e)
		}
	})
}

// creditEvents returns the statements and expiries that an account lacks, and adds the expiries to it.
func (p *pass) creditEvents(a *creditAccount) (due []event.Data) {
	balance := a.Close(p.config.History, p.until.Windows, func(s ledger.Statement) repayment.Debt {
		revision := p.revise(s, a.past, a.overtaken[s.AccountWindow])
		if revision == nil {
			return repayment.Debt{}
		}
		due = append(due, revision)
		return repayment.Debt{Units: revision.RepayUnits, WindowStart: revision.RepayWindowStart}
	})
	for _, expiry := range p.dueExpiries(a, balance) {
		due, a.expiries = append(due, expiry), append(a.expiries, expiry)
	}
	return due
}

func (a *creditAccount) nameOf(id string) event.GrantName {
	return event.GrantName{Tenant: a.Tenant, Limit: a.Limit, Subject: a.Subject, GrantID: id}
}

// dueExpiries returns an expiry for each grant that has expired with another amount than its latest one says.
func (p *pass) dueExpiries(a *creditAccount, balance credit.Balance) (due []*event.GrantExpiry) {
	latest := a.latestExpiries()
	revise := func(id string, at policy.Instant, units int64, currency string) {
		last := latest[id]
		if before, _ := balances.Units(last.Expired, last.Currency); units != before {
			latest[id] = event.GrantExpiry{
				GrantName: a.nameOf(id), Revision: last.Revision + 1, ExpiredAt: at, Currency: currency,
				Expired: balances.Amount(units, currency), Difference: balances.Amount(units-before, currency),
			}
			due = append(due, new(latest[id]))
		}
	}
	expired := p.expiredGrants(balance, latest)
	for _, id := range slices.Sorted(maps.Keys(latest)) {
		// A void or a back-dated record has taken the grant away, moved its expiry or changed what it counts.
		if g, last := expired[id], latest[id]; last.ExpiredAt <= p.until.Windows && (g == nil || g.Currency != last.Currency) {
			revise(id, last.ExpiredAt, 0, last.Currency)
		}
	}
	for _, g := range balance.Grants {
		if expired[g.ID] != nil {
			revise(g.ID, g.Expires, g.Expired, g.Currency)
		}
	}
	return due
}

func (a *creditAccount) latestExpiries() map[string]event.GrantExpiry {
	latest := map[string]event.GrantExpiry{}
	for _, e := range a.expiries {
		if e.Revision > latest[e.GrantID].Revision {
			latest[e.GrantID] = *e
		}
	}
	return latest
}

// expiredGrants returns, by id, the grants whose expiry the pass has reached.
func (p *pass) expiredGrants(balance credit.Balance, latest map[string]event.GrantExpiry) map[string]*credit.Grant {
	expired, boundary := map[string]*credit.Grant{}, lastBoundary(p.config.History, balance.Tenant, balance.Limit, p.until.Windows)
	for i, g := range balance.Grants {
		if g.Expires <= p.until.Windows && (!g.Rollover || g.Expires <= boundary || latest[g.ID].Revision > 0) {
			expired[g.ID] = &balance.Grants[i]
		}
	}
	return expired
}

// missingEntries returns an entry for each of the account's expiries that the log lacks.
func (a *creditAccount) missingEntries(region string) (missing []*ledgerv1.Entry) {
	type numbered struct {
		id       string
		revision uint32
	}
	logged := make(map[numbered]bool, len(a.entries))
	for _, e := range a.entries {
		logged[numbered{e.GrantID, e.Revision}] = true
	}
	for _, e := range a.expiries {
		if logged[numbered{e.GrantID, e.Revision}] {
			continue
		}
		units, _ := balances.Units(e.Difference, e.Currency)
		expiry := &ledgerv1.GrantExpiry{Limit: a.Limit, Subject: a.Subject, GrantId: e.GrantID, Revision: e.Revision, Units: units, Currency: e.Currency}
		missing = append(missing, &ledgerv1.Entry{
			TimeUs: int64(e.ExpiredAt), Tenant: a.Tenant, Region: region,
			Body: &ledgerv1.Entry_Adjustment{Adjustment: &ledgerv1.Adjustment{Actor: "biller", Expires: expiry}},
		})
	}
	return missing
}
