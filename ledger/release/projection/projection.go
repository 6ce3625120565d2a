// Package projection fills the views of releases, tenants and controls. It writes only what an enforcer with the
// same trusted keys would accept, and may be given any record any number of times.
package projection

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// insertRows bounds the memory of one insert.
const insertRows = 50_000

// Handlers returns the recorder's handlers for the releases and tenants topics.
func Handlers(log *release.Log, store *clickhouse.Store) map[kafka.Topic]recorder.Handler {
	p := projector{log: log, tables: tables.Of(store)}
	return map[kafka.Topic]recorder.Handler{kafka.Releases: p.releases, kafka.Tenants: p.tenants}
}

type projector struct {
	log    *release.Log
	tables tables.Tables
}

func (p projector) tenants(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error)) error {
	var rows []tables.TenantRecord
	var controls []tables.ControlRecord
	var writes []tables.WriteRecord
	for _, record := range records {
		batch, err := p.log.ReadTenants(record.Value, policy.InstantOf(record.Timestamp))
		if errors.Is(err, release.ErrNewerFormat) {
			return fmt.Errorf("tenant record %d: %w", record.Offset, recorder.ErrNewerFormat)
		} else if err != nil {
			setAside(record, err)
		}
		for place, r := range batch.Records {
			rows = append(rows, tables.TenantRecord{
				TenantRecord: r, Offset: record.Offset, Place: place, SignedBy: batch.Signer.Name, SignedAt: batch.Signed, Actor: batch.Actor,
				Reason: batch.Reason, Restates: batch.Restates,
			})
		}
		for _, c := range batch.Controls {
			controls = append(controls, tables.ControlRecord{Control: c, Offset: record.Offset, SignedBy: batch.Signer.Name})
		}
		if batch.Write != nil {
			writes = append(writes, tables.WriteRecord{Write: batch.Write, Offset: record.Offset, SignedBy: batch.Signer.Name})
		}
		if err := p.tables.InsertPriceCorrections(ctx, batch); err != nil {
			return err
		}
		if err := p.tables.InsertGrants(ctx, batch, record.Offset); err != nil {
			return err
		}
		if len(rows) >= insertRows {
			if err := p.tables.InsertTenantRecords(ctx, rows); err != nil {
				return err
			}
			rows = rows[:0]
		}
	}
	if err := p.tables.InsertWrites(ctx, writes); err != nil {
		return err
	}
	if err := p.tables.InsertControls(ctx, controls); err != nil {
		return err
	}
	return p.tables.InsertTenantRecords(ctx, rows)
}

// releases reads the topic from its start, because a record means nothing without those before it,
// and writes the releases that the table lacks.
func (p projector) releases(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error)) error {
	written, err := p.tables.ReleaseChecksums(ctx)
	if err != nil {
		return err
	}
	var previous live
	var failure error
	// Once a release comes late, for its key, those after it imply other tenant records than they did.
	var rewrite bool
	_, err = p.log.Walk(ctx, func(r *release.Release) {
		if failure != nil {
			return
		}
		if rewrite || written[r.Version] != r.Checksum.String() {
			failure = p.write(ctx, r, &previous, func(err error) { setAside(records[len(records)-1], err) })
			rewrite = rewrite || previous.release == r
		} else if r.Trial == nil {
			previous = live{release: r}
		}
	}, func(ignored release.Ignored) {
		i := slices.IndexFunc(records, func(record *kgo.Record) bool { return record.Offset == ignored.Offset })
		switch {
		case i >= 0 && errors.Is(ignored.Cause, release.ErrNewerFormat):
			failure = fmt.Errorf("release record %d: %w", ignored.Offset, recorder.ErrNewerFormat)
		case i >= 0 && !errors.Is(ignored.Cause, release.ErrConflict) && !errors.Is(ignored.Cause, release.ErrDuplicate):
			setAside(records[i], ignored.Cause)
		}
	})
	return errors.Join(err, failure)
}

// live is the last release that governs every tenant. Its policy is parsed only if the next one is new.
type live struct {
	release *release.Release
	policy  *policy.Policy
}

// write adds a release's money meters and the tenant records that it implies, and then the release. The release goes last,
// so that its row proves that the records are there.
func (p projector) write(ctx context.Context, r *release.Release, previous *live, unusable func(error)) error {
	compiled, err := r.Compile()
	if err == nil && r.Trial == nil && previous.release != nil && previous.policy == nil {
		var before policy.Release
		before, err = previous.release.Compile()
		previous.policy = before.Policy
	}
	if err != nil {
		unusable(err)
		return nil
	}
	if err := p.tables.InsertMoneyMeters(ctx, compiled); err != nil {
		return err
	}
	if r.Trial == nil {
		for part := range slices.Chunk(policy.ImpliedRecords(previous.policy, compiled), insertRows) {
			rows := make([]tables.TenantRecord, len(part))
			for i, record := range part {
				rows[i] = tables.TenantRecord{TenantRecord: record, SignedBy: r.Author.Name, SignedAt: r.Published}
			}
			if err := p.tables.InsertTenantRecords(ctx, rows); err != nil {
				return err
			}
		}
		*previous = live{release: r, policy: compiled.Policy}
	}
	return p.tables.InsertRelease(ctx, r)
}
