package tables

import (
	"context"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// MaxLookup is how many tenants, and how many ids, one call of AllowedCalls may name.
const MaxLookup = 4000

// withRoomForNames lets a query's text hold both lists, even if every name is long and escaped.
func withRoomForNames(ctx context.Context) context.Context {
	return chsql.WithSettings(ctx, chsql.Settings{"max_query_size": 8 * MaxLookup * policy.MaxFieldLength})
}

// ImportedRow is a row that was imported.
type ImportedRow struct {
	Tenant, ID string
	At         policy.Instant
	// Meters and Units are its usage. A row of no units has one meter, whose name is empty.
	Meters []string
	Units  []int64
	// Content is the digest of what it said, or 0 if the first release imported it.
	Content uint64
	// Generation is 1, or one more than that of the voided row that it corrects.
	Generation uint32
	Voided     bool
}

// RowKey is a tenant and one of its ids.
type RowKey struct{ Tenant, ID string }

// ImportedRows lists the imported rows that have one of the keys.
//
// A row of the first release is in `imported_rows` until a later generation replaces it there. By then it is in `voided_rows`.
func (t Tables) ImportedRows(ctx context.Context, keys []RowKey) ([]ImportedRow, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	wanted := make([][]any, len(keys))
	for i, key := range keys {
		wanted[i] = []any{key.Tenant, key.ID}
	}
	ctx, err := chsql.WithTable(ctx, "wanted", []chsql.Column{{Name: "tenant", Type: "String"}, {Name: "id", Type: "String"}}, wanted)
	if err != nil {
		return nil, err
	}
	const where = ` WHERE (tenant, id) IN (SELECT tenant, id FROM wanted)`
	const usage = `if(empty(usage_meters), [''], usage_meters) AS meters, if(empty(usage_units), [0], usage_units) AS amounts`
	return chsql.All(ctx, t.db, "read imported rows", `
		SELECT tenant, id, toUnixTimestamp64Micro(time), argMax(meters, digest), argMax(amounts, digest), max(digest), generation, toBool(max(voided))
		FROM (
			SELECT tenant, id, time, generation, `+usage+`, content AS digest, 0 AS voided FROM imported_generations`+where+`
			UNION ALL
			SELECT tenant, id, time, generation, `+usage+`, 0, 1 FROM voided_rows`+where+`
			UNION ALL
			SELECT tenant, id, time, 1, [toString(meter)], [units], 0, 0 FROM imported_rows`+where+`
				AND (tenant, id, time, toString(meter)) NOT IN (SELECT tenant, id, time, usage_meters[1] FROM imported_generations`+where+`))
		GROUP BY tenant, id, time, meters[1], generation`, nil, func(r *ImportedRow) []any {
		return []any{&r.Tenant, &r.ID, (*int64)(&r.At), &r.Meters, &r.Units, &r.Content, &r.Generation, &r.Voided}
	})
}

// TracedCall names a request as both a gateway and an enforcer know it.
type TracedCall struct{ Tenant, TraceID string }

// AllowedCalls returns the allowed calls, from one instant to another inclusive, that have one of the tenants and one of the trace ids.
func (t Tables) AllowedCalls(ctx context.Context, earliest, latest policy.Instant, tenants, traceIDs []string) (map[TracedCall]bool, error) {
	calls := map[TracedCall]bool{}
	var c TracedCall
	err := t.db.Each(withRoomForNames(ctx), "read decisions", `
		SELECT DISTINCT tenant, trace_id FROM decisions
		WHERE time BETWEEN `+chsql.Instant(earliest)+` AND `+chsql.Instant(latest)+`
			AND tenant IN ($1) AND trace_id IN ($2) AND trace_id != '' AND allowed`,
		[]any{tenants, traceIDs}, []any{&c.Tenant, &c.TraceID}, func() error { calls[c] = true; return nil })
	return calls, err
}

// EstimatedCall is a reserved call that was never settled with its real usage.
type EstimatedCall struct {
	Tenant, DecisionID, TraceID string
	// Charged is what stands charged, by meter.
	Charged map[string]int64
}

// EstimatedCalls visits those of some tenants, from one instant to another inclusive.
func (t Tables) EstimatedCalls(ctx context.Context, earliest, latest policy.Instant, tenants []string, visit func(EstimatedCall) error) error {
	var c EstimatedCall
	return t.db.Each(withRoomForNames(ctx), "read reservations", `
		SELECT tenant, decision_id, trace_id, CAST(mapUpdate(estimate, usage), 'Map(String, Int64)') FROM reservations
		WHERE time BETWEEN `+chsql.Instant(earliest)+` AND `+chsql.Instant(latest)+` AND tenant IN ($1) AND estimated`,
		[]any{tenants}, []any{&c.Tenant, &c.DecisionID, &c.TraceID, &c.Charged}, func() error {
			call := c
			c.Charged = nil
			return visit(call)
		})
}

// TenantsWithCalls visits each tenant that has an allowed call from one instant to another inclusive.
func (t Tables) TenantsWithCalls(ctx context.Context, earliest, latest policy.Instant, visit func(tenant string)) error {
	var tenant string
	return t.db.Each(ctx, "read decisions", `
		SELECT DISTINCT tenant FROM decisions WHERE time BETWEEN `+chsql.Instant(earliest)+` AND `+chsql.Instant(latest)+` AND allowed ORDER BY tenant`,
		nil, []any{&tenant}, func() error { visit(tenant); return nil })
}

// ImportOf returns the stream that holds a row, or nothing if its entry has expired.
func (t Tables) ImportOf(ctx context.Context, r ImportedRow) (stream string, err error) {
	err = t.db.One(ctx, "read an imported row", `
		SELECT max(toString(stream)) FROM entries
		WHERE kind = 'import' AND tenant = $1 AND reference = $2 AND time = `+chsql.Instant(r.At)+` AND usage_meters[1] = $3 AND `+generation+` = $4`,
		[]any{r.Tenant, r.ID, r.Meters[0], r.Generation}, &stream)
	return stream, err
}

// generation is that of an imported row in `entries`.
const generation = `toUInt32(greatest(1, toUInt32OrZero(extract(name, '[.]([0-9]+)$'))))`

// RowsOfImport visits an import's rows, with only their tenant, id, time, first meter and generation.
func (t Tables) RowsOfImport(ctx context.Context, s ledger.Stream, visit func(ImportedRow) error) error {
	r := ImportedRow{Meters: []string{""}}
	return t.db.Each(ctx, "read an import", `
		SELECT tenant, reference, toUnixTimestamp64Micro(time), toString(usage_meters[1]), `+generation+` FROM entries
		WHERE kind = 'import' AND `+ofImport(s), []any{s.Name},
		[]any{&r.Tenant, &r.ID, (*int64)(&r.At), &r.Meters[0], &r.Generation}, func() error { return visit(r) })
}

func ofImport(s ledger.Stream) string {
	if s.Span.End == 0 {
		return `stream = $1`
	}
	return `stream = $1 AND time BETWEEN ` + chsql.Instant(s.Span.Start) + ` AND ` + chsql.Instant(s.Span.End)
}

// Stands reports whether an import has a row that is not void.
func (t Tables) Stands(ctx context.Context, s ledger.Stream) (stands bool, err error) {
	err = t.db.One(ctx, "read an import", `SELECT toBool(count() > 0) FROM imported_usage WHERE void_id = '' AND `+ofImport(s), []any{s.Name}, &stands)
	return stands, err
}

// FileOf returns the digest of an import's file, in hexadecimal. The first release kept none.
func (t Tables) FileOf(ctx context.Context, stream string) (sha256 string, err error) {
	err = t.db.One(ctx, "read imports", `SELECT max(sha256) FROM import_files WHERE stream = $1`, []any{stream}, &sha256)
	return sha256, err
}

// ImportsOfFile lists the streams that read a file with this digest, oldest first.
func (t Tables) ImportsOfFile(ctx context.Context, sha256 string) ([]string, error) {
	return chsql.All(ctx, t.db, "read imports", `SELECT stream FROM import_files WHERE sha256 = $1 AND sha256 != '' GROUP BY stream ORDER BY min(time), stream`,
		[]any{sha256}, intoName)
}
