package billing

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/internal/breakdown"
	"quotaledger/internal/restate"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Change is entries and records that are being considered. It writes nothing, and tells what they would
// do to the bills. Its memory grows with the accounts and days that it touches.
type Change struct {
	biller *Biller
	// history is the biller's own until a record is added, and then a copy.
	history *policy.History
	// from has the earliest time that is touched for each tenant.
	from map[string]policy.Instant
	// to has the latest for each tenant, or the present if that is later.
	to map[string]policy.Instant
	// until is the latest of those.
	until policy.Instant
	// usage and entered are by tenant.
	usage   map[string]map[ledger.AccountWindow][]books.DayUsage
	entered map[string][]books.Adjustment
	// laterStarts are those of the change's grants that have not begun.
	laterStarts map[ledger.Account][]policy.Instant
	// unrecorded are entries of the log that the ledger may lack. They count both before the change and after it.
	unrecorded []*ledgerv1.Entry
	// repaid is what statements that are not yet emitted ask of later windows.
	repaid map[books.Opening]int64
	// overdraws is set by Effects, and describes the windows whose balance the change takes further below 0 than overdrawnBefore.
	overdraws       []string
	overdrawnBefore overdrafts
	// resettlement is nil unless the change corrects a call.
	resettlement *restate.Resettlement
	// corrections are the usage corrections that the change's restatements came across.
	corrections corrections
	// pending is the usage that a biller has still to restate without the change, by tenant. It counts only before the change,
	// since the change's own restatements take its place.
	pending map[string]map[ledger.AccountWindow][]books.DayUsage
	// asPosted, unless it is nil, picks the closed periods that count before the change as they were posted, and not as they come to now.
	asPosted func(tenant string, end policy.Instant) bool

	// Refusals say which usage could not be restated, and so would stay under its recorded terms.
	Refusals []error
	// Warnings are for the person who makes the change. Effects may add some.
	Warnings []string
}

// Effect is what a change does to one of a tenant's periods, in one currency.
type Effect struct {
	Tenant                 string
	PeriodStart, PeriodEnd policy.Instant
	// Closed marks a period that has a close, and so gets the difference as an adjustment.
	Closed        bool
	Currency      string
	Before, After money.Amount
	// EarnedBefore and EarnedAfter are what the period turns into revenue of what was paid for grants. That is no part of its amount.
	EarnedBefore, EarnedAfter money.Amount
}

func (e Effect) movesNothing() bool {
	return e.Before.Equal(e.After) && e.EarnedBefore.Equal(e.EarnedAfter)
}

// earnedClause is the end of a sentence about the effect, and is empty if what is earned stays the same.
func (e Effect) earnedClause() string {
	if e.EarnedBefore.Equal(e.EarnedAfter) {
		return ""
	}
	return fmt.Sprintf(", with what it earns going from %s to %s", e.EarnedBefore, e.EarnedAfter)
}

func earnedBy(lines []event.Line) (earned money.Amount) {
	for _, line := range lines {
		earned = earned.Add(line.Earned)
	}
	return earned
}

// NewChange returns a change of nothing.
func (b *Biller) NewChange(ctx context.Context) (*Change, error) {
	if err := b.config.CatchUp(ctx); err != nil {
		return nil, err
	}
	if b.config.History.Latest() == nil {
		return nil, errNoRelease
	}
	return b.emptyChange(), nil
}

func (b *Biller) emptyChange() *Change {
	return &Change{
		biller: b, history: b.config.History, from: map[string]policy.Instant{}, to: map[string]policy.Instant{}, until: b.now(),
		usage: map[string]map[ledger.AccountWindow][]books.DayUsage{}, entered: map[string][]books.Adjustment{}, corrections: corrections{},
	}
}

func (c *Change) touch(tenant string, at policy.Instant) {
	if earliest, ok := c.from[tenant]; !ok || at < earliest {
		c.from[tenant] = at
	}
	c.to[tenant] = max(c.to[tenant], at, c.biller.now())
	c.until = max(c.until, c.to[tenant])
}

