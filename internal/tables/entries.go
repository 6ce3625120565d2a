package tables

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// EntryFilter picks raw checks and settlements, for a replay.
type EntryFilter struct {
	// Tenants is empty for all of them.
	Tenants []string
	// Version picks the checks that one release decided, or any if it is 0. It does not narrow the settlements.
	Version uint32
}

// within returns the filter as a condition on a span of `entries`, and its arguments.
func (f EntryFilter) within(span policy.Window) (where string, args []any) {
	where = `time >= ` + chsql.Instant(span.Start) + ` AND time < ` + chsql.Instant(span.End) + ` AND kind IN ('decision', 'settlement')`
	if len(f.Tenants) > 0 {
		where, args = where+` AND tenant != '' AND has($1, tenant)`, []any{f.Tenants}
	}
	if f.Version != 0 {
		where += fmt.Sprintf(` AND (policy_version = %d OR kind = 'settlement')`, f.Version)
	}
	return where, args
}

// CountEntries visits each second of a span that has entries, in order. A redelivered entry may count twice.
func (t Tables) CountEntries(ctx context.Context, f EntryFilter, span policy.Window, visit func(second policy.Instant, rows int64)) error {
	var second policy.Instant
	var rows int64
	where, args := f.within(span)
	return t.db.Each(ctx, "count entries", `SELECT toInt64(toUnixTimestamp(time)) * 1000000 AS second, toInt64(count()) FROM entries
		WHERE `+where+` GROUP BY second ORDER BY second`, args, []any{(*int64)(&second), &rows}, func() error { visit(second, rows); return nil })
}

// Entry is a check or a settlement.
type Entry struct {
	At policy.Instant
	// Ticket is the same for a check that got a ticket and for its settlement. It is 0 for any other check.
	Ticket uint64
	Packed PackedCall
}

// Entries visits each entry of a span once, in the order of time. ClickHouse sorts them all at once,
// so divide a long span by CountEntries.
func (t Tables) Entries(ctx context.Context, f EntryFilter, span policy.Window, visit func(Entry) error) error {
	type identity struct {
		at          policy.Instant
		stream, seq uint64
	}
	var e Entry
	var id, previous identity
	where, args := f.within(span)
	return t.db.Each(ctx, "read entries", `SELECT toUnixTimestamp64Micro(time) AS at, cityHash64(toString(stream)) AS of, seq,
			multiIf(kind = 'settlement', cityHash64(reference), reserved, cityHash64(concat(toString(stream), '-', toString(seq))), 0),
			toString(`+packedCall+`)
		FROM entries WHERE `+where+` ORDER BY at, of, seq`,
		args, []any{(*int64)(&id.at), &id.stream, &id.seq, &e.Ticket, (*string)(&e.Packed)}, func() error {
			// A redelivered entry follows its first copy.
			if id == previous {
				return nil
			}
			previous, e.At = id, id.at
			return visit(e)
		})
}

// PackedCall is a RecordedCall as one text. Most entries repeat an earlier one's, so a reader can unpack each text once.
type PackedCall string

// packedCall joins fields by line feeds and lists by carriage returns. No field of a check may hold either.
const packedCall = `concat(toString(
		toUInt8(kind = 'settlement') + 2 * toUInt8(reserved) + 4 * toUInt8(repeat) + 8 * toUInt8(degraded) + 16 * toUInt8(failed)),
	'\n', toString(policy_version), '\n', toString(calls), '\n', tenant, '\n', app, '\n', endpoint, '\n', method, '\n', plan,
	'\n', reason, '\n', denied_by, '\n', enforcer, '\n', region,
	'\n', arrayStringConcat(usage_meters, '\r'), '\n', arrayStringConcat(usage_units, '\r'),
	'\n', arrayStringConcat(attribute_keys, '\r'), '\n', arrayStringConcat(attribute_values, '\r'))`

// RecordedCall is what the ledger says of a check or a settlement, apart from its time and its id.
type RecordedCall struct {
	Settlement, Reserved, Repeat, Degraded, Failed bool
	Version                                        uint32
	// Calls is above 1 for an entry that stands for several equal denials.
	Calls                               int64
	Tenant, App, Endpoint, Method, Plan string
	Reason, DeniedBy, Enforcer, Region  string
	// Usage is by meter, and negative for a refund. It is nil if there is none, as Attributes is.
	Usage      map[string]int64
	Attributes map[string]string
}

// Unpack returns a call whose maps are the caller's own.
func (p PackedCall) Unpack() (RecordedCall, error) {
	f := strings.Split(string(p), "\n")
	if len(f) != 16 {
		return RecordedCall{}, fmt.Errorf("the ledger has an entry that no enforcer wrote: %.200q", p)
	}
	number := func(digits string) int64 {
		n, _ := strconv.ParseInt(digits, 10, 64) // The query wrote the digits, so they always parse.
		return n
	}
	flags := number(f[0])
	c := RecordedCall{
		Settlement: flags&1 != 0, Reserved: flags&2 != 0, Repeat: flags&4 != 0, Degraded: flags&8 != 0, Failed: flags&16 != 0,
		Version: uint32(number(f[1])), Calls: number(f[2]),
		Tenant: f[3], App: f[4], Endpoint: f[5], Method: f[6], Plan: f[7], Reason: f[8], DeniedBy: f[9], Enforcer: f[10], Region: f[11],
	}
	if f[12] != "" {
		c.Usage = map[string]int64{}
		units := strings.Split(f[13], "\r")
		for i, meter := range strings.SplitN(f[12], "\r", len(units)) {
			c.Usage[meter] = number(units[i])
		}
	}
	if f[14] != "" {
		c.Attributes = map[string]string{}
		values := strings.Split(f[15], "\r")
		for i, key := range strings.SplitN(f[14], "\r", len(values)) {
			c.Attributes[key] = values[i]
		}
	}
	return c, nil
}
