package billing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"quotaledger/billing/books"
	"quotaledger/billing/internal/turn"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// zoneStep divides every instant at which a period can end: periods end at a local midnight, and
// every time zone's offset from UTC is a multiple of it.
const zoneStep = 15 * time.Minute

// closePeriods closes the periods that have ended, and adjusts the closed ones that new usage or records affect.
// A tenant whose posting Kafka refuses holds up no other. The pass fails once the others are done, so
// that the next pass tries that tenant again.
func (p *pass) closePeriods(ctx context.Context) error {
	due, err := p.dueTenants(ctx)
	if err != nil {
		return err
	}
	var refused []error
	for tenants := range slices.Chunk(slices.Sorted(maps.Keys(due)), max(1, p.config.PageSize/5)) {
		for len(tenants) > 0 {
			err := p.closePeriodPage(ctx, tenants, due)
			if err == nil {
				break
			}
			large, ok := errors.AsType[*turn.TooLargeError](err)
			if !ok {
				return err
			}
			p.endTurn()
			refused = append(refused, err)
			tenants = slices.DeleteFunc(tenants, func(tenant string) bool { return tenant == large.Tenant })
		}
	}
	return errors.Join(refused...)
}

func (p *pass) closePeriodPage(ctx context.Context, tenants []string, due map[string]policy.Period) error {
	if err := p.takeTurn(ctx); err != nil {
		return err
	}
	bills, err := p.readBills(ctx, tenants, due, p.until.Periods)
	if err != nil {
		return err
	}
	postings := map[string][]*event.Posting{}
	for _, bill := range bills {
		if due := bill.postings(); len(due) > 0 {
			postings[bill.tenant] = due
		}
	}
	awaiting, err := p.awaitingRestatement(ctx, slices.Collect(maps.Keys(postings)))
	if err != nil {
		return err
	}
	var page []event.Data
	var effects []Effect
	var lastEnd policy.Instant
	for _, bill := range bills {
		if awaiting[bill.tenant] {
			p.config.Log.Info("billing: a tenant has a new record, so its periods wait for the next close", "tenant", bill.tenant)
			continue
		}
		for _, posting := range postings[bill.tenant] {
			page, lastEnd = append(page, posting), max(lastEnd, posting.PeriodEnd)
			if p.posted != nil {
				effects = append(effects, bill.effectOf(posting))
			}
		}
	}
	if err = p.emit(ctx, page, lastEnd); err == nil && len(effects) > 0 {
		*p.posted = append(*p.posted, effects...)
	}
	return err
}

// dueTenants returns the tenants to look at, each with the earliest period that may need a posting.
func (p *pass) dueTenants(ctx context.Context) (map[string]policy.Period, error) {
	var changes []books.Change
	if err := p.books.Changes(ctx, p.since.Inserted, func(c books.Change) { changes = append(changes, c) }); err != nil {
		return nil, err
	}
	changes = p.withRestated(changes)
	mayHaveEnded := books.Crosses(p.since.Periods, p.until.Periods, zoneStep)
	if len(changes) == 0 && !mayHaveEnded {
		return nil, nil
	}
	// This comes after the read of the changes, so that the history has every tenant record among them.
	if err := p.config.CatchUp(ctx); err != nil {
		return nil, err
	}
	history, due := p.config.History, map[string]policy.Period{}
	include := func(tenant string, period policy.Period) {
		if earliest, ok := due[tenant]; !ok || period.Start < earliest.Start {
			due[tenant] = period
		}
	}
	consider := func(tenant string, period policy.Period) {
		if period.End <= p.until.Periods {
			include(tenant, period)
		}
	}
	for _, c := range changes {
		if !c.IsDay {
			c.Day, _ = history.Day(c.Tenant, c.At)
		}
		// A month that has ended may have a close, even if a back-dated record has since put it in a longer period.
		period, month := history.PeriodOfDay(c.Tenant, c.Day), history.MonthOfDay(c.Tenant, c.Day)
		if month.End <= p.until.Periods {
			include(c.Tenant, period)
		}
		// A record may have ended the period before at the start of its month. One at a period's very start
		// may have moved a rollover's expiry to or from that instant, which is on the bill of the period before.
		if !c.IsDay && (history.CutsPeriodShort(c.Tenant, c.At) || c.At == period.Start && len(history.Rollovers(c.Tenant)) > 0) {
			consider(c.Tenant, history.Period(c.Tenant, period.Start-1))
		}
	}
	if !mayHaveEnded {
		return due, nil
	}
	for _, tenant := range history.Tenants() {
		from, known := p.since.Periods, true
		if from == 0 {
			from, known = history.FirstRecord(tenant)
		}
		if known {
			consider(tenant, history.Period(tenant, from))
		}
	}
	for _, tenant := range history.Grantees() {
		first := slices.MinFunc(history.Grants(tenant), func(a, b policy.Grant) int { return cmp.Compare(a.At, b.At) })
		consider(tenant, history.Period(tenant, max(first.At, p.since.Periods)))
	}
	// Tenants without a record share one calendar. On a first pass, all their usage is among the changes.
	if common := history.Period("", p.since.Periods); p.since.Periods != 0 && common.End <= p.until.Periods {
		return due, p.books.ActiveTenants(ctx, activeSince(history, common), func(tenant string) {
			consider(tenant, history.Period(tenant, p.since.Periods))
		})
	}
	return due, nil
}

// readBills reads each tenant's periods, from its given one to the last that ends by an instant.
func (b *Biller) readBills(ctx context.Context, tenants []string, from map[string]policy.Period, until policy.Instant) ([]*bill, error) {
	return (&Change{biller: b, history: b.config.History}).readBills(ctx, tenants, from, until)
}

