package tables

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"quotaledger/internal/restate"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

const (
	// entriesPerPage is how many entries a restatement or a void holds at a time.
	entriesPerPage = 50_000
	// mayCharge leaves out denials and expiries.
	mayCharge   = `(allowed OR kind NOT IN ('decision', 'expiry'))`
	ofWantedIDs = `(stream, seq) IN (SELECT stream, seq FROM wanted)`
)

func during(span policy.Window) string {
	return `time >= ` + chsql.Instant(span.Start) + ` AND time < ` + chsql.Instant(span.End)
}

// entryReader reads the entries that were recorded whole when it was made. An entry's rows are inserted side
// by side, so a later one might be seen without its charges.
type entryReader struct {
	db      *chsql.DB
	streams map[string]ledger.Stream
}

// newEntryReader returns a reader for the streams that have an entry which meets a condition.
func (t Restating) newEntryReader(ctx context.Context, where string, args ...any) (*entryReader, error) {
	r := &entryReader{db: t.db, streams: map[string]ledger.Stream{}}
	var name string
	var highest uint64
	var firsts, lasts []uint64
	return r, t.db.Each(ctx, "read streams", `
		SELECT stream, highest_seq, gaps.1, gaps.2 FROM stream_progress WHERE stream IN (SELECT DISTINCT toString(stream) FROM entries WHERE `+where+`)`,
		args, []any{&name, &highest, &firsts, &lasts}, func() error {
			s := ledger.Stream{HighestSeq: highest}
			for i := range firsts {
				s.Gaps = append(s.Gaps, ledger.Gap{First: firsts[i], Last: lasts[i]})
			}
			r.streams[name] = s
			return nil
		})
}

func (r *entryReader) has(id ledger.EntryID) bool {
	s := r.streams[id.Stream]
	return id.Seq <= s.HighestSeq && !slices.ContainsFunc(s.Gaps, func(g ledger.Gap) bool { return g.First <= id.Seq && id.Seq <= g.Last })
}

// read returns the entries that a query's tail picks, in its order, with their charges to the tenant's own accounts
// and, if asked, to shared ones. last is the last row, which may be of an entry that is left out.
func (r *entryReader) read(ctx context.Context, tail string, args []any, shared bool) (entries []*restate.Entry, last *restate.Entry, err error) {
	var row restate.Entry
	byID, span := map[ledger.EntryID]*restate.Entry{}, policy.Window{Start: policy.Forever}
	err = r.db.Each(ctx, "read entries", `
		SELECT toUnixTimestamp64Micro(time), stream, seq, kind, tenant, region, name, reference, basis, plan, policy_version, app, endpoint, method,
			usage_meters, usage_units, attribute_keys, attribute_values, ambiguous, repeat, degraded, toBool(reason = 'expired')
		FROM entries WHERE `+tail, args,
		[]any{
			(*int64)(&row.At), &row.ID.Stream, &row.ID.Seq, (*string)(&row.Kind), &row.Tenant, &row.Region, &row.Name, &row.Reference,
			&row.Digest, &row.Plan, &row.Version, &row.App, &row.Endpoint, &row.Method,
			&row.Meters, &row.Units, &row.Keys, &row.Values, &row.Ambiguous, &row.Repeat, &row.Degraded, &row.Expired,
		}, func() error {
			last, row = new(row), restate.Entry{}
			if r.has(last.ID) && byID[last.ID] == nil {
				entries, byID[last.ID] = append(entries, last), last
				span = policy.Window{Start: min(span.Start, last.At), End: max(span.End, last.At+1)}
			}
			return nil
		})
	if err != nil || len(entries) == 0 {
		return nil, last, err
	}
	return entries, last, r.addCharges(ctx, byID, span, shared)
}

