package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"time"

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
}

// Decision looks up one decision. Its stream's progress gives the time, so the cost does not grow with the ledger.
func (s *Store) Decision(ctx context.Context, id ledger.EntryID) (Decision, error) {
	var from, to policy.Instant
	err := s.conn.QueryRow(ctx, `
		SELECT toUnixTimestamp64Micro(min(first_time)), toUnixTimestamp64Micro(max(last_time))
		FROM stream_runs WHERE stream = $1 AND last_seq >= $2 AND first_seq <= $2 AND NOT expired`,
		id.Stream, id.Seq).Scan((*int64)(&from), (*int64)(&to))
	var found []Decision
	if err == nil {
		err = s.conn.Select(ctx, &found, `SELECT * EXCEPT (priority, stream, seq, recorded_at) FROM decisions
			WHERE time BETWEEN `+instant(from)+` AND `+instant(to)+` AND stream = $1 AND seq = $2`, id.Stream, id.Seq)
	}
	if err != nil {
		return Decision{}, s.failed("look up a decision", err)
	}
	if len(found) == 0 {
		return Decision{}, fmt.Errorf("%s: %w", id, ErrNotRecorded)
	}
	d := found[0]
	return d, s.failed("look up a decision", s.elaborate(ctx, &d))
}

func (s *Store) elaborate(ctx context.Context, d *Decision) error {
	var releases []ReleaseNote
	err := s.conn.Select(ctx, &releases, `SELECT effective_at, author, approver, reason FROM releases WHERE version = $1`, d.PolicyVersion)
	if err != nil {
		return err
	}
	if len(releases) > 0 {
		d.Release = &releases[0]
	}
	at := instant(policy.InstantOf(d.Time))
	when := "time = " + at
	if d.Reserved {
		when = "(" + when + " OR kind = 'settlement')"
	}
	d.Charges = []Charge{}
	err = s.conn.Select(ctx, &d.Charges, `SELECT kind, tenant, limit_name, subject, window_start, window_end, meter, units
		FROM usage_entries WHERE tenant IN ($1, '') AND `+when+` AND decision_id = $2 ORDER BY kind, limit_name`, d.Tenant, d.ID)
	for i := 0; err == nil && i < len(d.Charges); i++ {
		c := &d.Charges[i]
		err = s.conn.QueryRow(ctx, `SELECT quota, granted, repaid, used, included, borrowed, overage, excess, final, revision FROM statements
			WHERE tenant = $1 AND limit_name = $2 AND subject = $3 AND window_start = `+instant(policy.InstantOf(c.WindowStart)),
			c.Tenant, c.Limit, c.Subject).ScanStruct(&c.Statement)
	}
	return err
}
