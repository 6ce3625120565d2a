package tables

import (
	"context"
	"time"

	"quotaledger/internal/restate"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// Settlement is how a reserved call ended.
type Settlement struct {
	// Outcome is that of the view `reservations`.
	Outcome string `json:"outcome"`
	// Time is zero, and Usage nil, if the call is unsettled.
	Time time.Time `json:"time,omitzero"`
	// Usage is what the settlement reported.
	Usage map[string]int64 `json:"usage,omitempty"`
	// Actor and Reason are those of a correction.
	Actor  string `json:"actor,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// SettlementOf returns the earliest settlement of a reserved call, whichever of the call's repeats gave out its ticket.
// Unlike the view `reservations`, it holds only that one call's entries in memory.
func (t Tables) SettlementOf(ctx context.Context, d clickhouse.Decision) (*Settlement, error) {
	action, at := "look up the settlement of "+d.ID, policy.InstantOf(d.Time)
	const id = `concat(stream, '-', toString(seq))`
	var name string
	var until policy.Instant
	err := t.db.One(ctx, action, `SELECT any(name), toUnixTimestamp64Micro(any(charged_until)) FROM entries
		WHERE tenant = $1 AND time = `+chsql.Instant(at)+` AND `+id+` = $2`, []any{d.Tenant, d.ID}, &name, (*int64)(&until))
	since, ids := at, []string{d.ID}
	if err == nil && name != "" {
		err = t.db.One(ctx, action, `SELECT toUnixTimestamp64Micro(min(time)), groupUniqArray(1000)(`+id+`) FROM entries
			WHERE tenant = $1 AND kind = 'decision' AND name = $2 AND charged_until = `+chsql.Instant(until),
			[]any{d.Tenant, name}, (*int64)(&since), &ids)
	}
	if err != nil {
		return nil, err
	}
	found, err := chsql.All(ctx, t.db, action, `
		SELECT multiIf(basis = 1, 'corrected', reason = 'expired', 'expired', failed, 'failed', estimated, 'estimated', 'settled'), time,
			mapFromArrays(usage_meters, usage_units), actor, actor_reason
		FROM entries WHERE tenant = $1 AND kind = 'settlement' AND has($2, reference) AND time >= `+chsql.Instant(since.Add(-settlementSkew))+`
		ORDER BY time, stream, seq LIMIT 1`,
		[]any{d.Tenant, ids}, func(s *Settlement) []any { return []any{&s.Outcome, &s.Time, &s.Usage, &s.Actor, &s.Reason} })
	if len(found) == 0 {
		return &Settlement{Outcome: "unsettled"}, err
	}
	return &found[0], nil
}

// Call returns a decision as a restatement reads it, or nil if it is not yet recorded whole.
func (t Restating) Call(ctx context.Context, tenant string, at policy.Instant, id ledger.EntryID) (*restate.Entry, error) {
	span := policy.Window{Start: at, End: at + 1}
	r, err := t.newEntryReader(ctx, `tenant = $1 AND `+during(span), tenant)
	if err != nil {
		return nil, err
	}
	found, err := r.byID(ctx, tenant, span, []ledger.EntryID{id})
	if len(found) == 0 {
		return nil, err
	}
	return found[0], err
}
