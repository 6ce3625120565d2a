// Package memory answers a biller's reads from memory, as ClickHouse would. It holds no rule of billing.
package memory

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/internal/balances"
	"quotaledger/internal/billingstore"
	"quotaledger/internal/breakdown"
	"quotaledger/internal/restate"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/event"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Ledger is the tables. It is for one goroutine at a time.
type Ledger struct {
	// Watermark is that of the only region.
	Watermark policy.Instant
	// Events are those that billers committed, in order.
	Events []event.Event
	// Expiries are the entries of that kind that count, in order.
	Expiries []balances.Expiry

	// stamp stands for `inserted_at`. It counts the inserts, so a cursor reads each row once.
	stamp policy.Instant
	// rows are in the order of time, stream and sequence number.
	rows    []*row
	records []storedRecord
	// ended has the latest time in each stream of an import or an adjustment, and imports those that are running.
	ended    map[string]policy.Instant
	imports  map[string]ledger.Stream
	progress books.Progress
	// counted caches tallies until the next entry.
	counted []tally
}

// tally is a charge that counts.
type tally struct {
	*restate.Charge
	stream string
	seq    uint64
	at     policy.Instant
}

type row struct {
	restate.Entry
	stamp, sent policy.Instant
	adjustment  *ledgerv1.Adjustment
}

type storedRecord struct {
	restate.Record
	stamp policy.Instant
}

// New returns an empty ledger.
func New() *Ledger {
	return &Ledger{stamp: 1, ended: map[string]policy.Instant{}, imports: map[string]ledger.Stream{}}
}

// access is one process's connection.
type access struct {
	*Ledger
	before func(call string) error
}

// Stores returns the parts that ClickHouse serves. Each call begins with before, and fails if that does.
func (l *Ledger) Stores(before func(call string) error) billingstore.Stores {
	a := access{l, before}
	return billingstore.Stores{
		Books: billingTables{a}, Ledger: countTables{a}, Entries: entryTables{a}, Credit: creditTables{a},
	}
}

// Record stores entries, each of which must come once.
func (l *Ledger) Record(deliveries []clickhouse.Delivery) {
	l.stamp++
	for _, d := range deliveries {
		if m := d.GetMarker(); m != nil {
			delete(l.imports, d.GetStream())
			l.ended[d.GetStream()] = policy.Instant(d.GetTimeUs())
			if m.GetKind() == ledgerv1.MarkerKind_MARKER_KIND_OPEN && m.GetStreamKind() == ledgerv1.StreamKind_STREAM_KIND_IMPORT {
				span := policy.Window{Start: policy.Instant(m.GetSpanStartUs()), End: policy.Instant(m.GetSpanEndUs())}
				l.imports[d.GetStream()] = ledger.Stream{Name: d.GetStream(), Kind: ledger.ImportStream, Span: span}
			}
			continue
		}
		if e := d.GetAdjustment().GetExpires(); e != nil {
			name := event.GrantName{Tenant: d.GetTenant(), Limit: e.GetLimit(), Subject: e.GetSubject(), GrantID: e.GetGrantId()}
			l.recordExpiry(balances.Expiry{GrantName: name, Revision: e.GetRevision(), Units: e.GetUnits()})
			continue
		}
		r := &row{Entry: entryOf(d.Entry), stamp: l.stamp, sent: policy.InstantOf(d.SentAt), adjustment: d.GetAdjustment()}
		i, _ := slices.BinarySearchFunc(l.rows, r, func(a, b *row) int { return cmp.Or(cmp.Compare(a.At, b.At), compareIDs(a.ID, b.ID)) })
		l.rows, l.counted = slices.Insert(l.rows, i, r), nil
	}
}

// StoreRecord stores a tenant record, a price correction, a lasting grant or a release.
func (l *Ledger) StoreRecord(r restate.Record) {
	l.stamp++
	l.records = append(l.records, storedRecord{r, l.stamp})
}

// ImportingFrom returns the earliest usage of any running import, or Forever.
func (l *Ledger) ImportingFrom() policy.Instant {
	from := policy.Forever
	for _, s := range l.imports {
		from = min(from, s.Span.Start)
	}
	return from
}

// Overtaken reports whether a window got usage from an import or an adjustment that ended after it did, and after the next window got any.
func (l *Ledger) Overtaken(w ledger.AccountWindow) bool {
	var last policy.Instant
	firstOfNext := policy.Forever
	for _, c := range l.tallies() {
		switch {
		case c.Account != w.Account:
		case c.Window.Start == w.Window.Start:
			last = max(last, l.ended[c.stream])
		case c.Window.Start == w.Window.End:
			firstOfNext = min(firstOfNext, l.ended[c.stream])
		}
	}
	return last >= w.Window.End && firstOfNext < last
}

func compareIDs(a, b ledger.EntryID) int {
	return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Seq, b.Seq))
}

func compareTerms(a, b policy.Terms) int { return cmp.Or(a.Compare(b), cmp.Compare(a.Quota, b.Quota)) }

func compareWindows(a, b ledger.AccountWindow) int {
	return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Limit, b.Limit), cmp.Compare(a.Subject, b.Subject),
		cmp.Compare(a.Window.Start, b.Window.Start), cmp.Compare(a.Window.End, b.Window.End))
}

