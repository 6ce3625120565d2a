package importer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/internal/usagerow"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// callSlack is how far a gateway's time for a call may be from the enforcer's. A log may hold the call's end.
const callSlack = 10 * time.Minute

// lateAnswer is how long after the gateway gave up on a call an enforcer can still decide it.
const lateAnswer = 2 * time.Second

// importedBefore returns the ledger's rows that have the id, or the former id, of one in the batch.
func (j *job) importedBefore(ctx context.Context, batch []usagerow.Row) (usagerow.Known, error) {
	var keys []usagerow.Key
	for _, r := range batch {
		keys = r.AppendKeys(keys)
	}
	rows, err := tables.Of(j.Ledger).ImportedRows(ctx, keys)
	return usagerow.KnownOf(rows), err
}

// distinct lists each value that a field has in the batch, once.
func distinct(batch []usagerow.Row, of func(usagerow.Row) string) []string {
	values := make([]string, len(batch))
	for i, r := range batch {
		values[i] = of(r)
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// allowedCalls finds the calls of an access log that an enforcer charged after the gateway had stopped waiting for it.
func (j *job) allowedCalls(ctx context.Context, batch []usagerow.Row) (map[tables.TracedCall]bool, error) {
	if !j.AccessLog {
		return nil, nil
	}
	from, to := policy.Forever, policy.Instant(0)
	for _, r := range batch {
		from, to = min(from, r.At()), max(to, r.At())
	}
	return tables.Of(j.Ledger).AllowedCalls(ctx, from.Add(-callSlack), to.Add(callSlack), distinct(batch, usagerow.Row.Tenant), distinct(batch, usagerow.Row.TraceID))
}

// lookUpOddities reads what the warnings need from the ledger, once every row has been compared.
func (j *job) lookUpOddities(ctx context.Context, rows *spool) (err error) {
	if j.voided.count > 0 {
		if j.voidedFrom, err = tables.Of(j.Ledger).ImportOf(ctx, j.firstVoided); err != nil {
			return err
		}
	}
	if j.result.Imported == 0 {
		return nil
	}
	if j.readBy, err = j.earlierReadings(ctx); err != nil || !j.AccessLog || j.hasDecision || !j.table.Has(traceCell) {
		return err
	}
	return tables.Of(j.Ledger).TenantsWithCalls(ctx, rows.earliest.Add(-lateAnswer), rows.latest.Add(lateAnswer), func(tenant string) {
		if matched, inLog := j.matched[tenant]; inLog && !matched {
			j.unmatched = append(j.unmatched, tenant)
		}
	})
}

// awaitLedger waits until every decision that the log's calls may have had is in the ledger.
func (j *job) awaitLedger(ctx context.Context, lastCall policy.Instant) error {
	const timeout = 30 * time.Second
	var complete policy.Instant
	var err error
	caughtUp := await(ctx, timeout, func() bool {
		complete, err = j.Ledger.CompleteUpTo(ctx)
		return err != nil || complete >= lastCall.Add(lateAnswer)
	})
	if !caughtUp {
		return fmt.Errorf("the log runs to %s and the ledger is complete only up to %s, so a call could be billed twice; see `status`, and try again", lastCall, complete)
	}
	return err
}

// AwaitRecorded reports whether an import's rows were all in the views within the time given.
func (im *Importer) AwaitRecorded(ctx context.Context, result Result, timeout time.Duration) bool {
	return result.Stream == "" || await(ctx, timeout, func() bool {
		streams, _ := im.Ledger.OpenStreams(ctx, result.Stream) // An error is a no.
		return slices.ContainsFunc(streams, func(s ledger.Stream) bool { return s.Name == result.Stream && s.Closed && len(s.Gaps) == 0 })
	})
}

func await(ctx context.Context, timeout time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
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
