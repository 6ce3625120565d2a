package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// ErrNotRecorded means that the ledger has no decision with an id.
var ErrNotRecorded = errors.New("the ledger has no such decision")

// Decision is a row of the view `decisions`, with what it charged.
type Decision struct {
	ID             string            `ch:"decision_id" json:"decision_id"`
	Time           time.Time         `ch:"time" json:"time"`
	Tenant         string            `ch:"tenant" json:"tenant"`
	App            string            `ch:"app" json:"app"`
	Endpoint       string            `ch:"endpoint" json:"endpoint"`
	Method         string            `ch:"method" json:"method"`
	Plan           string            `ch:"plan" json:"plan"`
	Allowed        bool              `ch:"allowed" json:"allowed"`
	Reason         string            `ch:"reason" json:"reason"`
	DeniedBy       string            `ch:"denied_by" json:"denied_by"`
	ShadowDeniedBy []string          `ch:"shadow_denied_by" json:"shadow_denied_by"`
	SoftExceeded   []string          `ch:"soft_exceeded" json:"soft_exceeded"`
	Limits         []string          `ch:"limits" json:"limits"`
	Usage          map[string]int64  `ch:"usage" json:"usage"`
	Attributes     map[string]string `ch:"attributes" json:"attributes"`
	QueuedMillis   uint32            `ch:"queued_ms" json:"queued_ms"`
	QueuedBy       string            `ch:"queued_by" json:"queued_by"`
	Reserved       bool              `ch:"reserved" json:"reserved"`
	Repeat         bool              `ch:"repeat" json:"repeat"`
	Degraded       bool              `ch:"degraded" json:"degraded"`
	CounterSource  string            `ch:"counter_source" json:"counter_source"`
	PolicyVersion  uint32            `ch:"policy_version" json:"policy_version"`
	Region         string            `ch:"region" json:"region"`
	Enforcer       string            `ch:"enforcer" json:"enforcer"`
	TraceID        string            `ch:"trace_id" json:"trace_id"`
	Calls          uint32            `ch:"calls" json:"calls"`

	// Release is nil if the ledger has not recorded the decision's release.
	Release *ReleaseNote `ch:"-" json:"release"`
	// Charges include those of the decision's settlement.
	Charges []Charge `ch:"-" json:"charges"`
}

// ReleaseNote says who published a release, and why.
type ReleaseNote struct {
	EffectiveAt time.Time `ch:"effective_at" json:"effective_at"`
	Author      string    `ch:"author" json:"author"`
	Approver    string    `ch:"approver" json:"approver"`
	Reason      string    `ch:"reason" json:"reason"`
}

// Charge is a row of the view `usage_entries`, with its statement as it stands now.
type Charge struct {
	Kind        string    `ch:"kind" json:"kind"`
	Tenant      string    `ch:"tenant" json:"tenant"`
	Limit       string    `ch:"limit_name" json:"limit_name"`
	Subject     string    `ch:"subject" json:"subject"`
	WindowStart time.Time `ch:"window_start" json:"window_start"`
	WindowEnd   time.Time `ch:"window_end" json:"window_end"`
	Meter       string    `ch:"meter" json:"meter"`
	Units       int64     `ch:"units" json:"units"`

	Statement Statement `ch:"-" json:"statement"`
}

// Statement is the figures of a row of the view `statements`.
type Statement struct {
	Quota    int64  `ch:"quota" json:"quota"`
	Granted  int64  `ch:"granted" json:"granted"`
	Repaid   int64  `ch:"repaid" json:"repaid"`
	Used     int64  `ch:"used" json:"used"`
	Included int64  `ch:"included" json:"included"`
	Borrowed int64  `ch:"borrowed" json:"borrowed"`
	Overage  int64  `ch:"overage" json:"overage"`
	Excess   int64  `ch:"excess" json:"excess"`
	Final    bool   `ch:"final" json:"final"`
	Revision uint32 `ch:"revision" json:"revision"`
	// Credited is the part of Included that lasting grants covered.
	Credited int64 `ch:"credited" json:"credited,omitempty"`
	// Currency is set for a money limit, whose figures are billionths of its unit.
	Currency string `ch:"currency" json:"currency,omitempty"`
}

