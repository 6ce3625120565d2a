package billingsim

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"quotaledger/billing"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	"quotaledger/test/billingsim/memory"
	"quotaledger/test/billingsim/model"
)

// mostCloses is how many closes may follow each other before one finds nothing to do. The second looks for restatements that raced.
const mostCloses = 4

// compareAll lets everything be recorded and billed, and then compares all that has closed with the model.
func (w *world) compareAll() {
	w.trace("the books are brought up to date")
	biller := w.rng.IntN(len(w.billers))
	if w.chance(0.5) {
		// What waits is overtaken by a whole close first.
		w.recordAll()
		if p := w.startClose(biller); p != nil {
			p.finish()
		}
	}
	for len(w.running) > 0 {
		// One that crashes here gets no chance to mend what it did.
		if p := pick(w, w.running...); w.chance(0.5) {
			p.finish()
		} else if p.run(int(w.upTo(12))) && w.chance(0.3) {
			p.kill()
		}
	}
	w.recordAll()
	for closes, writes := 0, -1; writes != w.writes; closes++ {
		if writes = w.writes; closes == mostCloses {
			w.fail("Everything ends", "%d closes in a row each found more to do", closes)
		}
		w.startClose(biller).finish()
	}
	for _, t := range w.tenants {
		books := w.books(t)
		w.compareStatements(t, books.Statements())
		w.compareGrants(t, books)
		w.compareBills(t, books)
	}
	w.comparedAt = w.writes + len(w.written)
}

// isUpToDate reports whether nothing was written since the last comparison.
func (w *world) isUpToDate() bool { return w.comparedAt == w.writes+len(w.written) }

func spanOf(start, end policy.Instant) model.Span {
	return model.Span{Start: model.Time(start), End: model.Time(end)}
}

func spelled(s model.Span) string {
	return fmt.Sprintf("%s to %s", policy.Instant(s.Start), policy.Instant(s.End))
}

func accountOf(w event.Window) model.Account {
	return model.Account{Quota: w.Limit, App: strings.TrimPrefix(w.Subject, "app=")}
}

// minor returns an amount in the currency's minor unit.
func (w *world) minor(a money.Amount) int64 {
	exact := a.Rat()
	for range w.policy.Digits {
		exact.Mul(exact, big.NewRat(10, 1))
	}
	if !exact.IsInt() {
		w.fail("Amounts are rounded", "%s %s", a, w.policy.Currency)
	}
	return exact.Num().Int64()
}

func (w *world) compareStatements(t *tenant, statements map[model.Window]model.Statement) {
	type totals struct {
		model.Split
		Granted, Repaid, Credited, ToRepay int64
	}
	got := map[model.Window]totals{}
	for _, s := range memory.Emitted[*event.Statement](w.tables) {
		if of := (model.Window{Account: accountOf(s.Window), Span: spanOf(s.WindowStart, s.WindowEnd)}); s.Tenant == t.name {
			got[of] = totals{model.Split(s.Split), s.Granted, s.Repaid, s.Credited, got[of].ToRepay + s.RepayUnits}
		}
	}
	for _, of := range slices.SortedFunc(maps.Keys(got), model.Window.Compare) {
		if _, known := statements[of]; !known {
			// Everything in it was restated or voided.
			statements[of] = model.Statement{Repaid: got[of].Repaid}
		}
	}
	for _, of := range slices.SortedFunc(maps.Keys(statements), model.Window.Compare) {
		s := statements[of]
		want := totals{s.Split, s.Granted, s.Repaid, s.Credited, s.ToRepay}
		if _, closed := got[of]; !closed && want == (totals{Repaid: s.Repaid}) || of.End > model.Time(w.watermark) {
			continue
		}
		if got[of] != want {
			w.fail("Statements follow the facts", "%s, %v, %s has %+v; the model has %+v", t.name, of.Account, spelled(of.Span), got[of], want)
		}
		if s.Prorated {
			w.happened("prorated window")
		}
		if s.Included+s.Borrowed+s.Overage+s.Excess > 1<<53 {
			w.happened("window past 2^53")
		}
		if s.Outlasted {
			w.happened("window that outlasts its quota's shape")
		}
	}
}

