package tables

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// Statement is a row of the view `statements`.
type Statement struct {
	Tenant, Limit, Subject string
	Start, End             time.Time
	Meter, Plan            string
	clickhouse.Statement
	Approximate int64
	// Abandoned are the streams that were lost during the window, so that some usage may be missing.
	Abandoned []string
}

const figureColumns = `quota, granted, repaid, used, included, borrowed, overage, excess, final, revision, credited, currency`

func intoFigures(s *clickhouse.Statement) []any {
	return []any{&s.Quota, &s.Granted, &s.Repaid, &s.Used, &s.Included, &s.Borrowed, &s.Overage, &s.Excess, &s.Final, &s.Revision, &s.Credited, &s.Currency}
}

// statements lists those of the account's tenant that meet a condition, which may also use the
// parameters `limit` and `subject`, and must end with an order.
func (t Tables) statements(ctx context.Context, of ledger.Account, where string, p chsql.Params, page Page) ([]Statement, error) {
	statements, err := list(ctx, t, "read statements", `
		SELECT `+figureColumns+`, tenant, limit_name, subject, window_start, window_end, meter, plan, approximate, abandoned_streams
		FROM statements WHERE tenant = {tenant:String} AND `+where, withAccount(p, of), page, func(s *Statement) []any {
		return append(intoFigures(&s.Statement), &s.Tenant, &s.Limit, &s.Subject, &s.Start, &s.End, &s.Meter, &s.Plan, &s.Approximate, &s.Abandoned)
	})
	if err != nil || t.history == nil {
		return statements, err
	}
	return statements, t.drawCredit(ctx, statements)
}

// DrawingCredit returns tables whose lists of statements work out for themselves what credit covers. The view
// learns that from a biller, and until then has the latest usage on credit as overage or excess.
func (t Tables) DrawingCredit(h *policy.History) Tables {
	t.history = h
	return t
}

// drawCredit works out again each statement that is not final, has passed its allowance, and is of an account with credit.
func (t Tables) drawCredit(ctx context.Context, statements []Statement) error {
	byAccount := map[ledger.Account][]*Statement{}
	var latest policy.Instant
	for i := range statements {
		s := &statements[i]
		account := ledger.Account{Tenant: s.Tenant, Limit: s.Limit, Subject: s.Subject}
		if !s.Final && s.Used > s.Included-s.Credited && credit.Applies(t.history, account) {
			byAccount[account], latest = append(byAccount[account], s), max(latest, policy.InstantOf(s.Start))
		}
	}
	found, err := balances.Reader{History: t.history, Ledger: Credit(t)}.Read(ctx, slices.Collect(maps.Keys(byAccount)), latest)
	for _, balance := range found {
		for _, s := range byAccount[balance.Account] {
			drawn := balance.Statement(policy.Window{Start: policy.InstantOf(s.Start), End: policy.InstantOf(s.End)})
			s.Granted, s.Repaid, s.Used, s.Credited = drawn.Granted, drawn.Repaid, drawn.Used, drawn.Credited
			s.Included, s.Borrowed, s.Overage, s.Excess = drawn.Included, drawn.Borrowed, drawn.Overage, drawn.Excess
		}
	}
	return err
}

const ofLimitAndSubject = `limit_name = {limit:String} AND subject = {subject:String}`

func withAccount(p chsql.Params, a ledger.Account) chsql.Params {
	return p.With("tenant", a.Tenant).With("limit", a.Limit).With("subject", a.Subject)
}

// StatementAt returns the statement of the account's window that holds an instant, or nil.
func (t Tables) StatementAt(ctx context.Context, of ledger.Account, at policy.Instant) (*Statement, error) {
	return first(t.statements(ctx, of, ofLimitAndSubject+` AND window_start <= `+from+` AND window_end > `+from+`
		ORDER BY window_start DESC`, startingAt(at), Page{Rows: 1}))
}

// AccountStatements lists one account's windows that end after an instant, latest first.
func (t Tables) AccountStatements(ctx context.Context, of ledger.Account, after policy.Instant, most int) ([]Statement, error) {
	return t.statements(ctx, of, ofLimitAndSubject+` AND window_end > `+from+` ORDER BY window_start DESC`, startingAt(after), Page{Rows: most})
}

// TenantStatements lists a tenant's windows that end after an instant, latest first. An empty limit or subject picks all.
func (t Tables) TenantStatements(ctx context.Context, of ledger.Account, after policy.Instant, page Page) ([]Statement, error) {
	return t.statements(ctx, of, `({limit:String} = '' OR {limit:String} = limit_name) AND ({subject:String} = '' OR {subject:String} = subject) AND window_end > `+from+`
		ORDER BY window_start DESC, used DESC, limit_name, subject`, startingAt(after), page)
}