// AddEntry adds an entry that the ledger does not have, and none of whose charges repeats another.
func (c *Change) AddEntry(e *ledgerv1.Entry) error {
	tenant := e.GetTenant()
	c.touch(tenant, policy.Instant(e.GetTimeUs()))
	if e.GetAdjustment().GetAmount() != "" {
		entered, err := adjustmentOf(e)
		c.entered[tenant] = append(c.entered[tenant], entered.Adjustment)
		return err
	}
	for _, charge := range e.GetCharges() {
		if charge.GetShadow() || charge.GetTenant() != tenant {
			continue
		}
		if c.usage[tenant] == nil {
			c.usage[tenant] = map[ledger.AccountWindow][]books.DayUsage{}
		}
		u := dayUsageOf(charge)
		c.usage[tenant][u.AccountWindow] = withDays(c.usage[tenant][u.AccountWindow], u)
		// A settlement's restatement has a later time than the day that it charges.
		if e.GetAdjustment().GetRestates() {
			c.touch(tenant, c.history.PeriodOfDay(tenant, u.Day).Start)
		}
	}
	return nil
}

// room returns what the change's entries add to what each account has left, in windows that have not ended.
func (c *Change) room() map[ledger.Account]int64 {
	room, now := map[ledger.Account]int64{}, c.biller.now()
	for sign, usage := range map[int64]map[string]map[ledger.AccountWindow][]books.DayUsage{1: c.usage, -1: c.pending} {
		for _, windows := range usage {
			for w, days := range windows {
				for i := 0; i < len(days) && w.Window.End > now; i++ {
					room[w.Account] += sign * (days[i].Granted - days[i].Used)
				}
			}
		}
	}
	return room
}

func dayUsageOf(charge *ledgerv1.Charge) books.DayUsage {
	return books.DayUsage{
		AccountWindow: ledger.AccountWindowOf(charge), Day: policy.Day(charge.GetDay()),
		Usage:  ledger.Usage{Terms: ledger.TermsOf(charge), Used: charge.GetUnits(), Granted: charge.GetGranted()},
		Priced: breakdown.Of(charge),
	}
}

// unrecordedUsage returns each charge of the unrecorded entries once, with its entry as its one range.
func (c *Change) unrecordedUsage() map[ledger.AccountWindow][]books.DayUsage {
	type named struct {
		ledger.AccountWindow
		tally string
	}
	usage, seen := map[ledger.AccountWindow][]books.DayUsage{}, map[named]bool{}
	for _, e := range c.unrecorded {
		for _, charge := range e.GetCharges() {
			u := dayUsageOf(charge)
			if key := (named{u.AccountWindow, charge.GetTally().GetName()}); !seen[key] && !u.Shadow && u.Tenant == e.GetTenant() {
				u.Ranges = []event.Range{{Stream: e.GetStream(), FirstSeq: e.GetSeq(), LastSeq: e.GetSeq()}}
				usage[u.AccountWindow], seen[key] = append(usage[u.AccountWindow], u), true
			}
		}
	}
	return usage
}

// notAmong leaves out the unrecorded usage that a window's stored days turn out to have.
func notAmong(stored, unrecorded []books.DayUsage) []books.DayUsage {
	return slices.DeleteFunc(unrecorded, func(u books.DayUsage) bool {
		entry := u.Ranges[0]
		return slices.ContainsFunc(stored, func(day books.DayUsage) bool {
			return slices.ContainsFunc(day.Ranges, func(r event.Range) bool { return r.Stream == entry.Stream && r.LastSeq >= entry.LastSeq })
		})
	})
}