func (w *world) compareBills(t *tenant, books *model.Books) {
	got := map[model.Span]model.Lines{}
	for _, p := range memory.Emitted[*event.Posting](w.tables) {
		if p.Tenant != t.name {
			continue
		}
		period := spanOf(p.PeriodStart, p.PeriodEnd)
		if got[period] == nil {
			got[period] = model.Lines{}
		}
		for _, line := range p.Lines {
			w.addLine(got[period], line)
		}
	}
	earned, statements := books.Earned(), books.Statements()
	for _, bill := range joinAcross(w.closedPeriods(t, books), books.Bills()) {
		if policy.Instant(bill.End).Add(grace) > w.watermark {
			break
		}
		want := model.Lines{}
		for item, line := range bill.Lines {
			w.addItem(want, item, line)
		}
		if lines := w.postedWithin(bill.Span, got); !maps.Equal(lines, want) || bill.Due && lines == nil {
			w.fail("Bills follow the facts", "%s, %s (closed: %t):\n posted %v\n  model %v", t.name, spelled(bill.Span), lines != nil, lines, want)
		}
		w.compareCreditLines(t, bill.Span, books.Quantities(bill.Span, statements), earned)
		for _, rule := range slices.Compact(slices.Sorted(slices.Values(bill.Rules))) {
			w.happened("bill with " + rule)
		}
	}
}

func (w *world) addLine(to model.Lines, line event.Line) {
	item, units := model.Item{Kind: string(line.Kind), Plan: line.Plan, Quota: line.Limit}, line.Units
	switch line.Kind {
	case event.Credit, event.Debit:
		item.Reference, units = line.Reference, 0
	case event.Minimum:
		item.Plan = ""
	}
	if line.Subkind == event.Purchase {
		item.Quota = ""
	}
	w.addItem(to, item, model.Line{Units: units, Amount: w.minor(line.Amount)})
}

// addItem adds to some lines. Those of a quota that ever counts money become one, since only their sum is exact.
func (w *world) addItem(to model.Lines, item model.Item, line model.Line) {
	if w.policy.CountsMoney(item.Quota) {
		item, line.Units = model.Item{Kind: "spend", Quota: item.Quota}, 0
	}
	to.Add(item, line.Units, line.Amount)
}

func (w *world) isClosed(tenant string, at policy.Instant) bool {
	return slices.ContainsFunc(memory.Emitted[*event.Posting](w.tables), func(p *event.Posting) bool {
		return p.Tenant == tenant && p.PeriodStart <= at && at < p.PeriodEnd
	})
}

// checkEvent checks an event as it is committed.
func (p *process) checkEvent(e event.Event) {
	p.trace("%s emits %s %+v", p.name, e.Type(), e.Data)
	if p.emitted[e.ID()] {
		p.fail("A close never changes", "%s was emitted again: %+v", e.ID(), e.Data)
	}
	p.emitted[e.ID()] = true
	p.happened(string(e.Type()))
	switch data := e.Data.(type) {
	case *event.Posting:
		p.tenant(data.Tenant).inUse = true
		p.checkEnded(data.PeriodEnd, data.PeriodEnd.Add(grace))
		p.checkChain(data)
		p.checkPeriod(data)
	case *event.Statement:
		p.checkEnded(data.WindowEnd, data.WindowEnd)
		p.checkRepayment(data)
	}
}

func (p *process) checkEnded(end, due policy.Instant) {
	if due > p.watermark {
		p.fail("Nothing closes early", "what ends at %s closed at the watermark %s", end, p.watermark)
	}
	if held := p.tables.ImportingFrom(); held < end && !p.disturbed {
		p.fail("Nothing closes early", "what ends at %s closed during an import from %s", end, held)
	}
}

// checkChain demands that a close follow the tenant's last close, and an adjustment the period's last posting.
func (w *world) checkChain(next *event.Posting) {
	var last event.Posting
	for _, p := range memory.Emitted[*event.Posting](w.tables) {
		if p.Tenant == next.Tenant && (next.Revision == 1 && p.Revision == 1 || next.Revision > 1 && p.PeriodStart == next.PeriodStart) {
			last = *p
		}
	}
	var total money.Amount
	for _, line := range next.Lines {
		total = total.Add(line.Amount)
	}
	if next.PreviousDigest != last.Digest || next.ComputeDigest() != next.Digest || !total.Equal(next.Total) || next.Currency != w.policy.Currency && slices.ContainsFunc(next.Lines, needsCurrency) {
		w.fail("A close never changes", "%+v does not follow %+v", next, last)
	}
}

// needsCurrency is false only for the expiry of a gift.
func needsCurrency(line event.Line) bool {
	return line.Subkind != event.Expiry || !line.Earned.IsZero()
}