// readBills reads the periods as they would be after the change.
func (c *Change) readBills(ctx context.Context, tenants []string, from map[string]policy.Period, until policy.Instant) ([]*bill, error) {
	bills, err := c.readWithEarlier(ctx, tenants, from, reach{until: until})
	if err != nil {
		return nil, err
	}
	return bills, c.regroup(ctx, bills, until)
}

// readWithEarlier reads a tenant whose periods revise earlier ones again with those, since what its units cost
// depends on all that those periods used.
func (c *Change) readWithEarlier(ctx context.Context, tenants []string, from map[string]policy.Period, to reach) ([]*bill, error) {
	bills, err := c.readPeriods(ctx, tenants, from, to)
	if err != nil {
		return nil, err
	}
	var revising []string
	further := map[string]policy.Period{}
	for _, bill := range bills {
		if day, found := bill.revisesFrom(); found {
			revising, further[bill.tenant] = append(revising, bill.tenant), c.history.PeriodOfDay(bill.tenant, day)
		}
	}
	if len(revising) == 0 {
		return bills, nil
	}
	longer, err := c.readPeriods(ctx, revising, further, to)
	for _, bill := range longer {
		first := &bills[slices.Index(tenants, bill.tenant)]
		for len(bill.periods) > 0 && bill.periods[0].endDay <= (*first).periods[0].firstDay {
			bill.earlier, bill.periods = append(bill.earlier, bill.periods[0]), bill.periods[1:]
		}
		// Which periods are read besides depends on the change, so their windows cannot be compared before and after it.
		bill.overdrawn, *first = (*first).overdrawn, bill
	}
	return bills, err
}

func (c *Change) readPeriods(ctx context.Context, tenants []string, from map[string]policy.Period, to reach) ([]*bill, error) {
	b := c.biller
	chains, err := b.books.Chains(ctx, tenants)
	if err != nil {
		return nil, err
	}
	span := policy.Window{Start: policy.Forever}
	bills, byTenant := make([]*bill, len(tenants)), make(map[string]*bill, len(tenants))
	for i, tenant := range tenants {
		bills[i] = &bill{tenant: tenant, history: c.history, chain: chains[tenant], cutAt: to.cutAt[tenant]}
		byTenant[tenant], span.Start = bills[i], min(span.Start, from[tenant].Start)
	}
	// Postings are read from two days earlier, since a period that was closed in another time zone may end a little before this one starts.
	err = b.books.PostingsAfter(ctx, tenants, span.Start.Add(-48*time.Hour), func(posted books.Posted) error {
		if to.ignoresCloses {
			return nil
		}
		byTenant[posted.Tenant].addPosting(posted.Posting)
		// A line is recognised by the price in the release that it names. Credits and debits name none.
		for _, line := range posted.Lines {
			if line.Kind == event.Credit || line.Kind == event.Debit {
				continue
			}
			if err := c.needRelease(ctx, line.PolicyVersion); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, bill := range bills {
		bill.listPeriods(from[bill.tenant], to.until)
		for _, p := range bill.periods {
			span = policy.Window{Start: min(span.Start, p.Start), End: max(span.End, p.End)}
		}
	}
	if err := b.books.Entered(ctx, tenants, span.Start, func(a books.Adjustment) { byTenant[a.Tenant].addEntered(a) }); err != nil {
		return nil, err
	}
	repaid, err := b.books.Repaid(ctx, tenants, span.Start)
	if err != nil {
		return nil, err
	}
	for opening, units := range c.repaid {
		repaid[opening] += units
	}
	if err := c.readEarlierCredit(ctx, byTenant, span); err != nil {
		return nil, err
	}
	// Unless an account has credit, only one window's days are held at a time, however many subjects a tenant has.
	var days []books.DayUsage
	added := map[ledger.AccountWindow][]books.DayUsage{}
	for _, tenant := range tenants {
		maps.Copy(added, c.usage[tenant])
		for _, a := range c.entered[tenant] {
			byTenant[tenant].addEntered(a)
		}
	}
	for _, e := range c.unrecorded {
		if e.GetAdjustment().GetAmount() == "" {
			continue
		}
		a, err := adjustmentOf(e)
		if err != nil {
			return nil, err
		}
		byTenant[a.Tenant].addEntered(a.Adjustment)
	}
	unrecorded := c.unrecordedUsage()
	addWindow := func(w ledger.AccountWindow, stored []books.DayUsage) {
		days := withDays(stored, slices.Concat(notAmong(stored, unrecorded[w]), added[w])...)
		byTenant[w.Tenant].addWindow(days, repaid[books.Opening{Account: w.Account, Start: w.Window.Start}])
		delete(added, w)
		delete(unrecorded, w)
	}
	flush := func() {
		if len(days) > 0 {
			addWindow(days[0].AccountWindow, days)
		}
		days = days[:0]
	}
	err = b.books.Usage(ctx, tenants, span, func(day books.DayUsage) error {
		if len(days) > 0 && days[0].AccountWindow != day.AccountWindow {
			flush()
		}
		days = append(days, day)
		return c.needRelease(ctx, day.Terms.PolicyVersion)
	})
	if err != nil {
		return nil, err
	}
	flush()
	for w := range added {
		addWindow(w, nil)
	}
	for w := range unrecorded {
		addWindow(w, nil)
	}
	for _, bill := range bills {
		bill.drawCredit()
	}
	return bills, nil
}

// needRelease fails unless the change's history has a release. A copy of the history cannot catch up.
func (c *Change) needRelease(ctx context.Context, version uint32) error {
	if _, err := c.biller.release(ctx, version); err != nil || c.history.Release(version) != nil {
		return err
	}
	return fmt.Errorf("release %d was not known when this began; run it again", version)
}
