package sim

import (
	"cmp"
	"context"
	"slices"

	"quotaledger/internal/repayment"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// projection is what ClickHouse keeps: the highest totals of each running tally, and the earliest
// charge of each name.
type projection struct {
	watermark policy.Instant
	windows   []*accountTallies
	byAccount map[ledger.AccountWindow]*accountTallies
}

// accountTallies holds the tallies of one account in one window.
type accountTallies struct {
	ledger.AccountWindow
	tallies []tally
	places  map[tallyID]int
	// touched is when it last got a tally.
	touched policy.Instant
	// unseen is when it last got a tally that Redis may not have counted.
	unseen policy.Instant
	// degraded is when it last got a tally that was admitted without Redis.
	degraded policy.Instant
	repays   bool
}

type tallyID struct {
	name, stream string
	firstSeq     uint64
}

type tally struct {
	entry           *ledgerv1.Entry
	charge          *ledgerv1.Charge
	spent, refunded int64
	touched         policy.Instant
	// latest is the time of the entry that came last.
	latest policy.Instant
}

// progress is how much of a stream the ledger has.
type progress struct {
	recorded map[uint64]bool
	// complete is how many entries it has without a gap.
	complete, highest uint64
	abandonedAt       policy.Instant
	abandonedSeq      uint64
}

func (w *world) streamNamed(name string) *stream {
	if i := slices.IndexFunc(w.streams, func(s *stream) bool { return s.name == name }); i >= 0 {
		return w.streams[i]
	}
	return nil
}

func (w *world) insert(records []record) {
	for _, r := range records {
		if a := r.operation.GetAbandonment(); a != nil {
			s := w.streamNamed(a.GetStream())
			s.abandonedAt, s.abandonedSeq = max(s.abandonedAt, policy.Instant(r.operation.GetTimeUs())), max(s.abandonedSeq, a.GetHighestSeq(), a.GetLastSeq())
			w.log("stream %s is abandoned at entry %d", s.name, s.abandonedSeq)
			w.reached("abandonments")
			if s.lost {
				w.disturb(w.now)
			}
		}
		if r.entry == nil {
			continue
		}
		for _, charge := range r.entry.GetCharges() {
			w.ledger.talliesOf(ledger.AccountWindowOf(charge)).add(r.entry, charge, w.now)
		}
		if s := w.streamNamed(r.entry.GetStream()); s != nil && s.note(r.entry.GetSeq()) {
			w.reached("entries delivered again")
		}
	}
}

// note records that the ledger has an entry, and reports whether it had it already.
func (p *progress) note(seq uint64) bool {
	if p.has(seq) {
		return true
	}
	if p.recorded == nil {
		p.recorded = map[uint64]bool{}
	}
	p.recorded[seq], p.highest = true, max(p.highest, seq)
	for p.recorded[p.complete+1] {
		p.complete++
		delete(p.recorded, p.complete)
	}
	return false
}

func (p *progress) has(seq uint64) bool { return seq <= p.complete || p.recorded[seq] }

// row is the stream as the ledger describes it.
func (s *stream) row() ledger.Stream {
	timeOf := func(seq uint64) policy.Instant {
		if seq == 0 {
			return 0
		}
		return policy.Instant(s.entries[seq-1].GetTimeUs())
	}
	row := ledger.Stream{
		Name: s.name, Kind: ledger.EnforcerStream, Region: region, HighestSeq: s.highest, LastTime: timeOf(s.highest),
		Closed: s.closed && s.highest > 0 && s.highest == uint64(len(s.entries)), AbandonedAt: s.abandonedAt, AbandonedSeq: s.abandonedSeq,
	}
	for seq := s.complete + 1; seq < s.highest; seq++ {
		switch {
		case s.has(seq):
		case seq == 1 || s.has(seq-1):
			row.Gaps = append(row.Gaps, ledger.Gap{First: seq, Last: seq})
		default:
			row.Gaps[len(row.Gaps)-1].Last = seq
		}
	}
	row.CompleteTime = row.LastTime
	if gaps := row.OpenGaps(); len(gaps) > 0 {
		row.CompleteTime = timeOf(gaps[0].First - 1)
	}
	return row
}

func (p *projection) talliesOf(a ledger.AccountWindow) *accountTallies {
	b := p.byAccount[a]
	if b == nil {
		if p.byAccount == nil {
			p.byAccount = map[ledger.AccountWindow]*accountTallies{}
		}
		b = &accountTallies{AccountWindow: a, places: map[tallyID]int{}}
		p.byAccount[a], p.windows = b, append(p.windows, b)
	}
	return b
}

func earlier(a, b *ledgerv1.Entry) bool {
	return cmp.Or(cmp.Compare(a.GetTimeUs(), b.GetTimeUs()), cmp.Compare(a.GetStream(), b.GetStream()), cmp.Compare(a.GetSeq(), b.GetSeq())) < 0
}

func (b *accountTallies) add(entry *ledgerv1.Entry, charge *ledgerv1.Charge, now policy.Instant) {
	t := charge.GetTally()
	id, next := tallyID{name: t.GetName()}, tally{entry, charge, t.GetSpent(), t.GetRefunded(), now, policy.Instant(entry.GetTimeUs())}
	if id.name == "" {
		id.stream, id.firstSeq = entry.GetStream(), t.GetFirstSeq()
	}
	b.touched, b.repays = now, b.repays || charge.GetTerms().GetRepay()
	if charge.GetApproximate() {
		b.degraded = now
	}
	if charge.GetEpoch() == 0 || charge.GetApproximate() || charge.GetGranted() != 0 || entry.GetSettlement() != nil {
		b.unseen = now
	}
	switch i, known := b.places[id]; {
	case !known:
		b.places[id], b.tallies = len(b.tallies), append(b.tallies, next)
	case id.name == "":
		b.tallies[i].spent, b.tallies[i].refunded = max(b.tallies[i].spent, next.spent), max(b.tallies[i].refunded, next.refunded)
		b.tallies[i].touched, b.tallies[i].latest = now, next.latest
	case earlier(entry, b.tallies[i].entry):
		b.tallies[i] = next
	}
}

func (p *projection) total(a ledger.AccountWindow, epoch ledger.Epoch) clickhouse.Total {
	return p.totalOf(clickhouse.CounterEpoch{AccountWindow: a, Epoch: epoch})
}

func (p *projection) totalOf(c clickhouse.CounterEpoch) (total clickhouse.Total) {
	for _, t := range p.talliesOf(c.AccountWindow).tallies {
		total.Add(c, ledger.Epoch(t.charge.GetEpoch()), t.spent-t.refunded)
		total.Granted += t.charge.GetGranted()
		if t.entry.GetDecision() == nil && t.entry.GetSettlement() == nil {
			total.Written += t.spent - t.refunded
		}
	}
	return total
}

func (p *projection) statement(a ledger.AccountWindow) ledger.Statement {
	return ledger.NewStatement(a, p.usage(a), p.repaid(a))
}

func (p *projection) usage(a ledger.AccountWindow) (usage []ledger.Usage) {
	for _, t := range p.talliesOf(a).tallies {
		terms := ledger.TermsOf(t.charge)
		i := slices.IndexFunc(usage, func(u ledger.Usage) bool { return u.Terms == terms })
		if i < 0 {
			i, usage = len(usage), append(usage, ledger.Usage{Terms: terms})
		}
		usage[i].Used += t.spent - t.refunded
		usage[i].Granted += t.charge.GetGranted()
		if t.charge.GetApproximate() {
			usage[i].Approximate += t.spent - t.refunded
		}
	}
	return usage
}

// repaid applies the product's rule. The model works repayment out for itself, and audit holds the two equal.
func (p *projection) repaid(a ledger.AccountWindow) int64 {
	var forecast repayment.Forecast
	for _, b := range p.windows {
		if b.Account == a.Account && b.Window.End <= a.Window.Start {
			for _, u := range p.usage(b.AccountWindow) {
				forecast.AddUsage(b.Window, u)
			}
		}
	}
	units, _ := forecast.Repaid(a.Window.Start)
	return units
}

// ledgerLink is one process's connection to ClickHouse.
type ledgerLink struct {
	*world
	process *process
}

func query[T any](l ledgerLink, risk float64, answer func() T) (T, error) {
	return reach(l.world, l.process, clickHouse, risk, func() (T, error) { return answer(), nil })
}

func (l ledgerLink) OpenStreams(_ context.Context, named ...string) ([]ledger.Stream, error) {
	return query(l, 0.5, func() (rows []ledger.Stream) {
		for _, s := range l.streams {
			if row := s.row(); (s.highest > 0 || s.abandonedAt > 0) && (!row.Ended() || slices.Contains(named, s.name)) {
				rows = append(rows, row)
			}
		}
		return rows
	})
}

func (l ledgerLink) RaiseWatermark(_ context.Context, _ string, to policy.Instant) error {
	_, err := query(l, 0.5, func() bool {
		if previous := l.ledger.watermark; to > previous {
			l.ledger.watermark = to
			l.checkWatermark(previous)
		}
		return true
	})
	return err
}

func (l ledgerLink) Watermark(context.Context, string) (policy.Instant, error) {
	return query(l, 0.5, func() policy.Instant { return l.ledger.watermark })
}

func (l ledgerLink) Totals(_ context.Context, _ string, counters []clickhouse.CounterEpoch) ([]clickhouse.Total, error) {
	var readAt policy.Instant
	totals, err := query(l, 3, func() (totals []clickhouse.Total) {
		for _, c := range counters {
			totals = append(totals, l.ledger.totalOf(c))
		}
		readAt = l.now
		return totals
	})
	l.model.noteTotals(l.process, readAt)
	l.maybeAnswerSlowly()
	return totals, err
}

// maybeAnswerSlowly stands for a busy ClickHouse, which now and then takes long over an answer.
func (l ledgerLink) maybeAnswerSlowly() {
	if l.faulty && l.scenario.slowQuery > 0 && l.chance(0.5) {
		slow := l.between(0, l.scenario.slowQuery)
		l.disturb(l.now.Add(slow))
		l.sleep(slow)
	}
}

func (l ledgerLink) Repaid(_ context.Context, accounts []ledger.AccountWindow) ([]clickhouse.Repayment, error) {
	return query(l, 1, func() (repayments []clickhouse.Repayment) {
		for _, a := range accounts {
			repayments = append(repayments, clickhouse.Repayment{Units: l.ledger.repaid(a), Known: a.Window.Start <= l.ledger.watermark})
		}
		return repayments
	})
}

func (l ledgerLink) Touched(ctx context.Context, since clickhouse.Cursor, endsAfter policy.Instant) ([]clickhouse.Touch, clickhouse.Cursor, error) {
	return l.Touches(ctx, since, clickhouse.TouchFilter{EndsAfter: endsAfter})
}

func (l ledgerLink) NothingNew(_ context.Context, since clickhouse.Cursor) (bool, error) {
	return query(l, 0.5, func() bool {
		return !slices.ContainsFunc(l.worlds(), func(w *world) bool { return len(w.ledger.accounts(policy.Instant(since), 0)) > 0 })
	})
}

func (l ledgerLink) Touches(_ context.Context, since clickhouse.Cursor, filter clickhouse.TouchFilter) ([]clickhouse.Touch, clickhouse.Cursor, error) {
	l.maybeAnswerSlowly()
	next := since
	touches, err := query(l, 0.5, func() (touches []clickhouse.Touch) {
		next = clickhouse.Cursor(l.now.Add(-l.scenario.touchOverlap))
		for _, w := range l.worlds() {
			if w == l.world || l.scenario.prepaid != nil {
				touches = append(touches, w.touches(policy.Instant(since), filter)...)
			}
		}
		return touches
	})
	return touches, next, err
}

func (w *world) touches(since policy.Instant, filter clickhouse.TouchFilter) (touches []clickhouse.Touch) {
	for _, a := range w.ledger.accounts(since, filter.EndsAfter) {
		b := w.ledger.talliesOf(a)
		touch := clickhouse.Touch{AccountWindow: a, Unseen: b.unseen >= since, Repays: b.repays, Degraded: b.degraded > 0 && b.degraded >= since, From: policy.Forever}
		for _, t := range b.tallies {
			if t.touched >= since && t.charge.GetGranted() != 0 {
				touch.From = 0
			} else if t.touched >= since {
				touch.From = min(touch.From, max(a.Window.Start, ledger.TermsOf(t.charge).Since))
			}
		}
		touch.Routine = filter.RoutineAfter != 0 && !touch.Unseen && !touch.Repays && !slices.ContainsFunc(b.tallies, func(t tally) bool {
			return t.touched >= since && (t.latest <= filter.RoutineAfter || ledger.Epoch(t.charge.GetEpoch()) >= ledger.FirstUnconfirmed ||
				w.streamNamed(t.entry.GetStream()) == nil || w.streamNamed(t.entry.GetStream()).abandonedAt != 0)
		})
		if !touch.Routine || filter.WithRoutine {
			touches = append(touches, touch)
		}
	}
	return touches
}

func (l ledgerLink) OpenWindows(_ context.Context, at policy.Instant) ([]ledger.AccountWindow, error) {
	return query(l, 5, func() []ledger.AccountWindow { return l.ledger.accounts(0, at) })
}

func (p *projection) accounts(touchedSince, endsAfter policy.Instant) (accounts []ledger.AccountWindow) {
	for _, b := range p.windows {
		if len(b.tallies) > 0 && b.touched >= touchedSince && b.Window.End > endsAfter {
			accounts = append(accounts, b.AccountWindow)
		}
	}
	return accounts
}
