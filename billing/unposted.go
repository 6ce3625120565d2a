package billing

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"quotaledger/billing/books"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// recheckAfter lets a tenant record that is in the log, or an insert that is under way, reach ClickHouse.
const recheckAfter = 2 * time.Second

const postsIt = "; `billing close --all` posts it"

// beforeEveryRow is not zero, since a pass would then read the stored progress.
var beforeEveryRow = books.Progress{Inserted: 1}

// Unposted works out every statement and period afresh, as far as billers say that they have got, and
// names the first thousand events that are due and that no biller will come back for. It also names each account
// whose grants are not the sum of what was used, what expired and what is left. It emits nothing.
func (b *Biller) Unposted(ctx context.Context) ([]string, error) {
	first, err := b.unposted(ctx)
	if err != nil || len(first) == 0 {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(recheckAfter):
	}
	second, err := b.unposted(ctx)
	return slices.DeleteFunc(second, func(message string) bool { return !slices.Contains(first, message) }), err
}

// closeAll is closeDue under Closing.All.
func (b *Biller) closeAll(ctx context.Context, posted *[]Effect) (Emitted, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.progress = beforeEveryRow
	emitted := Emitted{}
	if err := b.pass(ctx, emitted, posted); err != nil {
		b.progress = books.Progress{}
		return emitted, fmt.Errorf("%w; what was emitted stands, so run it again", err)
	}
	return emitted, nil
}

func (b *Biller) unposted(ctx context.Context) ([]string, error) {
	progress, err := b.books.Progress(ctx)
	if err != nil || progress.Inserted == 0 {
		return nil, err
	}
	afresh := &pass{Biller: b, until: progress, watermark: progress.Windows, began: b.now()}
	statements, faults, err := afresh.dueStatements(ctx)
	if err != nil {
		return nil, err
	}
	postings, err := afresh.duePostings(ctx, &Change{biller: b, history: b.config.History})
	if err != nil || len(statements)+len(faults)+len(postings) == 0 {
		return nil, err
	}
	// What the next pass will look at is read last, so that it covers every row that the reads above saw.
	next, err := b.passAfter(ctx, progress)
	if err != nil {
		return nil, err
	}
	accounts := map[ledger.Account]bool{}
	err = b.books.ChangedWindows(ctx, next.since, progress, func(w books.ChangedWindow) error {
		accounts[w.Account] = accounts[w.Account] || next.ended(w.Window)
		next.leftToCredit(w.AccountWindow)
		return nil
	})
	if err != nil {
		return nil, err
	}
	withCredit, err := next.dueCredit(ctx)
	if err != nil {
		return nil, err
	}
	for _, a := range withCredit {
		accounts[a] = true
	}
	tenants, err := next.dueTenants(ctx)
	if err != nil {
		return nil, err
	}
	var messages []string
	for _, fault := range faults {
		if !accounts[fault.account] {
			messages = append(messages, fault.message)
		}
	}
	for _, s := range statements {
		if !accounts[ledger.Account{Tenant: s.Tenant, Limit: s.Limit, Subject: s.Subject}] {
			messages = append(messages, fmt.Sprintf("tenant %q, limit %q, window from %s: revision %d, with %d used, was never posted"+postsIt,
				s.Tenant, s.Limit, s.WindowStart, s.Revision, s.Used))
		}
	}
	for _, e := range postings {
		if from, pending := tenants[e.Tenant]; pending && e.PeriodEnd > from.Start {
			continue
		}
		message := fmt.Sprintf("tenant %q, period from %s: %s %s was never posted", e.Tenant, e.PeriodStart, e.After.Sub(e.Before), e.Currency)
		if e.Closed {
			message += fmt.Sprintf(", and would change it from %s to %s", e.Before, e.After)
		}
		messages = append(messages, message+e.earnedClause()+postsIt)
	}
	return messages[:min(len(messages), maxDifferences)], nil
}

// passAfter returns a pass that tells what the next one will look at, for the rows that the ledger has got since.
func (b *Biller) passAfter(ctx context.Context, progress books.Progress) (next *pass, err error) {
	next = &pass{Biller: b, until: progress}
	if next.since, _, err = b.books.Resume(ctx, progress); err == nil {
		next.restated.Records, err = b.entries.Records(ctx, next.since.Inserted)
	}
	return next, err
}

// maxUnposted bounds the events of each kind that are held while it is unknown whether they are merely pending.
const maxUnposted = 100 * maxDifferences

// dueStatements returns the statements that closeWindows and closeCredit would emit, and what checkCredit finds besides.
func (p *pass) dueStatements(ctx context.Context) (due []*event.Statement, faults []creditFault, err error) {
	var page []ledger.AccountWindow
	flush := func() error {
		events, err := p.windowEvents(ctx, page)
		for _, e := range events {
			if s, ok := e.(*event.Statement); ok && len(due) < maxUnposted {
				due = append(due, s)
			}
		}
		page = nil
		return err
	}
	err = p.books.ChangedWindows(ctx, p.since, p.until, func(w books.ChangedWindow) error {
		if !p.leftToCredit(w.AccountWindow) && p.ended(w.Window) {
			page = append(page, w.AccountWindow)
		}
		if len(page) < p.config.PageSize {
			return nil
		}
		return flush()
	})
	if err == nil && len(page) > 0 {
		err = flush()
	}
	if err != nil {
		return nil, nil, err
	}
	withCredit, faults, err := p.checkCredit(ctx)
	return append(due, withCredit...), faults, err
}

// duePostings returns what each posting would do that closePeriods would emit after the change.
func (p *pass) duePostings(ctx context.Context, change *Change) (due []Effect, err error) {
	changed, err := p.dueTenants(ctx)
	if err != nil {
		return nil, err
	}
	from := map[string]policy.Period{}
	maps.Copy(from, changed)
	for tenant, at := range change.from {
		if first, ok := from[tenant]; !ok || at < first.Start {
			from[tenant] = change.history.Period(tenant, at)
		}
	}
	for tenants := range slices.Chunk(slices.Sorted(maps.Keys(from)), max(1, p.config.PageSize/5)) {
		bills, err := change.readBills(ctx, tenants, from, p.until.Periods)
		if err != nil {
			return nil, err
		}
		for _, bill := range bills {
			for _, posting := range bill.postings() {
				due = append(due, bill.effectOf(posting))
			}
		}
		if len(due) >= maxUnposted {
			break
		}
	}
	return due, nil
}
