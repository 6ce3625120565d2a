package tables

import (
	"context"
	"time"

	"quotaledger/internal/restate"
	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// Restating is the restate.Ledger of a store.
type Restating Tables

// Records is restate.Ledger's.
func (t Restating) Records(ctx context.Context, since policy.Instant, tenants ...string) ([]restate.Record, error) {
	ctx, wanted, err := ofTenants(ctx, tenants)
	if err != nil {
		return nil, err
	}
	const common = `toUnixTimestamp64Micro(signed_at), toString(if(actor != '', actor, signed_by))`
	isNew := chsql.NewSince(chsql.Cursor(since))
	return chsql.All(ctx, t.db, "read new tenant records", `SELECT * FROM (
		SELECT tenant, toUnixTimestamp64Micro(time), `+common+`, restates, false, toString(reason), toUInt32(0), '' FROM tenant_records WHERE policy_version = 0 AND `+isNew+`
		UNION ALL
		SELECT tenant, toUnixTimestamp64Micro(span_start), `+common+`, true, true, reason, 0, '' FROM price_correction_records WHERE tenant != '' AND `+isNew+`
		UNION ALL
		SELECT tenant, toUnixTimestamp64Micro(starts_at), `+common+`, true, false, reason, 0, id FROM grant_records WHERE `+isNew+`
		UNION ALL
		SELECT '', toUnixTimestamp64Micro(least(published_at, effective_at)), toUnixTimestamp64Micro(published_at), author, true, false, '', version, ''
		FROM release_records WHERE `+isNew+`) WHERE `+wanted, nil,
		func(r *restate.Record) []any {
			return []any{&r.Tenant, (*int64)(&r.At), (*int64)(&r.Signed), &r.By, &r.Restates, &r.IsCorrection, &r.Reason, &r.Release, &r.Grant}
		})
}

// ofTenants returns the condition that a row is one of the tenants', which every row meets if they are nil.
func ofTenants(ctx context.Context, tenants []string) (context.Context, string, error) {
	if tenants == nil {
		return ctx, "1", nil
	}
	rows := make([][]any, len(tenants))
	for i, tenant := range tenants {
		rows[i] = []any{tenant}
	}
	ctx, err := chsql.WithTable(ctx, "wanted", []chsql.Column{{Name: "tenant", Type: "String"}}, rows)
	return ctx, `tenant IN (SELECT tenant FROM wanted)`, err
}

// storedAfter is for `entries`, whose stamps are whole seconds.
func storedAfter(since policy.Instant) string {
	return `inserted_at > 0 AND inserted_at >= toDateTime(` + chsql.Instant(since) + `)`
}

// Groups is restate.Ledger's.
func (t Restating) Groups(ctx context.Context, which restate.Groups, visit func(restate.Group)) error {
	where := mayCharge + ` AND tenant != '' AND time >= ` + chsql.Instant(which.From)
	if which.StoredAfter != 0 {
		where += ` AND ` + storedAfter(which.StoredAfter)
	}
	ctx, wanted, err := ofTenants(ctx, which.Tenants)
	if err != nil {
		return err
	}
	var g restate.Group
	return t.db.Each(ctx, "look for stale entries", `
		SELECT tenant, basis, plan, policy_version, kind, toUnixTimestamp64Micro(min(time)), toUnixTimestamp64Micro(max(time)),
			min(toUnixTimestamp64Milli(time) - lead_ms) * 1000
		FROM entries WHERE `+where+` AND `+wanted+` GROUP BY tenant, basis, plan, policy_version, kind`, nil,
		[]any{&g.Tenant, &g.Digest, &g.Plan, &g.Version, (*string)(&g.Kind), (*int64)(&g.First), (*int64)(&g.Last), (*int64)(&g.FirstSent)},
		func() error { visit(g); return nil })
}

// RestatedHours is restate.Ledger's.
func (t Restating) RestatedHours(ctx context.Context, since policy.Instant, visit func(tenant string, hour policy.Instant)) error {
	var tenant string
	var hour policy.Instant
	return t.db.Each(ctx, "read restated hours", `
		SELECT DISTINCT tenant, toUnixTimestamp64Micro(time) FROM entries
		WHERE kind = 'restatement' AND (toStartOfHour(time), tenant) GLOBAL IN (
			SELECT toStartOfHour(time), tenant FROM entries WHERE kind IN ('restatement', 'void') AND `+storedAfter(since)+`)`,
		nil, []any{&tenant, (*int64)(&hour)}, func() error { visit(tenant, hour); return nil })
}

// RepeatedHours is restate.Ledger's. It reads entries only for accounts that got a named tally in a window that was restated.
func (t Restating) RepeatedHours(ctx context.Context, since policy.Instant, visit func(tenant string, hour policy.Instant)) error {
	const window, restated = `tenant, limit_name, subject, window_start`, `startsWith(name, 'restated:')`
	var tenant string
	var hour policy.Instant
	var hours [][]any
	err := t.db.Each(ctx, "read restated windows", `
		SELECT DISTINCT tenant, toUnixTimestamp64Micro(time) FROM tallies WHERE `+restated+` AND (`+window+`) GLOBAL IN (
			SELECT `+window+` FROM tallies WHERE `+chsql.NewSince(chsql.Cursor(since))+` AND name != '' AND NOT `+restated+`)`,
		nil, []any{&tenant, (*int64)(&hour)}, func() error { hours = append(hours, []any{tenant, hour.Time()}); return nil })
	if err != nil || len(hours) == 0 {
		return err
	}
	if ctx, err = chsql.WithTable(ctx, "wanted", []chsql.Column{{Name: "tenant", Type: "String"}, {Name: "hour", Type: "DateTime('UTC')"}}, hours); err != nil {
		return err
	}
	const columns = `SELECT tenant, name, toUnixTimestamp(toStartOfHour(time)) AS hour, stream, seq FROM entries`
	isNew := storedAfter(since) + ` AND name != '' AND tenant IN (SELECT tenant FROM wanted)`
	return t.db.Each(chsql.WithSettings(ctx, chsql.Settings{"max_bytes_before_external_group_by": 256 << 20}), "look for repeats of restated entries", `
		SELECT DISTINCT tenant, toInt64(arrayJoin(hours)) * 1000000 FROM (
			SELECT tenant, groupUniqArray(hour) AS hours FROM (
				`+columns+` WHERE `+isNew+`
				UNION ALL
				`+columns+` WHERE (toStartOfHour(time), tenant) IN (SELECT hour, tenant FROM wanted) AND name GLOBAL IN (SELECT name FROM entries WHERE `+isNew+`)
			) GROUP BY tenant, name HAVING min(cityHash64(stream, seq)) != max(cityHash64(stream, seq)))`,
		nil, []any{&tenant, (*int64)(&hour)}, func() error { visit(tenant, hour); return nil })
}

// unseenFor is how long before an event was sent a row can have been stamped that its sender did not find. It allows
// for the longest insert, which is two minutes, and for clocks that differ.
const unseenFor = 5 * time.Minute

// mayHaveCopy returns a query for the tenant and id of each row, stored after an instant, that may be one of two copies.
//
// Looking many random ids up reads every id that there is, so it leaves out most events. An event is sent just after its
// id was looked up, and is a second copy only if the first was not stored by then. So both are among the latest of `imported_ids`.
// A file's row may have been looked up long before it was sent, and is never left out.
func (t Restating) mayHaveCopy(ctx context.Context, since policy.Instant) (string, error) {
	added := ` FROM entries WHERE kind = 'import' AND ` + storedAfter(since)
	var events uint64
	var firstSent, firstListed policy.Instant
	err := t.db.One(ctx, "look for new events", `
		SELECT count(), min(toUnixTimestamp64Milli(time) - lead_ms) * 1000,
			ifNull((SELECT toUnixTimestamp64Micro(min(inserted_at)) FROM imported_ids), 0)`+added+` AND line = 0`,
		nil, &events, (*int64)(&firstSent), (*int64)(&firstListed))
	from := min(since, firstSent).Add(-unseenFor)
	// The table lacks the rows that were stored before it was made.
	if events == 0 || firstListed == 0 || firstListed > from {
		return `SELECT tenant, reference` + added, err
	}
	const hash = `xxHash64(concat(tenant, char(0), reference))`
	return `SELECT tenant, reference` + added + ` AND (line != 0 OR ` + hash + ` GLOBAL IN (
		SELECT hash FROM imported_ids WHERE ` + chsql.NewSince(chsql.Cursor(from)) + ` AND hash IN (SELECT ` + hash + added + ` AND line = 0)
		GROUP BY hash HAVING count() > 1))`, err
}

// DisputedHours is restate.Ledger's.
func (t Restating) DisputedHours(ctx context.Context, since policy.Instant, visit func(tenant string, hour policy.Instant)) error {
	doubtful, err := t.mayHaveCopy(ctx, since)
	if err != nil {
		return err
	}
	// After a large import, the ids are held only as hashes.
	ctx = chsql.WithSettings(ctx, chsql.Settings{"max_bytes_before_external_group_by": 256 << 20, "use_index_for_in_with_subqueries_max_values": 1_000_000})
	var tenant string
	var hour policy.Instant
	return t.db.Each(ctx, "look for copies of a row that differ", `
		SELECT DISTINCT tenant, toInt64(arrayJoin(hours)) * 1000000 FROM (
			SELECT tenant, groupUniqArray(toUnixTimestamp(toStartOfHour(time))) AS hours FROM imported_generations
			WHERE (tenant, id) IN (`+doubtful+`)
			GROUP BY tenant, id, generation, usage_meters[1] HAVING min(content) != max(content))`,
		nil, []any{&tenant, (*int64)(&hour)}, func() error { visit(tenant, hour); return nil })
}

// ExpiredUntil is restate.Ledger's. Any tenant may have had a call in what an enforcer's stream has lost.
// What other streams have lost is known from the tallies.
func (t Restating) ExpiredUntil(ctx context.Context, tenant string, span policy.Window) (until policy.Instant, err error) {
	const lost = `(
		SELECT toString(stream) AS name, max(kind) AS of_kind, minIf(first_time, expired) AS began,
			least(maxIf(last_seq, expired), if(countIf(NOT expired) = 0, max(last_seq), toUInt64(minIf(first_seq, NOT expired) - 1))) AS through,
			if(countIf(NOT expired) = 0, max(last_time), minIf(first_time, NOT expired)) AS ended
		FROM stream_runs WHERE stream IN (SELECT stream FROM stream_runs WHERE expired) GROUP BY stream HAVING through > 0)`
	err = t.db.One(ctx, "read the expired entries", `
		SELECT toUnixTimestamp64Micro(max(at)) FROM (
			SELECT least(ended, `+chsql.Instant(span.End-1)+`) AS at FROM `+lost+`
			WHERE of_kind = 'enforcer' AND began < `+chsql.Instant(span.End)+` AND ended >= `+chsql.Instant(span.Start)+`
			UNION ALL
			SELECT time FROM (
				SELECT toString(stream) AS name, seq, time FROM tallies
				WHERE stream IN (SELECT stream FROM stream_runs WHERE expired) AND tenant = $1 AND `+during(span)+`
			) AS held JOIN `+lost+` AS lost USING name WHERE seq <= through)`, []any{tenant}, (*int64)(&until))
	return until, err
}
