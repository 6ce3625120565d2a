package tables

import (
	"context"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// HistoryQuery asks for one tenant's usage over time.
type HistoryQuery struct {
	Tenant string
	Span   policy.Window
	// Steps are the starts of the steps, in order. The first is no later than the span's.
	Steps []policy.Instant
	// GroupBy holds "app", "endpoint", "method" or the names of attributes.
	GroupBy []string
	// Where keeps the calls that meet all its filters.
	Where []Filter
	// Derived says that the tenant has a quota on a derived meter at some time in the span.
	Derived bool
}

// Filter keeps the calls that have a value for a key, which is like those of GroupBy. A call that lacks the key has the empty value.
type Filter struct {
	Key, Value string
	// Stored is another form that the value may have in the ledger, such as its hash, or else Value.
	Stored string
}

// IsCallField reports whether a key of GroupBy is a field of every call, and not an attribute.
func IsCallField(key string) bool { return key == "app" || key == "endpoint" || key == "method" }

// History reads the calls that count in a span: allowed checks, and imported rows that are not void.
// Of those that share a name it reads the earliest, and of a reservation what its earliest settlement made of it.
type History struct {
	db    *chsql.DB
	calls string
	args  []any
}

// Cell is a step and a group of a history.
type Cell struct {
	Step policy.Instant
	// Group has a value for each key of GroupBy. It is empty for a key that the calls lack.
	Group []string
	// Version is the release that says whether a meter is money.
	Version uint32
}

// HistorySum is what the calls of a cell used of one meter.
type HistorySum struct {
	Cell
	Meter string
	Units big.Int
	// InDoubt marks the sum of the calls that Doubtful visits.
	InDoubt bool
}

// DoubtfulCall is a call whose own charges may not be what it counts as: its hour was restated, which moves only
// the hour's totals, or the first release stored it.
type DoubtfulCall struct {
	Cell
	At policy.Instant
	// Basis is the digest that its recorded charges were made under, or 0 if they are not known. KeptBy is the release that chose its attributes.
	Basis                 uint64
	KeptBy                uint32
	App, Endpoint, Method string
	Keys, Values          []string
	Ambiguous             bool
	// Asked is the usage of its own entry, and Actual that of its settlement, if it has one.
	Asked, Actual Amounts
	// Expired says that the settlement came too late to refund anything.
	Expired bool
	// Recorded is what it adds to the sums. A meter may come more than once.
	Recorded Amounts
}

// Amounts are so many units of each of some meters.
type Amounts struct {
	Meters []string
	Units  []int64
}

const (
	// isCall leaves out the repeats of a key that the first release stored, which have only their flag.
	isCall = `kind IN ('decision', 'import') AND NOT (repeat AND name = '')`
	// isNamed holds for the calls that another entry may repeat.
	isNamed = `(name != '' OR kind != 'decision')`
	// entryHash stands for an entry's id, which is a settlement's `reference`. seriesHash is the same for a call and its repeats.
	// A key counts again in a new window, and a row's name never does.
	entryHash  = `cityHash64(concat(stream, '-', toString(seq)))`
	seriesHash = `multiIf(kind = 'import' AND name != '', cityHash64(name), ` +
		isNamed + `, cityHash64(if(name != '', name, concat(kind, ' ', reference, ' ', usage_meters[1])), charged_until), ` + entryHash + `)`
	hourNumber = `toRelativeHourNum(time)`

	// settlementSkew is more than the clock of an enforcer that settles can be behind that of the one that decided.
	settlementSkew = time.Hour
	// retryDays is how many days after a span a retry of one of its calls may still bring the settlement.
	retryDays = 2
)

// History finds out where the tenant's entries are to be read from.
func (t Tables) History(ctx context.Context, q HistoryQuery) (History, error) {
	entries, err := t.tenantEntries(ctx, q.Tenant)
	if err != nil {
		return History{}, err
	}
	h := History{db: t.db, args: []any{q.Tenant}}
	arg := func(value string) string {
		h.args = append(h.args, value)
		return fmt.Sprintf("$%d", len(h.args))
	}
	valueOf := func(key string) string {
		if IsCallField(key) {
			return `CAST(` + key + `, 'String')`
		}
		return `attribute_values[indexOf(attribute_keys, ` + arg(key) + `)]`
	}
	group := make([]string, len(q.GroupBy))
	for i, key := range q.GroupBy {
		group[i] = valueOf(key)
	}
	where := always
	for _, f := range q.Where {
		where += ` AND ` + valueOf(f.Key) + ` IN (` + arg(f.Value) + `, ` + arg(f.Stored) + `)`
	}
	steps := make([]string, len(q.Steps))
	for i, start := range q.Steps {
		steps[i] = strconv.FormatInt(int64(start), 10)
	}
	// The hours are fixed here, so that Sums and Doubtful divide the calls in the same way.
	var restated string
	err = t.db.One(ctx, "look for a tenant's restatements", `SELECT toString(groupUniqArray(`+hourNumber+`)) FROM `+
		entries.atLeastOnce(`kind = 'restatement' AND `+during(policy.Window{Start: q.Span.Start.Add(-time.Hour), End: q.Span.End})), h.args[:1], &restated)
	// A meter that a quota counted has the units that were charged, so that it agrees with the statement. A settlement's
	// charges add to its decision's, and its usage replaces the decision's.
	h.calls = `(
		SELECT *,
			roundDown(toUnixTimestamp64Micro(time), CAST([` + strings.Join(steps, ", ") + `], 'Array(Int64)')) AS step,
			CAST([` + strings.Join(group, ", ") + `], 'Array(String)') AS group_values,
			multiIf(notEmpty(settled_meters), settled_version, charged_version != 0, charged_version, policy_version) AS version,
			notEmpty(actual_meters) AS settled,
			charged_version != 0 AND NOT (settled AND empty(settled_meters) AND notEmpty(charged_meters)) AS has_charges,
			if(has_charges, arrayConcat(charged_meters, settled_meters), []) AS counted_meters,
			if(settled, actual_meters, usage_meters) AS given_meters,
			multiIf(NOT settled, usage_units, NOT expired, actual_units,
				arrayMap((m, u) -> greatest(u, usage_units[indexOf(usage_meters, m)]), actual_meters, actual_units)) AS given_units,
			arrayConcat(counted_meters, given_meters) AS all_meters,
			arrayConcat(if(has_charges, arrayConcat(charged_units, settled_units), []),
				arrayMap((m, u) -> if(has(counted_meters, m), 0, u), given_meters, given_units)) AS all_units,
			toBool((` + strconv.FormatBool(q.Derived) + ` OR NOT hasAll(given_meters, counted_meters))
				AND (NOT has_charges OR ` + hourNumber + ` IN CAST(` + restated + `, 'Array(UInt32)'))) AS in_doubt
		FROM ` + entries.firstCalls(q.Span, restated != "[]") + ` AS calls
		LEFT JOIN ` + entries.firstSettlements(q.Span) + ` AS settlements USING series
		WHERE ` + where + `)`
	return h, err
}

// firstCalls has the calls of a span that are not void, and repeat no earlier one.
func (e tenantEntries) firstCalls(span policy.Window, restated bool) string {
	named := `(SELECT time, stream, seq, ` + entryHash + ` AS entry, ` + seriesHash + ` AS series FROM ` +
		e.atLeastOnce(isCall+` AND `+isNamed+` AND time < `+chsql.Instant(span.End)+` AND charged_until > `+chsql.Instant(span.Start)) + `)`
	// A row is matched to its void as in the view `imported_usage`.
	takenOut := `SELECT id, time, usage_meters, generation FROM voided_rows WHERE tenant = $1 AND ` + during(span)
	// A row's first copy may be in a window that ended before the span. Finding it reads all the tenant's ids, so
	// that is done only where a restatement may have taken the later copy out.
	if restated {
		takenOut += ` UNION ALL SELECT id, time, usage_meters, generation FROM (
			SELECT id, time, usage_meters, generation, min(time) OVER (PARTITION BY id, generation, usage_meters[1]) AS earliest
			FROM imported_generations WHERE tenant = $1 AND cityHash64(id) IN (
				SELECT cityHash64(id) FROM imported_generations WHERE tenant = $1 AND ` + during(span) + `))
			WHERE time > earliest`
	}
	return `(
		SELECT *, ` + seriesHash + ` AS series FROM ` + e.once(isCall+` AND `+during(span)) + `
		WHERE ` + entryHash + ` GLOBAL NOT IN (
			SELECT entry FROM (
				SELECT entry, dense_rank() OVER (PARTITION BY series ORDER BY time, stream, seq) AS arrival FROM ` + named + `
				WHERE series GLOBAL IN (SELECT series FROM ` + named + ` GROUP BY series HAVING min(entry) != max(entry)))
			WHERE arrival > 1)
		AND (kind != 'import' OR ` + importedRowHash + ` GLOBAL NOT IN (
			SELECT ` + voidedRowHash + ` FROM (` + takenOut + `))))`
}

// firstSettlements has the earliest settlement of each call in a span, whichever of the call's repeats gave out its ticket.
// One that has no requests is of a ticket for slots alone.
func (e tenantEntries) firstSettlements(span policy.Window) string {
	lastDay := policy.DayOf(span.End.Time()) + retryDays
	return `(
		SELECT if(keyed_series != 0, keyed_series, decision) AS series, actual_meters, actual_units, settled_meters, settled_units, settled_version, expired
		FROM (
			SELECT cityHash64(reference) AS decision, time, stream, seq, usage_meters AS actual_meters, usage_units AS actual_units,
				charged_meters AS settled_meters, charged_units AS settled_units, charged_version AS settled_version, toBool(reason = 'expired') AS expired
			FROM ` + e.atLeastOnce(`kind = 'settlement' AND has(usage_meters, 'requests') AND time >= `+chsql.Instant(span.Start.Add(-settlementSkew))+
		` AND charged_day <= `+dayLiteral(lastDay)) + `
		) AS settling
		LEFT JOIN (
			SELECT ` + entryHash + ` AS decision, ` + seriesHash + ` AS keyed_series
			FROM ` + e.atLeastOnce(`kind = 'decision' AND name != '' AND `+during(policy.Window{Start: span.Start, End: policy.InstantOf((lastDay + 1).Time())})) + `
		) AS keyed USING decision
		ORDER BY time, stream, seq, settled_version DESC LIMIT 1 BY series)`
}

func (c *Cell) into() []any { return []any{(*int64)(&c.Step), &c.Group, &c.Version} }

// Sums visits the sums in the order of their steps. The next visit overwrites the sum.
func (h History) Sums(ctx context.Context, visit func(*HistorySum) error) error {
	var s HistorySum
	return h.db.Each(ctx, "add up a tenant's usage", `
		SELECT step, group_values, version, meter, sum(toInt128(units)), in_doubt FROM `+h.calls+` ARRAY JOIN all_meters AS meter, all_units AS units
		GROUP BY step, group_values, version, meter, in_doubt ORDER BY step`,
		h.args, append(s.into(), &s.Meter, &s.Units, &s.InDoubt), func() error { return visit(&s) })
}

// Doubtful visits the doubtful calls before an instant, in the order of their steps. The next visit overwrites the call.
func (h History) Doubtful(ctx context.Context, before policy.Instant, visit func(*DoubtfulCall) error) error {
	var c DoubtfulCall
	return h.db.Each(ctx, "read a tenant's restated calls", `
		SELECT step, group_values, version, toUnixTimestamp64Micro(time), toUInt64(if(has_charges, basis, 0)), policy_version, app, endpoint, method,
			attribute_keys, attribute_values, ambiguous, usage_meters, usage_units, actual_meters, actual_units, expired, all_meters, all_units
		FROM `+h.calls+` WHERE in_doubt AND time < `+chsql.Instant(before)+` ORDER BY step`, h.args,
		append(c.into(), (*int64)(&c.At), &c.Basis, &c.KeptBy, &c.App, &c.Endpoint, &c.Method, &c.Keys, &c.Values, &c.Ambiguous,
			&c.Asked.Meters, &c.Asked.Units, &c.Actual.Meters, &c.Actual.Units, &c.Expired, &c.Recorded.Meters, &c.Recorded.Units),
		func() error { return visit(&c) })
}