// Decision looks up one decision. Its stream's progress gives the time, so the cost does not grow with the ledger.
func (s *Store) Decision(ctx context.Context, id ledger.EntryID) (Decision, error) {
	var from, to policy.Instant
	err := s.db().One(ctx, "look up a decision", `
		SELECT toUnixTimestamp64Micro(min(first_time)), toUnixTimestamp64Micro(max(last_time))
		FROM stream_runs WHERE stream = $1 AND last_seq >= $2 AND first_seq <= $2 AND NOT expired`,
		[]any{id.Stream, id.Seq}, (*int64)(&from), (*int64)(&to))
	if err != nil {
		return Decision{}, err
	}
	found, err := chsql.All(ctx, s.db(), "look up a decision", `
		SELECT decision_id, time, tenant, app, endpoint, method, plan, allowed, reason, denied_by,
			shadow_denied_by, soft_exceeded, limits, usage, attributes, queued_ms, queued_by, reserved, repeat,
			degraded, counter_source, policy_version, region, enforcer, trace_id, calls
		FROM decisions WHERE time BETWEEN `+chsql.Instant(from)+` AND `+chsql.Instant(to)+` AND stream = $1 AND seq = $2`,
		[]any{id.Stream, id.Seq}, func(d *Decision) []any {
			return []any{
				&d.ID, &d.Time, &d.Tenant, &d.App, &d.Endpoint, &d.Method, &d.Plan, &d.Allowed, &d.Reason, &d.DeniedBy,
				&d.ShadowDeniedBy, &d.SoftExceeded, &d.Limits, &d.Usage, &d.Attributes, &d.QueuedMillis, &d.QueuedBy, &d.Reserved, &d.Repeat,
				&d.Degraded, &d.CounterSource, &d.PolicyVersion, &d.Region, &d.Enforcer, &d.TraceID, &d.Calls,
			}
		})
	if err != nil {
		return Decision{}, err
	}
	if len(found) == 0 {
		return Decision{}, fmt.Errorf("%s: %w", id, ErrNotRecorded)
	}
	d := found[0]
	if d.Release, err = s.releaseNote(ctx, d.PolicyVersion); err == nil {
		d.Charges, err = s.chargesOf(ctx, &d)
	}
	return d, err
}

// releaseNote returns nil for a release that the ledger has not recorded.
func (s *Store) releaseNote(ctx context.Context, version uint32) (*ReleaseNote, error) {
	notes, err := chsql.All(ctx, s.db(), "look up a decision", `SELECT effective_at, author, approver, reason FROM releases WHERE version = $1`,
		[]any{version}, func(n *ReleaseNote) []any { return []any{&n.EffectiveAt, &n.Author, &n.Approver, &n.Reason} })
	if len(notes) == 0 {
		return nil, err
	}
	return &notes[0], nil
}

// chargesOf never returns nil, so that a decision without charges has an empty list in JSON.
func (s *Store) chargesOf(ctx context.Context, d *Decision) ([]Charge, error) {
	when := "time = " + chsql.Instant(policy.InstantOf(d.Time))
	if d.Reserved {
		when = "(" + when + " OR kind = 'settlement')"
	}
	charges, err := chsql.All(ctx, s.db(), "look up a decision", `
		SELECT kind, tenant, limit_name, subject, window_start, window_end, meter, units
		FROM usage_entries WHERE tenant IN ($1, '') AND `+when+` AND decision_id = $2 ORDER BY kind, limit_name`,
		[]any{d.Tenant, d.ID}, func(c *Charge) []any {
			return []any{&c.Kind, &c.Tenant, &c.Limit, &c.Subject, &c.WindowStart, &c.WindowEnd, &c.Meter, &c.Units}
		})
	if err != nil || len(charges) == 0 {
		return []Charge{}, err
	}
	return charges, s.addStatements(ctx, charges)
}

// addStatements reads them in one query, since the view takes far longer to plan than to run.
func (s *Store) addStatements(ctx context.Context, charges []Charge) error {
	var tenants, limits, subjects, starts []string
	for _, c := range charges {
		tenants, limits, subjects = append(tenants, c.Tenant), append(limits, c.Limit), append(subjects, c.Subject)
		starts = append(starts, chsql.Instant(policy.InstantOf(c.WindowStart)))
	}
	var row Charge
	st := &row.Statement
	return s.db().Each(ctx, "look up a decision", `
		SELECT tenant, limit_name, subject, window_start,
			quota, granted, repaid, used, included, borrowed, overage, excess, final, revision, credited, currency
		FROM statements
		WHERE tenant IN ($1) AND limit_name IN ($2) AND subject IN ($3) AND window_start IN (`+strings.Join(starts, ", ")+`)`,
		[]any{tenants, limits, subjects},
		[]any{&row.Tenant, &row.Limit, &row.Subject, &row.WindowStart,
			&st.Quota, &st.Granted, &st.Repaid, &st.Used, &st.Included, &st.Borrowed, &st.Overage, &st.Excess, &st.Final, &st.Revision, &st.Credited, &st.Currency},
		func() error {
			for i, c := range charges {
				if c.Tenant == row.Tenant && c.Limit == row.Limit && c.Subject == row.Subject && c.WindowStart.Equal(row.WindowStart) {
					charges[i].Statement = row.Statement
				}
			}
			return nil
		})
}
