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

// Source is a row of the view `entry_sources`: an entry that no enforcer wrote, and who did.
type Source struct {
	EntryID    string    `json:"entry_id"`
	Kind       string    `json:"kind"`
	Time       time.Time `json:"time"`
	RecordedAt time.Time `json:"recorded_at"`
	Tenant     string    `json:"tenant"`
	// ID is that of an adjustment, or of the row that was imported or voided.
	ID string `json:"id"`
	// File, FileSHA256 and Line are an imported row's. The first release kept only the first.
	File       string `json:"file"`
	FileSHA256 string `json:"file_sha256"`
	Line       uint64 `json:"line"`
	Actor      string `json:"actor"`
	Reason     string `json:"reason"`
}

func (t Tables) sources(ctx context.Context, clauses string, args ...any) ([]Source, error) {
	return chsql.All(ctx, t.db, "look up an entry", `
		SELECT entry_id, kind, time, recorded_at, tenant, id, file, file_sha256, line, actor, reason FROM entry_sources `+clauses, args,
		func(s *Source) []any {
			return []any{&s.EntryID, &s.Kind, &s.Time, &s.RecordedAt, &s.Tenant, &s.ID, &s.File, &s.FileSHA256, &s.Line, &s.Actor, &s.Reason}
		})
}

// SourceOf returns nil for an entry that an enforcer wrote, or that the ledger lacks.
func (t Tables) SourceOf(ctx context.Context, id ledger.EntryID) (*Source, error) {
	var span policy.Window
	err := t.db.One(ctx, "look up an entry", `
		SELECT toUnixTimestamp64Micro(min(first_time)), toUnixTimestamp64Micro(max(last_time)) + 1
		FROM stream_runs WHERE stream = $1 AND last_seq >= $2 AND first_seq <= $2`, []any{id.Stream, id.Seq}, (*int64)(&span.Start), (*int64)(&span.End))
	if err != nil {
		return nil, err
	}
	return first(t.sources(ctx, `WHERE `+during(span)+` AND entry_id = $1`, id.String()))
}

// maxRestatements is how many of an hour's are listed.
const maxRestatements = "20"

// Restated is what restatements have done to one of a tenant's hours.
type Restated struct {
	// Restatements are the latest that count, latest first. Of two that raced to make one change, only one does.
	Restatements []Source `json:"restatements,omitempty"`
	// Plans are those under which the hour's units count now. It is empty if the hour was never restated.
	Plans []string `json:"plans_now,omitempty"`
	// Releases has, for each of those plans, the releases whose prices count now.
	Releases map[string][]uint32 `json:"releases_now,omitempty"`
}

// RestatedAt looks up the hour that holds an instant.
func (t Tables) RestatedAt(ctx context.Context, tenant string, at time.Time) (r Restated, err error) {
	start := restate.HourOf(policy.InstantOf(at))
	counted := ` FROM usage_entries WHERE tenant = $1 AND ` + during(policy.Window{Start: start, End: start.Add(time.Hour)})
	r.Restatements, err = t.sources(ctx, `JOIN (SELECT DISTINCT decision_id AS entry_id`+counted+` AND kind = 'restatement') AS counted USING entry_id
		WHERE time = `+chsql.Instant(start)+` AND tenant = $1 ORDER BY recorded_at DESC, entry_id LIMIT `+maxRestatements, tenant)
	if err != nil || len(r.Restatements) == 0 {
		return r, err
	}
	var plan string
	var version uint32
	r.Releases = map[string][]uint32{}
	err = t.db.Each(ctx, "look up an hour's plans", `SELECT plan, policy_version`+counted+` GROUP BY ALL HAVING sum(units) > 0 ORDER BY ALL`,
		[]any{tenant}, []any{&plan, &version}, func() error {
			if r.Releases[plan] == nil {
				r.Plans = append(r.Plans, plan)
			}
			r.Releases[plan] = append(r.Releases[plan], version)
			return nil
		})
	return r, err
}

// RowFacts is what an imported row said, from the view `imported_usage`.
type RowFacts struct {
	App        string            `json:"app"`
	Endpoint   string            `json:"endpoint"`
	Method     string            `json:"method"`
	Plan       string            `json:"plan"`
	TraceID    string            `json:"trace_id"`
	Usage      map[string]int64  `json:"usage"`
	Attributes map[string]string `json:"attributes"`
	Generation uint32            `json:"generation"`
	// EntryID is the row's own, and VoidID is its void's, if it has one.
	EntryID string `json:"entry_id"`
	VoidID  string `json:"void_id"`
}

// RowOf returns the row that an entry imported or voided, or else nil.
func (t Tables) RowOf(ctx context.Context, s Source) (*RowFacts, error) {
	return first(chsql.All(ctx, t.db, "look up an imported row", `
		SELECT app, endpoint, method, plan, trace_id, usage, attributes, generation, entry_id, void_id FROM imported_usage
		WHERE time = `+chsql.Instant(policy.InstantOf(s.Time))+` AND tenant = $1 AND id = $2 AND (entry_id = $3 OR void_id = $3) ORDER BY stream, seq LIMIT 1`,
		[]any{s.Tenant, s.ID, s.EntryID}, func(r *RowFacts) []any {
			return []any{&r.App, &r.Endpoint, &r.Method, &r.Plan, &r.TraceID, &r.Usage, &r.Attributes, &r.Generation, &r.EntryID, &r.VoidID}
		}))
}

// SourceCharge is a charge of an entry that no enforcer wrote, which may be a top-up, or move units between plans.
type SourceCharge struct {
	clickhouse.Charge
	Plan    string `json:"plan"`
	Granted int64  `json:"granted"`
	// StatementPlan is the plan whose quota the statement shows: the latest in its window.
	StatementPlan string `json:"statement_plan"`
}

// ChargesOf lists those of an entry's charges that count, with their statements as they stand now.
func (t Tables) ChargesOf(ctx context.Context, s Source) ([]SourceCharge, error) {
	return chsql.All(ctx, t.db, "look up an entry's charges", `
		SELECT `+figureColumns+`, kind, tenant, limit_name, subject, window_start, window_end, counted_on, units, charged_under, topped_up, plan
		FROM (
			SELECT kind, tenant, limit_name, subject, window_start, window_end, meter AS counted_on, units, plan AS charged_under, granted AS topped_up
			FROM usage_entries WHERE tenant IN ($1, '') AND time = `+chsql.Instant(policy.InstantOf(s.Time))+` AND decision_id = $2
		) AS charged
		LEFT JOIN (SELECT * FROM statements WHERE tenant IN ($1, '')) AS stated USING (tenant, limit_name, subject, window_start, window_end)
		ORDER BY limit_name, subject, units`, []any{s.Tenant, s.EntryID}, func(c *SourceCharge) []any {
		return append(intoFigures(&c.Statement), &c.Kind, &c.Tenant, &c.Limit, &c.Subject, &c.WindowStart, &c.WindowEnd, &c.Meter, &c.Units, &c.Plan, &c.Granted, &c.StatementPlan)
	})
}
