package memory

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/internal/alert"
	"quotaledger/internal/breakdown"
	"quotaledger/internal/restate"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// billingTables is a billingstore.Books.
type billingTables struct{ access }

// visitAll visits what a read found. The ledger may change during the visits, as it may while a query's rows stream.
func visitAll[T any](found []T, err error, visit func(T) error) error {
	for i := 0; err == nil && i < len(found); i++ {
		err = visit(found[i])
	}
	return err
}

// Emitted returns the data of the events of one kind, in order.
func Emitted[T event.Data](l *Ledger) []T {
	var found []T
	for _, e := range l.Events {
		if data, ok := e.Data.(T); ok {
			found = append(found, data)
		}
	}
	return found
}

func (t billingTables) Progress(context.Context) (books.Progress, error) {
	err := t.before("Progress")
	return t.progress, err
}

func (t billingTables) Resume(_ context.Context, last books.Progress) (since, until books.Progress, err error) {
	err = t.before("Resume")
	t.stamp++
	return last, books.Progress{Inserted: t.stamp}, err
}

func (t billingTables) SaveProgress(_ context.Context, p books.Progress) error {
	if p.Inserted > t.progress.Inserted {
		t.progress = p
	}
	return nil
}

func (t billingTables) ChangedWindows(_ context.Context, since, until books.Progress, visit func(books.ChangedWindow) error) error {
	err := t.before("ChangedWindows")
	latest := map[ledger.AccountWindow]policy.Terms{}
	for _, r := range t.rows {
		for _, c := range r.Charges {
			if c.Shadow || r.stamp <= since.Inserted && (c.Window.End <= since.Windows || c.Window.End > until.Windows) {
				continue
			}
			if terms, known := latest[c.AccountWindow]; !known || terms.Compare(c.Terms) < 0 {
				latest[c.AccountWindow] = c.Terms
			}
		}
	}
	return visitAll(slices.SortedFunc(maps.Keys(latest), compareWindows), err, func(w ledger.AccountWindow) error {
		return visit(books.ChangedWindow{AccountWindow: w, PolicyVersion: latest[w].PolicyVersion, Plan: latest[w].Plan})
	})
}

func (t billingTables) Statements(_ context.Context, windows []ledger.AccountWindow) (books.Statements, error) {
	err := t.before("Statements")
	s := books.Statements{Closed: map[ledger.AccountWindow]books.Closed{}, Taken: map[books.Opening]bool{}, Repaid: map[books.Opening]int64{}}
	for _, revision := range Emitted[*event.Statement](t.Ledger) {
		w := revision.AccountWindow()
		if !slices.ContainsFunc(windows, func(wanted ledger.AccountWindow) bool {
			return wanted.Account == w.Account &&
				(w.Window.Start == wanted.Window.Start || w.Window.Start == wanted.Window.End || revision.RepayWindowStart == wanted.Window.Start)
		}) {
			continue
		}
		s.Closed[w] = books.Closed{Revision: revision.Revision, Totals: revision.Totals, RepayUnits: s.Closed[w].RepayUnits + revision.RepayUnits}
		s.Taken[books.Opening{Account: w.Account, Start: w.Window.Start}] = true
		s.Repaid[books.Opening{Account: w.Account, Start: revision.RepayWindowStart}] += revision.RepayUnits
	}
	return s, err
}

func (t billingTables) Overtaken(_ context.Context, windows []ledger.AccountWindow) (map[ledger.AccountWindow]bool, error) {
	err := t.before("Overtaken")
	overtaken := map[ledger.AccountWindow]bool{}
	for _, w := range windows {
		overtaken[w] = t.Ledger.Overtaken(w)
	}
	return overtaken, err
}

func (t billingTables) Alerts(_ context.Context, windows []ledger.AccountWindow) (map[ledger.AccountWindow][]alert.Raised, error) {
	err := t.before("Alerts")
	raised := map[ledger.AccountWindow][]alert.Raised{}
	for _, e := range t.Events {
		r := alert.Raised{At: e.Time}
		switch data := e.Data.(type) {
		case *event.Threshold:
			r.Threshold = *data
		case *event.LowBalance:
			r.Window = data.Window
		}
		if w := r.AccountWindow(); slices.Contains(windows, w) {
			r.ID = e.ID()
			raised[w] = append(raised[w], r)
		}
	}
	return raised, err
}

