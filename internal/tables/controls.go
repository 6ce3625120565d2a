package tables

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// ControlRecord is a control or its end, and where it came from.
type ControlRecord struct {
	policy.Control
	// Offset is that of its batch in the tenants topic, which holds no other control.
	Offset   int64
	SignedBy string
}

// InsertControls stores rows of the views `overrides`, `budgets`, `blocks` and `resets`. No biller reads them, so they need no receipt.
func (t Tables) InsertControls(ctx context.Context, records []ControlRecord) error {
	rows := make([][]any, len(records))
	for i, c := range records {
		keys, values := []string{}, []string{}
		for _, a := range c.Match {
			keys, values = append(keys, a.Key), append(values, a.Value)
		}
		var ended *time.Time
		if c.Ended != 0 {
			ended = new(c.Ended.Time())
		}
		rows[i] = []any{
			policy.Normalize(c.Tenant), string(c.Kind), c.ID, c.Offset, policy.Normalize(c.Limit), c.Subject, c.Units, c.Currency, keys, values,
			c.At.Time(), c.Expires.Time(), c.SignedBy, c.Actor, c.Reason, ended, c.EndedBy, c.EndReason,
		}
	}
	return t.db.Insert(ctx, `control_records (tenant, kind, id, log_offset, limit_name, subject, units, currency, match_keys, match_values,
		starts_at, expires_at, signed_by, actor, reason, ended_at, ended_by, end_reason)`, rows)
}

// Control is a row of the view `overrides`, `budgets`, `blocks` or `resets`.
type Control struct {
	Kind    string `json:"kind"`
	Tenant  string `json:"tenant"`
	ID      string `json:"id"`
	Limit   string `json:"limit_name,omitempty"`
	Subject string `json:"subject,omitempty"`
	// Units is an override's or a budget's value, or the room that a reset gave a quota. With a Currency it is billionths of its unit.
	Units    int64             `json:"units"`
	Currency string            `json:"currency,omitempty"`
	Match    map[string]string `json:"match,omitempty"`
	StartsAt time.Time         `json:"starts_at"`
	// ExpiresAt is nil for never.
	ExpiresAt *time.Time `json:"expires_at"`
	Status    string     `json:"status"`
	Actor     string     `json:"actor,omitempty"`
	Reason    string     `json:"reason,omitempty"`
	// Note is no column. It says what an override came to for one call, where that was not its value.
	Note string `json:"note,omitempty"`
}

// ControlsOf returns the block that denied a call, or else the override, the budget and the latest reset that each of its accounts was under.
// The reset of a rate or of slots never ends, and is mentioned for a day. The ledger has no call's path, so an account that counts per path is not found.
func (t Tables) ControlsOf(ctx context.Context, d clickhouse.Decision) ([]Control, error) {
	at := chsql.Instant(policy.InstantOf(d.Time))
	where := `tenant = $1 AND kind != 'block' AND has($2, limit_name) AND starts_at <= ` + at + ` AND until > ` + at + `
		AND hasAll($3, arrayMap(pair -> decodeURLComponent(pair), splitByChar(',', subject)))
		AND (kind != 'reset' OR units > 0 OR starts_at > ` + at + ` - INTERVAL 1 DAY)
		ORDER BY limit_name, kind, subject DESC, starts_at DESC LIMIT 1 BY limit_name, kind`
	args := []any{d.Tenant, d.Limits, subjectPairs(d)}
	if d.Reason == string(policy.Blocked) {
		// The tenant's own block may share its id with one for every tenant.
		where = `tenant IN ($1, '') AND kind = 'block' AND id = $2 ORDER BY starts_at <= ` + at + ` AND until > ` + at + ` DESC, tenant DESC LIMIT 1`
		args = []any{d.Tenant, d.DeniedBy}
	} else if len(d.Limits) == 0 {
		return nil, nil
	}
	return t.controls(ctx, "look up the controls behind "+d.ID, where, args)
}

// ControlsWithID returns the controls with an id that are the tenant's, or for every tenant.
func (t Tables) ControlsWithID(ctx context.Context, tenant, id string) ([]Control, error) {
	return t.controls(ctx, "look up the control "+id, `tenant IN ($1, '') AND id = $2 ORDER BY starts_at`, []any{tenant, id})
}

func (t Tables) controls(ctx context.Context, action, where string, args []any) ([]Control, error) {
	return chsql.All(ctx, t.db, action, `
		SELECT kind, tenant, id, limit_name, subject, units, currency, match, starts_at, expires_at, status, actor, reason
		FROM control_states WHERE `+where, args, func(c *Control) []any {
		return []any{&c.Kind, &c.Tenant, &c.ID, &c.Limit, &c.Subject, &c.Units, &c.Currency, &c.Match, &c.StartsAt, &c.ExpiresAt, &c.Status, &c.Actor, &c.Reason}
	})
}

// StreamsWith returns those of the streams whose markers say that their enforcer has a feature.
func (t Tables) StreamsWith(ctx context.Context, feature ledgerv1.Feature, streams []string) ([]string, error) {
	if len(streams) == 0 {
		return nil, nil
	}
	return chsql.All(ctx, t.db, "read what the enforcers support",
		`SELECT DISTINCT toString(stream) FROM stream_runs WHERE has($1, stream) AND bitAnd(features, $2) != 0`,
		[]any{streams, int32(feature)}, intoName)
}