// withDays adds usage to that of a window's days.
func withDays(days []books.DayUsage, more ...books.DayUsage) []books.DayUsage {
	for _, u := range more {
		if i := slices.IndexFunc(days, func(d books.DayUsage) bool { return d.Day == u.Day && d.Terms == u.Terms }); i >= 0 {
			days[i].Used, days[i].Granted = days[i].Used+u.Used, days[i].Granted+u.Granted
			days[i].Priced = breakdown.Add(days[i].Priced, 1, u.Priced...)
		} else {
			u.Priced = slices.Clone(u.Priced)
			days = append(days, u)
		}
	}
	return days
}

// AddRecords adds tenant records, with the restatements that a biller would make for them. Call it at most once.
func (c *Change) AddRecords(ctx context.Context, records ...policy.TenantRecord) error {
	c.history = c.history.Clone()
	var added []restate.Record
	for _, r := range records {
		if err := c.history.AddRecord(r); err != nil {
			return err
		}
		added = append(added, restate.Record{Tenant: policy.Normalize(r.Tenant), At: r.At, Signed: c.biller.now()})
		c.touch(policy.Normalize(r.Tenant), r.At)
		c.touch(policy.Normalize(r.Tenant), c.biller.now())
		if start, waits := c.history.CalendarStart(r); waits {
			c.touch(policy.Normalize(r.Tenant), start)
		}
	}
	return c.addRestatementsFor(ctx, added)
}

// addRestatementsFor adds what a biller would restate for records that the change's history has.
func (c *Change) addRestatementsFor(ctx context.Context, records []restate.Record) error {
	due, err := c.restater().DueFor(ctx, records)
	if err == nil {
		_, err = c.addRestatements(ctx, due.Scopes)
	}
	if err != nil {
		return err
	}
	pending, err := c.pendingFor(ctx, records)
	if err != nil {
		return err
	}
	return c.readPending(ctx, pending)
}

// pendingFor finds what earlier records have left for a biller to restate, as far back as new records reach.
func (c *Change) pendingFor(ctx context.Context, records []restate.Record) (map[string]*restate.Scope, error) {
	absent := slices.Clone(records)
	for i := range absent {
		absent[i].Absent = true
	}
	due, err := c.biller.restater().DueFor(ctx, absent)
	return due.Scopes, err
}

// readPending works out how the scopes would be restated without the change, so that it is not taken for the change's doing.
func (c *Change) readPending(ctx context.Context, scopes map[string]*restate.Scope) error {
	before := c.biller.emptyChange()
	_, err := before.addRestatements(ctx, scopes)
	for tenant, at := range before.from {
		c.touch(tenant, at)
	}
	c.pending = before.usage
	return err
}

func (c *Change) restater() restate.Restater {
	if c.resettlement != nil {
		return restate.Restater{History: c.history, Ledger: c.resettlement.AddedTo(c.biller.entries)}
	}
	return restate.Restater{History: c.history, Ledger: c.biller.entries}
}

// addRestatements returns the scopes that lack any.
func (c *Change) addRestatements(ctx context.Context, scopes map[string]*restate.Scope) (map[string]*restate.Scope, error) {
	lacking := map[string]*restate.Scope{}
	for _, tenant := range slices.Sorted(maps.Keys(scopes)) {
		outcome, err := c.restater().Run(ctx, *scopes[tenant], func(e *ledgerv1.Entry) error {
			lacking[tenant] = scopes[tenant]
			return c.AddEntry(e)
		})
		if err != nil {
			return nil, err
		}
		if outcome.Refused != nil {
			c.Refusals = append(c.Refusals, outcome.Refused)
		}
		for _, correction := range outcome.Corrections {
			c.corrections[correction.AccountWindow] = append(c.corrections[correction.AccountWindow], correction)
		}
		if outcome.Unmoved > 0 {
			c.Warnings = append(c.Warnings, fmt.Sprintf(
				"tenant %q has top-ups or usage corrections (%d) to a quota that it no longer has at their time. They stay as they were; enter them again with `adjust`",
				tenant, outcome.Unmoved))
		}
	}
	return lacking, nil
}