func (r *entryReader) addCharges(ctx context.Context, byID map[ledger.EntryID]*restate.Entry, span policy.Window, shared bool) error {
	rows := make([][]any, 0, len(byID)+1)
	for id, e := range byID {
		rows = append(rows, []any{e.Tenant, id.Stream, id.Seq})
	}
	if shared {
		rows = append(rows, []any{"", "", uint64(0)})
	}
	ctx, err := withEntryIDs(ctx, rows)
	if err != nil {
		return err
	}
	var id ledger.EntryID
	var c restate.Charge
	var priced chsql.Priced
	into := slices.Concat([]any{&id.Stream, &id.Seq}, chsql.IntoAccount(&c.AccountWindow), chsql.IntoTerms(&c.Terms),
		[]any{(*int32)(&c.Day), &c.Meter, &c.Region, &c.Approximate, &c.Units, &c.Granted, &c.Tally}, priced.Into())
	err = r.db.Each(ctx, "read charges", `
		SELECT stream, seq, `+chsql.AccountColumns+`, `+chsql.TermsColumns+`, toInt32(day), meter, region, approximate, units, granted, tally_name,
			`+chsql.PricedColumns+`
		FROM entry_charges WHERE tenant IN (SELECT tenant FROM wanted) AND `+during(span)+` AND `+ofWantedIDs+` LIMIT 1 BY stream, seq, place`,
		nil, into, func() error {
			c.Priced = priced.List()
			byID[id].Charges = append(byID[id].Charges, c)
			return nil
		})
	for _, e := range byID {
		e.Name = cmp.Or(e.Name, firstReleaseName(e))
	}
	return err
}

// firstReleaseName works out the name that the first release kept only in an entry's charges.
func firstReleaseName(e *restate.Entry) string {
	switch {
	case len(e.Charges) > 0:
		return e.Charges[0].Tally
	case e.Kind == restate.Settlement:
		return string(ledger.ByTicket) + ":" + e.Reference
	case e.Kind == restate.Import:
		return string(ledger.ByRow) + ":" + e.ID.String()
	}
	return ""
}

func withEntryIDs(ctx context.Context, rows [][]any) (context.Context, error) {
	return chsql.WithTable(ctx, "wanted", []chsql.Column{{Name: "tenant", Type: "String"}, {Name: "stream", Type: "String"}, {Name: "seq", Type: "UInt64"}}, rows)
}

// byID reads those of a tenant's entries in a span that have the given ids.
func (r *entryReader) byID(ctx context.Context, tenant string, span policy.Window, ids []ledger.EntryID) ([]*restate.Entry, error) {
	rows := make([][]any, len(ids))
	for i, id := range ids {
		rows[i] = []any{tenant, id.Stream, id.Seq}
	}
	ctx, err := withEntryIDs(ctx, rows)
	if err != nil {
		return nil, err
	}
	entries, _, err := r.read(ctx, `tenant = $1 AND `+during(span)+` AND `+ofWantedIDs+` ORDER BY time, stream, seq`, []any{tenant}, false)
	return entries, err
}

// Entries is restate.Ledger's.
func (t Restating) Entries(ctx context.Context, tenant string, span policy.Window, visit func(*restate.Entry) error) error {
	return t.entries(ctx, tenant, span, mayCharge, visit)
}

// Entered is a restate.Ledger whose only entries in a span are the imported rows and the adjustments.
type Entered struct{ Restating }

// Entries is restate.Ledger's.
func (t Entered) Entries(ctx context.Context, tenant string, span policy.Window, visit func(*restate.Entry) error) error {
	return t.entries(ctx, tenant, span, `kind IN ('import', 'adjustment')`, visit)
}