// StatementsPastAllowance lists a tenant's windows that overlap a span and used more than their allowance,
// oldest first. An empty limit picks all.
func (t Tables) StatementsPastAllowance(ctx context.Context, tenant, limit string, span policy.Window, page Page) ([]Statement, error) {
	return t.statements(ctx, ledger.Account{Tenant: tenant, Limit: limit}, `({limit:String} = '' OR {limit:String} = limit_name)
		AND window_start < `+to+` AND window_end > `+from+` AND used > included - credited ORDER BY window_start, limit_name, subject`, between(span), page)
}

// Refusal is the account and window that denied a call, with its statement as it stands now.
type Refusal struct {
	Tenant      string    `json:"tenant"`
	Limit       string    `json:"limit_name"`
	Subject     string    `json:"subject"`
	WindowStart time.Time `json:"window_start"`
	WindowEnd   time.Time `json:"window_end"`

	Statement clickhouse.Statement `json:"statement"`
}

// RefusalOf returns the window of the quota that denied a call, or nil if the ledger has no usage in it.
// Without a recorded denial it finds the account by the call's own fields. The path is not among them,
// so an account that counts per path is then not found.
func (t Tables) RefusalOf(ctx context.Context, d clickhouse.Decision, recorded *Denial) (*Refusal, error) {
	at := chsql.Instant(policy.InstantOf(d.Time))
	account := `tenant IN ($1, '') AND hasAll($3, arrayMap(pair -> decodeURLComponent(pair), splitByChar(',', subject)))`
	args := []any{d.Tenant, d.DeniedBy, subjectPairs(d)}
	if recorded != nil {
		at, account, args[2] = chsql.Instant(policy.InstantOf(*recorded.WindowStart)), `tenant = $1 AND subject = $3`, recorded.Subject
		if recorded.Shared {
			args[0] = ""
		}
	}
	return first(chsql.All(ctx, t.db, "look up the quota that denied "+d.ID, `
		SELECT `+figureColumns+`, tenant, limit_name, subject, window_start, window_end FROM statements
		WHERE `+account+` AND limit_name = $2 AND window_start <= `+at+` AND window_end > `+at+`
		ORDER BY tenant DESC, window_start DESC LIMIT 1`, args, func(r *Refusal) []any {
		return append(intoFigures(&r.Statement), &r.Tenant, &r.Limit, &r.Subject, &r.WindowStart, &r.WindowEnd)
	}))
}

// subjectPairs returns each KEY=VALUE that the subject of one of a call's accounts may have, and "" for no subject.
func subjectPairs(d clickhouse.Decision) []string {
	pairs := []string{"", "tenant=" + d.Tenant, "app=" + d.App, "endpoint=" + d.Endpoint, "method=" + strings.ToUpper(d.Method)}
	for key, value := range d.Attributes {
		pairs = append(pairs, key+"="+value)
	}
	return pairs
}

// UsageEntry is a row of the view `usage_entries`: what one entry charged to one account.
type UsageEntry struct {
	Time             time.Time
	ID, Kind, Region string
	Units, Granted   int64
	Approximate      bool
}

// IsCall reports whether ID names a decision, as an import's and an adjustment's do not.
func (e UsageEntry) IsCall() bool { return e.Kind == "decision" || e.Kind == "settlement" }

// EntriesOf lists what a statement counts, latest first.
func (t Tables) EntriesOf(ctx context.Context, s Statement, page Page) ([]UsageEntry, error) {
	window := policy.Window{Start: policy.InstantOf(s.Start), End: policy.InstantOf(s.End)}
	return list(ctx, t, "read a statement's entries", `
		SELECT time, decision_id, kind, region, units, granted, approximate FROM usage_entries
		WHERE tenant = {tenant:String} AND `+ofLimitAndSubject+` AND window_start = `+from+` AND window_end = `+to+` AND time >= `+from+`
		ORDER BY time DESC, stream, seq DESC`,
		withAccount(between(window), ledger.Account{Tenant: s.Tenant, Limit: s.Limit, Subject: s.Subject}), page,
		func(e *UsageEntry) []any {
			return []any{&e.Time, &e.ID, &e.Kind, &e.Region, &e.Units, &e.Granted, &e.Approximate}
		})
}

// DayTotal is what an account used on one day of its tenant's calendar.
type DayTotal struct {
	Day  time.Time
	Used int64
}

// DayTotals lists an account's usage in a currency, or else in units, on the days after that of an instant, oldest first.
func (t Tables) DayTotals(ctx context.Context, of ledger.Account, currency string, after policy.Instant, most int) ([]DayTotal, error) {
	return list(ctx, t, "read daily usage", `SELECT day, sum(used) FROM daily_usage
		WHERE tenant = {tenant:String} AND `+ofLimitAndSubject+` AND currency = {currency:String} AND day > toDate(`+from+`) GROUP BY day ORDER BY day`,
		withAccount(startingAt(after), of).With("currency", currency), Page{Rows: most}, func(d *DayTotal) []any { return []any{&d.Day, &d.Used} })
}