// checkRepayment checks which window repays what a statement borrowed, and makes that a fact for the model.
func (p *process) checkRepayment(s *event.Statement) {
	if s.RepayUnits == 0 {
		return
	}
	t, of := p.tenant(s.Tenant), s.AccountWindow()
	late := s.Revision > 1 || p.tables.Overtaken(of) || slices.ContainsFunc(memory.Emitted[*event.Statement](p.tables), func(next *event.Statement) bool {
		return next.AccountWindow().Account == of.Account && next.WindowStart == s.WindowEnd
	})
	if s.RepayWindowStart != s.WindowEnd && s.RepayWindowStart <= p.turnTaken {
		p.fail("Borrowed units are repaid", "%+v names a window that had begun", s)
	}
	// A biller that waited may have decided by what it knew earlier.
	if !p.disturbed {
		want := model.Time(s.WindowEnd)
		if late {
			p.happened("repayment from a window that has not begun")
			current, exists := p.books(t).WindowAt(s.Limit, model.Time(p.now))
			if want = current.End; !exists {
				want = model.Time(max(p.now+1, s.RepayWindowStart))
			}
		} else {
			p.happened("repayment from the next window")
		}
		if model.Time(s.RepayWindowStart) != want && (!late || want != model.Never) {
			p.fail("Borrowed units are repaid", "%+v, and not from the window at %s", s, policy.Instant(want))
		}
	}
	t.Repaid[model.Opening{Account: accountOf(s.Window), Start: model.Time(s.RepayWindowStart)}] += s.RepayUnits
}

type tenantPeriod struct {
	tenant string
	start  policy.Instant
}

// totals has the model's total of each period that has begun.
type totals map[tenantPeriod]int64

func (w *world) totals() totals {
	all := totals{}
	for _, t := range w.tenants {
		for _, bill := range w.books(t).Bills() {
			if start := policy.Instant(bill.Start); start <= w.now {
				all[tenantPeriod{t.name, start}] = bill.Lines.Total()
			}
		}
	}
	return all
}

// checkEffects compares the amounts that a command showed with the model's, from before it and now.
func (w *world) checkEffects(command string, effects []billing.Effect, before totals) {
	after, got, want := w.totals(), map[tenantPeriod][2]int64{}, map[tenantPeriod][2]int64{}
	for _, e := range effects {
		if e.Closed != w.isClosed(e.Tenant, e.PeriodStart) {
			w.fail("A command shows what it moves", "%s: %+v is wrong about the close", command, e)
		}
		// A period is also listed if only what it earns changes.
		if e.PeriodStart <= w.now && !e.Before.Equal(e.After) {
			got[tenantPeriod{e.Tenant, e.PeriodStart}] = [2]int64{w.minor(e.Before), w.minor(e.After)}
		}
	}
	for _, all := range []totals{before, after} {
		for period := range all {
			if before[period] != after[period] {
				want[period] = [2]int64{before[period], after[period]}
			}
		}
	}
	if w.long {
		got, want = byTenant(got), byTenant(want)
	}
	if !maps.Equal(got, want) {
		w.fail("A command shows what it moves", "%s showed %v; the model has %v", command, got, want)
	}
	if len(want) > 0 {
		w.happened("amounts shown by " + command)
	}
}

// checkRefusal demands that an adjustment be refused if it takes back more than there is, and only then.
func (w *world) checkRefusal(t *tenant, after *model.Tenant, err error) {
	before, overdraws := w.books(t).Statements(), false
	for of, s := range after.Work(w.span()).Statements() {
		overdraws = overdraws || s.LackingUnits > before[of].LackingUnits || s.LackingAllowance > before[of].LackingAllowance
	}
	if overdraws != (err != nil) {
		w.fail("Later calls are never free", "the adjustment overdraws: %t; its error: %v", overdraws, err)
	}
	if overdraws {
		w.happened("adjustment refused")
	}
}

// checkNothingIsLeft has the product look at the whole ledger afresh.
func (w *world) checkNothingIsLeft() {
	p, writes := w.newProcess("verify"), w.writes
	p.start(func() error {
		differences, err := p.Outdated(w.ctx)
		if w.must(err); w.ClickHouse != nil {
			edited, err := billing.Verify(w.ctx, w.ClickHouse)
			w.must(err)
			differences = append(differences, edited...)
		}
		if _, _, err = p.CloseWithEffects(w.ctx, billing.Closing{All: true}); err == nil && (len(differences) > 0 || w.writes != writes) {
			w.fail("Nothing is left undone", "closing everything again wrote %d entries and events; verify says %q", w.writes-writes, differences)
		}
		return err
	}).finish()
}