// Effects lists the amounts that would change, billed or earned, by tenant, period and currency. An open period has the whole of its fee.
func (c *Change) Effects(ctx context.Context) ([]Effect, error) {
	var effects []Effect
	c.overdraws, c.overdrawnBefore = nil, overdrafts{}
	for tenants := range slices.Chunk(slices.Sorted(maps.Keys(c.from)), max(1, c.biller.config.PageSize/5)) {
		before, overdrawnBefore, err := c.amounts(ctx, c.unchanged(), tenants, c.asPosted)
		if err != nil {
			return nil, err
		}
		after, overdrawn, err := c.amounts(ctx, c, tenants, nil)
		if err != nil {
			return nil, err
		}
		maps.Copy(c.overdrawnBefore, overdrawnBefore)
		c.overdraws = append(c.overdraws, overdrawn.deeperThan(overdrawnBefore, c.corrections)...)
		both := maps.Clone(before)
		maps.Copy(both, after)
		for key, e := range both {
			e.Before, e.After = before[key].After.In(e.Currency), after[key].After.In(e.Currency)
			e.EarnedBefore, e.EarnedAfter = before[key].EarnedAfter.In(e.Currency), after[key].EarnedAfter.In(e.Currency)
			if !e.movesNothing() {
				effects = append(effects, e)
			}
		}
	}
	for _, overdraw := range c.overdraws[:min(len(c.overdraws), maxRefusals)] {
		if warning := overdraw + "; " + undoTheCorrection; !slices.Contains(c.Warnings, warning) {
			c.Warnings = append(c.Warnings, warning)
		}
	}
	slices.SortFunc(effects, func(a, b Effect) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.PeriodStart, b.PeriodStart), cmp.Compare(a.Currency, b.Currency))
	})
	return effects, nil
}

// unchanged returns the ledger as it is without the change.
func (c *Change) unchanged() *Change {
	return &Change{biller: c.biller, history: c.biller.config.History, unrecorded: c.unrecorded, usage: c.pending}
}

type effectKey struct {
	tenant, currency string
	start            policy.Instant
}

// amounts returns, as each effect's After and EarnedAfter, what the periods that c touches come to in a state of the ledger.
// It also returns their overdrawn windows.
func (c *Change) amounts(ctx context.Context, state *Change, tenants []string, asPosted func(string, policy.Instant) bool) (map[effectKey]Effect, overdrafts, error) {
	from := map[string]policy.Period{}
	for _, tenant := range tenants {
		// A change of period moves days from one bill to another, so both states start with the earlier of their periods.
		at := c.from[tenant]
		from[tenant] = state.history.Period(tenant, min(c.history.Period(tenant, at).Start, c.biller.config.History.Period(tenant, at).Start))
	}
	bills, err := state.readBills(ctx, tenants, from, c.until.Add(longestPeriod))
	if err != nil {
		return nil, nil, err
	}
	amounts, overdrawn := map[effectKey]Effect{}, overdrafts{}
	for _, bill := range bills {
		maps.Copy(overdrawn, bill.overdrawn)
		for _, p := range bill.periods {
			add := func(currency string, amount, earned money.Amount) {
				key := effectKey{bill.tenant, currency, p.Start}
				amounts[key] = Effect{
					Tenant: bill.tenant, PeriodStart: p.Start, PeriodEnd: p.End, Closed: len(p.postings) > 0,
					Currency: currency, After: amounts[key].After.Add(amount), EarnedAfter: amounts[key].EarnedAfter.Add(earned),
				}
			}
			switch {
			case p.Start > c.to[bill.tenant]:
			case len(p.postings) > 0 && asPosted != nil && asPosted(bill.tenant, p.End):
				for _, posting := range p.postings {
					add(posting.Currency, posting.Total, earnedBy(posting.Lines))
				}
			default:
				in, _ := bill.input(p)
				for _, line := range bill.lines(p, in) {
					add(line.Currency, line.Amount, line.Earned)
				}
			}
		}
	}
	return amounts, overdrawn, nil
}