func (t billingTables) TopUps(_ context.Context, windows []ledger.AccountWindow) (map[ledger.AccountWindow][]alert.TopUp, error) {
	err := t.before("TopUps")
	topUps := map[ledger.AccountWindow][]alert.TopUp{}
	for _, w := range windows {
		used, granted := map[policy.Instant]int64{}, map[policy.Instant]int64{}
		for _, c := range t.tallies() {
			if c.AccountWindow == w {
				used[c.at] += c.Units
				granted[c.at] += c.Granted
			}
		}
		var before int64
		for _, at := range slices.Sorted(maps.Keys(used)) {
			if granted[at] != 0 {
				topUps[w] = append(topUps[w], alert.TopUp{At: at, Units: granted[at], UsedBefore: before})
			}
			before += used[at]
		}
	}
	return topUps, err
}

func (t billingTables) Changes(_ context.Context, since policy.Instant, visit func(books.Change)) error {
	if err := t.before("Changes"); err != nil {
		return err
	}
	days, amounts, records := map[string]policy.Day{}, map[string]policy.Instant{}, map[string]policy.Instant{}
	for _, r := range t.rows {
		if r.stamp <= since {
			continue
		}
		for _, c := range r.Charges {
			if !c.Shadow {
				keepLeast(days, c.Tenant, c.Day)
			}
		}
		if r.adjustment.GetAmount() != "" {
			keepLeast(amounts, r.Tenant, r.At)
		}
	}
	for _, r := range t.records {
		// Price corrections, grants and releases are in other tables.
		if r.stamp > since && !r.IsCorrection && r.Grant == "" && r.Release == 0 {
			keepLeast(records, r.Tenant, r.At)
		}
	}
	for _, tenant := range slices.Sorted(maps.Keys(days)) {
		visit(books.Change{Tenant: tenant, IsDay: true, Day: days[tenant]})
	}
	for _, times := range []map[string]policy.Instant{amounts, records} {
		for _, tenant := range slices.Sorted(maps.Keys(times)) {
			visit(books.Change{Tenant: tenant, At: times[tenant]})
		}
	}
	return nil
}

func keepLeast[T cmp.Ordered](least map[string]T, key string, value T) {
	if old, known := least[key]; !known || value < old {
		least[key] = value
	}
}

func (t billingTables) ActiveTenants(_ context.Context, since policy.Instant, visit func(string)) error {
	err := t.before("ActiveTenants")
	active := map[string]bool{}
	for _, r := range t.rows {
		if r.Kind == restate.Adjustment && r.At >= since || slices.ContainsFunc(r.Charges, func(c restate.Charge) bool { return !c.Shadow && c.Window.End > since }) {
			active[r.Tenant] = true
		}
	}
	return visitAll(slices.Sorted(maps.Keys(active)), err, func(tenant string) error { visit(tenant); return nil })
}

func (t billingTables) Chains(_ context.Context, tenants []string) (map[string]books.Chain, error) {
	err := t.before("Chains")
	chains := map[string]books.Chain{}
	for _, p := range Emitted[*event.Posting](t.Ledger) {
		if p.Revision == 1 && slices.Contains(tenants, p.Tenant) {
			chains[p.Tenant] = books.Chain{Number: p.Number, Digest: p.Digest, Start: min(p.PeriodStart, cmp.Or(chains[p.Tenant].Start, p.PeriodStart))}
		}
	}
	return chains, err
}

func (t billingTables) PostingsAfter(_ context.Context, tenants []string, after policy.Instant, visit func(books.Posted) error) error {
	err := t.before("PostingsAfter")
	var found []books.Posted
	for _, e := range t.Events {
		if p, ok := e.Data.(*event.Posting); ok && p.PeriodEnd > after && slices.Contains(tenants, p.Tenant) {
			found = append(found, books.Posted{Posting: *p, At: e.Time})
		}
	}
	slices.SortStableFunc(found, func(a, b books.Posted) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.PeriodStart, b.PeriodStart))
	})
	return visitAll(found, err, visit)
}

