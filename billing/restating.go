package billing

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"quotaledger/billing/books"
	"quotaledger/internal/restate"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// longestRecordWait bounds how long a posting waits for a record that the ledger lacks, or that a wrong clock signed.
const longestRecordWait = time.Minute

func (b *Biller) restater() restate.Restater {
	return restate.Restater{History: b.config.History, Ledger: b.entries}
}

// restate makes the restatements that new records and entries call for. It returns once they are
// recorded, so that the pass closes what they leave.
func (p *pass) restate(ctx context.Context) (err error) {
	if p.restated, err = p.restater().DueSince(ctx, p.since.Inserted, p.config.CatchUp); err != nil {
		return err
	}
	awaiting, err := p.awaitingRestatement(ctx, slices.Collect(maps.Keys(p.restated.Scopes)))
	if err != nil {
		return err
	}
	// Their restatement waits too, so that it names the record as its reason.
	maps.DeleteFunc(p.restated.Scopes, func(tenant string, _ *restate.Scope) bool { return awaiting[tenant] })
	return p.write(ctx, func(add func(*ledgerv1.Entry) error) error { return p.restateAll(ctx, p.restated.Scopes, add) })
}

// recentRecords is how far back RestateRecords looks, and closeWait how long it may outlast its context.
const (
	recentRecords = time.Minute
	closeWait     = 2 * time.Second
)

// RestateRecords makes the restatements that the next close would make for the tenants' records and grants of the
// last minute, and returns once they are recorded. The ledger must have those records. It may run beside any biller,
// which also finishes what a call that was cut short has left, and logs the hours that are refused.
func (b *Biller) RestateRecords(ctx context.Context, tenants []string) error {
	now, err := b.storeNow(ctx)
	if err != nil || len(tenants) == 0 {
		return err
	}
	records, err := b.entries.Records(ctx, now.Add(-recentRecords), tenants...)
	if records = slices.DeleteFunc(records, func(r restate.Record) bool { return !r.Restates }); err != nil || len(records) == 0 {
		return err
	}
	if err := b.config.CatchUp(ctx); err != nil {
		return err
	}
	due, err := b.restater().DueFor(ctx, records)
	if err != nil {
		return err
	}
	// A stream that is not closed would be abandoned.
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(closeWait, cancel) })()
	return b.write(writing, func(add func(*ledgerv1.Entry) error) error {
		for _, tenant := range slices.Sorted(maps.Keys(due.Scopes)) {
			if _, err := b.restater().Run(ctx, *due.Scopes[tenant], add); err != nil {
				return err
			}
		}
		return nil
	})
}

// restateAll leaves an hour that it must refuse as it is, and logs why.
func (b *Biller) restateAll(ctx context.Context, scopes map[string]*restate.Scope, add func(*ledgerv1.Entry) error) error {
	for _, tenant := range slices.Sorted(maps.Keys(scopes)) {
		outcome, err := b.restater().Run(ctx, *scopes[tenant], add)
		if err != nil {
			return err
		}
		if outcome.Refused != nil {
			b.refusedRestatements.Add(1)
			b.config.Log.Warn("billing: usage stays under the terms that it was recorded with", "cause", outcome.Refused)
		}
	}
	return nil
}

// write appends the entries that produce adds, and returns nil once they are recorded.
func (b *Biller) write(ctx context.Context, produce func(add func(*ledgerv1.Entry) error) error) error {
	log := b.newLog()
	var restatements uint64
	err := produce(func(entry *ledgerv1.Entry) error {
		err := log.Append(ctx, entry)
		if err == nil && entry.GetAdjustment().GetRestates() {
			restatements++
		}
		return err
	})
	// An entry may be only in a buffer until the log is closed.
	closing := log.Close(ctx)
	if closing == nil || errors.Is(closing, errUnrecorded) {
		b.restatements.Add(restatements)
	}
	return errors.Join(err, closing)
}

// awaitingRestatement returns those of the tenants whose latest record in the history no pass has yet restated for.
// It leaves them to the next pass, so that a closed period gets one adjustment for both its fee and its usage.
func (p *pass) awaitingRestatement(ctx context.Context, tenants []string) (map[string]bool, error) {
	awaiting := map[string]bool{}
	for _, tenant := range tenants {
		if p.began.Sub(p.config.History.LastSigned(tenant)).Abs() < longestRecordWait {
			awaiting[tenant] = true
		}
	}
	if len(awaiting) == 0 {
		return nil, nil
	}
	tenants = slices.Collect(maps.Keys(awaiting))
	stored, err := p.entries.Records(ctx, 0, tenants...)
	if err != nil {
		return nil, err
	}
	storedSince, err := p.entries.Records(ctx, p.since.Inserted, tenants...)
	for _, r := range stored {
		if r.Signed >= p.config.History.LastSigned(r.Tenant) && (!slices.Contains(storedSince, r) || slices.Contains(p.restated.Records, r)) {
			delete(awaiting, r.Tenant)
		}
	}
	if len(awaiting) > 0 {
		p.unfinished = true
	}
	return awaiting, err
}

// withRestated adds the changes that have no tallies: price corrections, and restatements without charges.
func (p *pass) withRestated(changes []books.Change) []books.Change {
	for _, r := range p.restated.Records {
		changes = append(changes, books.Change{Tenant: r.Tenant, At: r.At})
	}
	for tenant, at := range p.restated.Rerate {
		changes = append(changes, books.Change{Tenant: tenant, At: at})
	}
	return changes
}
