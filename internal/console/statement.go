package console

import (
	"net/http"
	"time"

	"quotaledger/policy"
)

var splitSeries = []string{"included", "borrowed", "overage", "excess"}

const selectStatements = `SELECT tenant, limit_name, subject, window_start, window_end, meter, quota, granted, repaid,
	used, included, borrowed, overage, excess, approximate, final, revision, abandoned_streams FROM statements`

type statement struct {
	Tenant      string    `ch:"tenant"`
	Limit       string    `ch:"limit_name"`
	Subject     string    `ch:"subject"`
	Start       time.Time `ch:"window_start"`
	End         time.Time `ch:"window_end"`
	Meter       string    `ch:"meter"`
	Quota       int64     `ch:"quota"`
	Granted     int64     `ch:"granted"`
	Repaid      int64     `ch:"repaid"`
	Used        int64     `ch:"used"`
	Included    int64     `ch:"included"`
	Borrowed    int64     `ch:"borrowed"`
	Overage     int64     `ch:"overage"`
	Excess      int64     `ch:"excess"`
	Approximate int64     `ch:"approximate"`
	Final       bool      `ch:"final"`
	Revision    uint32    `ch:"revision"`
	Abandoned   []string  `ch:"abandoned_streams"`
	// Name is the window on the tenant's calendar.
	Name string `ch:"-"`
}

func (s statement) Allowance() int64 {
	return policy.Terms{Quota: s.Quota}.Allowance(s.Granted, s.Repaid)
}

func (s statement) split() []int64 { return []int64{s.Included, s.Borrowed, s.Overage, s.Excess} }

func (s statement) Gauge() []box { return gauge(s.Allowance(), splitSeries, s.split()...) }

func (s statement) Link() string {
	return link("statement", "tenant", s.Tenant, "limit", s.Limit, "subject", s.Subject, "at", s.Start)
}

// ChartLink leads to the chart of the statement's subject.
func (s statement) ChartLink() string {
	return link("tenant", "tenant", s.Tenant, "limit", s.Limit, "subject", s.Subject)
}

// named gives each statement its Name.
func (c *console) named(statements []statement) []statement {
	for i := range statements {
		s := &statements[i]
		s.Name = windowName(s.Start, s.End, c.zone(s.Tenant, policy.InstantOf(s.Start)))
	}
	return statements
}

func (c *console) zone(tenant string, at policy.Instant) *time.Location {
	if c.History.Latest() == nil {
		return time.UTC
	}
	return c.History.Period(tenant, at).Zone
}

// statementAt returns the statement of the account's window that holds an instant, or nil.
func (c *console) statementAt(v *visit, tenant, limit, subject string, at policy.Instant) (*statement, error) {
	found, err := selectRows[statement](v.ctx, c.Store, 1, selectStatements+`
		WHERE tenant = {tenant:String} AND limit_name = {limit:String} AND subject = {subject:String}
			AND window_start <= `+from+` AND window_end > `+from+` ORDER BY window_start DESC`,
		between(policy.Window{Start: at}).with("tenant", tenant).with("limit", limit).with("subject", subject))
	if len(found) == 0 {
		return nil, err
	}
	return &c.named(found)[0], nil
}

type statementPage struct {
	*statement
	Entries listing[entry]
}

type entry struct {
	Time        time.Time `ch:"time"`
	ID          string    `ch:"decision_id"`
	Kind        string    `ch:"kind"`
	Region      string    `ch:"region"`
	Units       int64     `ch:"units"`
	Granted     int64     `ch:"granted"`
	Approximate bool      `ch:"approximate"`
}

// IsCall reports whether ID names a decision, as an import's and an adjustment's do not.
func (e entry) IsCall() bool { return e.Kind == "decision" || e.Kind == "settlement" }

func (c *console) statement(v *visit) (p statementPage, err error) {
	at, err := v.instant("at", v.now)
	if err == nil {
		p.statement, err = c.statementAt(v, v.tenant(), v.query.Get("limit"), v.query.Get("subject"), at)
	}
	if err != nil {
		return p, err
	}
	if p.statement == nil {
		return p, &problem{http.StatusNotFound, "There is no such statement", "A window has a statement once something was used or granted in it."}
	}
	p.Entries, err = selectPage[entry](v, c.Store, `SELECT time, decision_id, kind, region, units, granted, approximate FROM usage_entries
		WHERE tenant = {tenant:String} AND limit_name = {limit:String} AND subject = {subject:String}
			AND window_start = `+from+` AND window_end = `+to+` AND time >= `+from+` ORDER BY time DESC, stream, seq DESC`,
		between(policy.Window{Start: policy.InstantOf(p.Start), End: policy.InstantOf(p.End)}).with("tenant", p.Tenant).with("limit", p.Limit).with("subject", p.Subject))
	return p, err
}