// adjustments returns the earliest entry with each id.
func (l *Ledger) adjustments() (found []books.Adjustment, err error) {
	for _, r := range l.rows {
		a := r.adjustment
		if r.Kind != restate.Adjustment || slices.ContainsFunc(found, func(f books.Adjustment) bool { return f.Tenant == r.Tenant && f.ID == a.GetId() }) {
			continue
		}
		amount, err := money.Parse(cmp.Or(a.GetAmount(), "0"))
		if err != nil {
			return nil, err
		}
		found = append(found, books.Adjustment{
			Tenant: r.Tenant, ID: a.GetId(), At: r.At, Actor: a.GetActor(), Reason: a.GetReason(),
			Limit: a.GetLimit(), Grant: a.GetGrant(), Usage: a.GetUsage(), Amount: amount, Currency: a.GetCurrency(),
		})
	}
	slices.SortFunc(found, func(a, b books.Adjustment) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.ID, b.ID)) })
	return found, nil
}

func (t billingTables) Entered(_ context.Context, tenants []string, since policy.Instant, visit func(books.Adjustment)) error {
	if err := t.before("Entered"); err != nil {
		return err
	}
	all, err := t.adjustments()
	for _, a := range all {
		if a.Amount.Sign() != 0 && a.At >= since && slices.Contains(tenants, a.Tenant) {
			visit(a)
		}
	}
	return err
}

func (t billingTables) Adjustment(_ context.Context, tenant, id string) (*books.Adjustment, error) {
	if err := t.before("Adjustment"); err != nil {
		return nil, err
	}
	all, err := t.adjustments()
	if i := slices.IndexFunc(all, func(a books.Adjustment) bool { return a.Tenant == tenant && a.ID == id }); i >= 0 {
		return &all[i], err
	}
	return nil, err
}

func (t billingTables) AdjustedSubject(_ context.Context, a books.Adjustment) (subject string, found bool, err error) {
	err = t.before("AdjustedSubject")
	for _, r := range t.rows {
		if r.Kind == restate.Adjustment && r.Tenant == a.Tenant && r.Reference == a.ID && len(r.Charges) > 0 {
			return r.Charges[0].Subject, true, err
		}
	}
	return "", false, err
}

func (t billingTables) Repaid(_ context.Context, tenants []string, _ policy.Instant) (map[books.Opening]int64, error) {
	err := t.before("Repaid")
	repaid := map[books.Opening]int64{}
	for _, s := range Emitted[*event.Statement](t.Ledger) {
		if s.RepayUnits != 0 && slices.Contains(tenants, s.Tenant) {
			repaid[books.Opening{Account: s.AccountWindow().Account, Start: s.RepayWindowStart}] += s.RepayUnits
		}
	}
	return repaid, err
}

func (t billingTables) Usage(_ context.Context, tenants []string, span policy.Window, visit func(books.DayUsage) error) error {
	err := t.before("Usage of days")
	var days []books.DayUsage
	for _, c := range t.tallies() {
		if c.Window.End <= span.Start || c.Window.Start >= span.End || !slices.Contains(tenants, c.Tenant) {
			continue
		}
		if n := len(days) - 1; n < 0 || days[n].AccountWindow != c.AccountWindow || days[n].Day != c.Day || days[n].Terms != c.Terms {
			days = append(days, books.DayUsage{AccountWindow: c.AccountWindow, Day: c.Day, Usage: ledger.Usage{Terms: c.Terms}})
		}
		day := &days[len(days)-1]
		day.Used, day.Granted, day.Priced = day.Used+c.Units, day.Granted+c.Granted, breakdown.Add(day.Priced, 1, c.Priced...)
		i := slices.IndexFunc(day.Ranges, func(r event.Range) bool { return r.Stream == c.stream })
		if i < 0 {
			i, day.Ranges = len(day.Ranges), append(day.Ranges, event.Range{Stream: c.stream, FirstSeq: c.seq})
		}
		day.Ranges[i].FirstSeq, day.Ranges[i].LastSeq = min(day.Ranges[i].FirstSeq, c.seq), max(day.Ranges[i].LastSeq, c.seq)
	}
	return visitAll(days, err, visit)
}