// entries is Entries for those in the span that meet a condition.
func (t Restating) entries(ctx context.Context, tenant string, span policy.Window, where string, visit func(*restate.Entry) error) error {
	r, err := t.newEntryReader(ctx, `tenant = $1`, tenant)
	if err != nil || len(r.streams) == 0 {
		return err
	}
	repeated, earlier, err := t.repeats(ctx, tenant, span)
	if err != nil {
		return err
	}
	visitPage := func(page []*restate.Entry, err error) error {
		if err == nil {
			err = r.linkSettlements(ctx, tenant, page)
		}
		if err == nil {
			err = r.markVoided(ctx, page)
		}
		for i := 0; err == nil && i < len(page); i++ {
			page[i].Repeated = repeated[page[i].ID]
			err = visit(page[i])
		}
		return err
	}
	for ids := range slices.Chunk(earlier, entriesPerPage) {
		if err := visitPage(r.byID(ctx, tenant, policy.Window{End: span.Start}, ids)); err != nil {
			return err
		}
	}
	// The order is the table's own, so each page reads little more than its rows.
	for after := (&restate.Entry{At: span.Start}); after != nil; {
		var page []*restate.Entry
		page, after, err = r.read(ctx, fmt.Sprintf(`tenant = $1 AND %s AND %s AND (time > %s OR (toString(stream), seq) > ($2, $3))
			ORDER BY toStartOfHour(time), tenant, time, stream, seq LIMIT %d`,
			where, during(policy.Window{Start: after.At, End: span.End}), chsql.Instant(after.At), entriesPerPage),
			[]any{tenant, after.ID.Stream, after.ID.Seq}, false)
		if err := visitPage(page, err); err != nil {
			return err
		}
	}
	return nil
}

// repeats returns the entries that share their name with another, where one of them is in the span.
// Those before the span are also listed, in order.
func (t Restating) repeats(ctx context.Context, tenant string, span policy.Window) (repeated map[ledger.EntryID]bool, earlier []ledger.EntryID, err error) {
	ofTenant := `tenant = $1 AND time < ` + chsql.Instant(span.End)
	named := `(
		SELECT cityHash64(if(name != '', name, concat('ticket:', reference))) AS hash, time, toString(stream) AS stream, seq
		FROM entries WHERE ` + ofTenant + ` AND (name != '' OR kind = 'settlement')
		UNION ALL
		SELECT cityHash64(tally_name), time, toString(stream), seq FROM entry_charges WHERE named AND ` + ofTenant + ` AND NOT startsWith(tally_name, 'restated:'))`
	repeated = map[ledger.EntryID]bool{}
	var id ledger.EntryID
	var at policy.Instant
	err = t.db.Each(chsql.WithSettings(ctx, chsql.Settings{"max_bytes_before_external_group_by": 256 << 20}), "look for repeated entries", `
		SELECT DISTINCT toUnixTimestamp64Micro(time), stream, seq FROM `+named+`
		WHERE hash GLOBAL IN (
			SELECT hash FROM `+named+` GROUP BY hash
			HAVING min(cityHash64(stream, seq)) != max(cityHash64(stream, seq)) AND max(time) >= `+chsql.Instant(span.Start)+`)
		ORDER BY ALL`, []any{tenant}, []any{(*int64)(&at), &id.Stream, &id.Seq}, func() error {
		if repeated[id] = true; at < span.Start {
			earlier = append(earlier, id)
		}
		return nil
	})
	return repeated, earlier, err
}

// linkSettlements finds each settlement's decision: in the page, or else ever further back.
func (r *entryReader) linkSettlements(ctx context.Context, tenant string, page []*restate.Entry) error {
	waiting := map[ledger.EntryID][]*restate.Entry{}
	for _, e := range page {
		if id, err := ledger.ParseEntryID(e.Reference); e.Kind == restate.Settlement && err == nil {
			waiting[id] = append(waiting[id], e)
		}
	}
	link := func(decisions []*restate.Entry) (missing []ledger.EntryID) {
		for _, d := range decisions {
			for _, settlement := range waiting[d.ID] {
				settlement.Settled = d
			}
			delete(waiting, d.ID)
		}
		for id := range waiting {
			missing = append(missing, id)
		}
		return missing
	}
	missing := link(page)
	for _, margin := range []time.Duration{time.Minute, time.Hour, policy.Forever.Sub(0)} {
		if len(missing) == 0 {
			break
		}
		span := policy.Window{Start: max(0, page[0].At.Add(-margin)), End: min(policy.Forever, page[len(page)-1].At.Add(margin))}
		decisions, err := r.byID(ctx, tenant, span, missing)
		if err != nil {
			return err
		}
		missing = link(decisions)
	}
	return nil
}