func entryOf(from *ledgerv1.Entry) restate.Entry {
	e := restate.Entry{
		ID: ledger.EntryID{Stream: from.GetStream(), Seq: from.GetSeq()}, At: policy.Instant(from.GetTimeUs()),
		Tenant: from.GetTenant(), Region: from.GetRegion(), Name: from.GetName(), Basis: policy.Basis{Digest: from.GetBasis()},
	}
	var usage []*ledgerv1.Amount
	var attributes []*ledgerv1.Attribute
	switch d, s, u, a := from.GetDecision(), from.GetSettlement(), from.GetImported(), from.GetAdjustment(); {
	case d != nil:
		e.Kind, e.App, e.Plan, e.Version, usage, attributes = restate.Decision, d.GetApp(), d.GetPlan(), d.GetPolicyVersion(), d.GetUsage(), d.GetAttributes()
	case s != nil:
		e.Kind, e.Reference, usage = restate.Settlement, s.GetDecisionId(), s.GetUsage()
	case u != nil:
		e.Kind, e.Reference, e.App, e.Plan, e.Version, usage, attributes = restate.Import, u.GetId(), u.GetApp(), u.GetPlan(), u.GetPolicyVersion(), u.GetUsage(), u.GetAttributes()
	case a.GetVoids() != nil:
		u = a.GetVoids()
		e.Kind, e.Reference, e.App, usage = restate.Void, u.GetId(), u.GetApp(), u.GetUsage()
	case a.GetRestates():
		e.Kind = restate.Restatement
	default:
		e.Kind, e.Reference = restate.Adjustment, a.GetId()
	}
	for _, amount := range usage {
		e.Meters, e.Units = append(e.Meters, amount.GetMeter()), append(e.Units, amount.GetUnits())
	}
	for _, a := range attributes {
		e.Keys, e.Values = append(e.Keys, a.GetKey()), append(e.Values, a.GetValue())
	}
	for _, c := range from.GetCharges() {
		place := restate.Place{
			AccountWindow: ledger.AccountWindowOf(c), Day: policy.Day(c.GetDay()), Meter: c.GetMeter(), Region: e.Region,
			Terms: ledger.TermsOf(c), Approximate: c.GetApproximate(),
		}
		e.Charges = append(e.Charges, restate.Charge{
			Place: place, Units: c.GetUnits(), Granted: c.GetGranted(), Priced: breakdown.Of(c), Tally: c.GetTally().GetName(),
		})
		e.Name = cmp.Or(e.Name, c.GetTally().GetName())
	}
	return e
}

// tallies returns the charges that count: of those with one name in an account's window, the earliest.
// It leaves out shadow accounts.
func (l *Ledger) tallies() []tally {
	type named struct {
		ledger.AccountWindow
		name string
	}
	if l.counted != nil {
		return l.counted
	}
	seen := map[named]bool{}
	for _, r := range l.rows {
		for i := range r.Charges {
			c := &r.Charges[i]
			if key := (named{c.AccountWindow, c.Tally}); !c.Shadow && !seen[key] {
				seen[key], l.counted = c.Tally != "", append(l.counted, tally{c, r.ID.Stream, r.ID.Seq, r.At})
			}
		}
	}
	slices.SortStableFunc(l.counted, func(a, b tally) int {
		return cmp.Or(compareWindows(a.AccountWindow, b.AccountWindow), cmp.Compare(a.Day, b.Day), compareTerms(a.Terms, b.Terms))
	})
	return l.counted
}

// countTables is a billingstore.Ledger.
type countTables struct{ access }

func (t countTables) CompleteUpTo(context.Context) (policy.Instant, error) {
	err := t.before("CompleteUpTo")
	return t.Watermark, err
}

func (t countTables) Watermarks(context.Context) ([]clickhouse.RegionWatermark, error) {
	err := t.before("Watermarks")
	return []clickhouse.RegionWatermark{{Region: "default", Time: t.Watermark}}, err
}

// OpenStreams lists only imports, since no other stream holds a close.
func (t countTables) OpenStreams(context.Context, ...string) ([]ledger.Stream, error) {
	err := t.before("OpenStreams")
	return slices.SortedFunc(maps.Values(t.imports), func(a, b ledger.Stream) int { return cmp.Compare(a.Name, b.Name) }), err
}

func (t countTables) Usage(_ context.Context, accounts []ledger.AccountWindow) ([][]ledger.Usage, error) {
	err := t.before("Usage of windows")
	found := map[ledger.AccountWindow][]ledger.Usage{}
	for _, c := range t.tallies() {
		usage := found[c.AccountWindow]
		i, known := slices.BinarySearchFunc(usage, c.Terms, func(u ledger.Usage, terms policy.Terms) int { return compareTerms(u.Terms, terms) })
		if !known {
			usage = slices.Insert(usage, i, ledger.Usage{Terms: c.Terms})
		}
		usage[i].Used += c.Units
		usage[i].Granted += c.Granted
		if c.Approximate {
			usage[i].Approximate += c.Units
		}
		found[c.AccountWindow] = usage
	}
	usage := make([][]ledger.Usage, len(accounts))
	for i, a := range accounts {
		usage[i] = found[a]
	}
	return usage, err
}
