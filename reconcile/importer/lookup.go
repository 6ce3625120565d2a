package importer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// call is a request as both a gateway and an enforcer know it.
type call struct{ tenant, traceID string }

// roomy lets a query name a whole batch of ids.
func roomy(ctx context.Context) context.Context {
	return clickhouse.Context(ctx, clickhouse.WithSettings(clickhouse.Settings{"max_query_size": 8 * lookupRows * policy.MaxFieldLength}))
}

func (j *job) importedBefore(ctx context.Context, batch []row) (map[rowName]digest, error) {
	var rows []struct {
		Tenant string `ch:"tenant"`
		ID     string `ch:"id"`
		Meter  string `ch:"meter"`
		TimeUs int64  `ch:"time_us"`
		Units  int64  `ch:"units"`
	}
	err := j.Ledger.Conn().Select(roomy(ctx), &rows, `
		SELECT tenant, id, meter, toUnixTimestamp64Micro(time) AS time_us, units
		FROM imported_rows WHERE tenant IN ($1) AND id IN ($2)`,
		column(batch, row.tenant), column(batch, func(r row) string { return r.name().id }))
	facts := make(map[rowName]digest, len(rows))
	for _, r := range rows {
		facts[rowName{r.Tenant, r.ID, r.Meter}] = factOf(r.TimeUs, r.Units)
	}
	return facts, err
}

// allowedCalls finds the calls of an access log that an enforcer charged after the gateway had stopped waiting for it.
func (j *job) allowedCalls(ctx context.Context, batch []row) (map[call]bool, error) {
	if !j.AccessLog {
		return nil, nil
	}
	from, to := policy.Forever, policy.Instant(0)
	for _, r := range batch {
		from, to = min(from, r.at()), max(to, r.at())
	}
	var rows []struct {
		Tenant  string `ch:"tenant"`
		TraceID string `ch:"trace_id"`
	}
	err := j.Ledger.Conn().Select(roomy(ctx), &rows, `
		SELECT DISTINCT tenant, trace_id FROM decisions
		WHERE time BETWEEN fromUnixTimestamp64Micro($1) AND fromUnixTimestamp64Micro($2)
			AND tenant IN ($3) AND trace_id IN ($4) AND trace_id != '' AND allowed`,
		int64(from.Add(-callSlack)), int64(to.Add(callSlack)),
		column(batch, row.tenant), column(batch, func(r row) string { return r.entry.GetImported().GetTraceId() }))
	calls := make(map[call]bool, len(rows))
	for _, r := range rows {
		calls[call{r.Tenant, r.TraceID}] = true
	}
	return calls, err
}

// awaitLedger waits until every decision that the log's calls may have had is in the ledger.
// An enforcer can decide a little after the gateway gave up on it.
func (j *job) awaitLedger(ctx context.Context, lastCall policy.Instant) error {
	const lateAnswer, patience = 2 * time.Second, 30 * time.Second
	var complete policy.Instant
	var err error
	caughtUp := await(ctx, patience, func() bool {
		complete, err = j.Ledger.CompleteUpTo(ctx)
		return err != nil || complete >= lastCall.Add(lateAnswer)
	})
	if !caughtUp {
		return fmt.Errorf("the log runs to %s and the ledger is complete only up to %s, so a call could be billed twice; see `status`, and try again", lastCall, complete)
	}
	return err
}

// AwaitRecorded reports whether an import's rows were all in the views within the time given.
func (im *Importer) AwaitRecorded(ctx context.Context, result Result, patience time.Duration) bool {
	return result.Stream == "" || await(ctx, patience, func() bool {
		streams, _ := im.Ledger.OpenStreams(ctx, result.Stream) // An error is a no.
		return slices.ContainsFunc(streams, func(s ledger.Stream) bool { return s.Name == result.Stream && s.Closed && len(s.Gaps) == 0 })
	})
}

func await(ctx context.Context, patience time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !done() {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(100 * time.Millisecond):
		}
	}
	return true
}