// markVoided sets Voided and Restated on a page's imported rows.
func (r *entryReader) markVoided(ctx context.Context, page []*restate.Entry) error {
	type named struct {
		tenant, name string
		at           policy.Instant
	}
	span := policy.Window{Start: policy.Forever}
	var wanted [][]any
	for _, e := range page {
		if e.Kind == restate.Import {
			span = policy.Window{Start: min(span.Start, restate.HourOf(e.At)), End: max(span.End, e.At+1)}
			wanted = append(wanted, []any{e.Tenant, restate.VoidName(e.Name)})
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	ctx, err := chsql.WithTable(ctx, "wanted", []chsql.Column{{Name: "tenant", Type: "String"}, {Name: "name", Type: "String"}}, wanted)
	if err != nil {
		return err
	}
	found := map[named]bool{}
	var n named
	var id ledger.EntryID
	err = r.db.Each(ctx, "read voids", `
		SELECT tenant, name, toUnixTimestamp64Micro(time), stream, seq FROM entries
		WHERE tenant IN (SELECT tenant FROM wanted) AND `+during(span)+` AND (kind = 'restatement' OR kind = 'void' AND name IN (SELECT name FROM wanted))`,
		nil, []any{&n.tenant, &n.name, (*int64)(&n.at), &id.Stream, &id.Seq}, func() error { found[n] = found[n] || r.has(id); return nil })
	for _, e := range page {
		if e.Kind == restate.Import {
			e.Voided, e.Restated = found[named{e.Tenant, restate.VoidName(e.Name), e.At}], found[named{e.Tenant, "", restate.HourOf(e.At)}]
		}
	}
	return err
}

// Rows is restate.Ledger's.
func (t Restating) Rows(ctx context.Context, which restate.Rows, visit func(*restate.Entry) error) error {
	where, args := `tenant = $3 AND reference IN ($4)`, []any{which.Tenant, which.IDs}
	readable, readableArgs := `tenant = $1`, []any{which.Tenant}
	if which.Stream != "" {
		var span policy.Window
		err := t.db.One(ctx, "read an import", `SELECT toUnixTimestamp64Micro(min(first_time)), toUnixTimestamp64Micro(max(last_time)) + 1
			FROM stream_states WHERE stream = $1`, []any{which.Stream}, (*int64)(&span.Start), (*int64)(&span.End))
		if err != nil {
			return err
		}
		where, args = `stream = $3 AND `+during(span), []any{which.Stream}
		readable, readableArgs = `kind IN ('import', 'void', 'restatement') AND time < `+chsql.Instant(span.End)+` AND time >= `+chsql.Instant(restate.HourOf(span.Start)), nil
	}
	r, err := t.newEntryReader(ctx, readable, readableArgs...)
	for after := (&restate.Entry{}); err == nil && after != nil; {
		var page []*restate.Entry
		page, after, err = r.read(withRoomForNames(ctx), fmt.Sprintf(`kind = 'import' AND %s AND (toString(stream), seq) > ($1, $2) ORDER BY stream, seq LIMIT %d`,
			where, entriesPerPage), append([]any{after.ID.Stream, after.ID.Seq}, args...), true)
		if err == nil {
			err = r.markVoided(ctx, page)
		}
		for i := 0; err == nil && i < len(page); i++ {
			err = visit(page[i])
		}
	}
	return err
}
