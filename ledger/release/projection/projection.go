// Package projection fills the releases and tenants views. It writes only what an enforcer with the
// same trusted keys would accept, and may be given any record any number of times.
package projection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

const (
	releaseColumns = "release_records (version, checksum, stage, author, author_key, approver, approver_key, " +
		"reason, impact, published_at, effective_at, ttl_seconds, rollback_to, restores, verdict, canary_basis_points, gates, trial_seconds)"
	tenantColumns = "tenant_records (tenant, time, plan, timezone, billing_day, status, home, " +
		"policy_version, log_offset, place, signed_by, signed_at, actor)"
	// insertRows bounds the memory of one insert.
	insertRows = 50_000
)

// Handlers returns the recorder's handlers for the releases and tenants topics.
func Handlers(log *release.Log, store *clickhouse.Store) map[kafka.Topic]recorder.Handler {
	p := projector{log: log, store: store}
	return map[kafka.Topic]recorder.Handler{kafka.Releases: p.releases, kafka.Tenants: p.tenants}
}

type projector struct {
	log   *release.Log
	store *clickhouse.Store
}

func (p projector) tenants(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error)) error {
	var rows [][]any
	for _, record := range records {
		batch, err := p.log.ReadTenants(record.Value, policy.InstantOf(record.Timestamp))
		if errors.Is(err, release.ErrNewerFormat) {
			return fmt.Errorf("tenant record %d: %w", record.Offset, recorder.ErrNewerFormat)
		} else if err != nil {
			setAside(record, err)
		}
		for place, r := range batch.Records {
			rows = append(rows, tenantRow(r, record.Offset, place, batch.Signer, batch.Signed, batch.Actor))
		}
		if len(rows) >= insertRows {
			if err := p.store.Insert(ctx, tenantColumns, rows); err != nil {
				return err
			}
			rows = rows[:0]
		}
	}
	return p.store.Insert(ctx, tenantColumns, rows)
}

func tenantRow(r policy.TenantRecord, offset int64, place int, by release.Signer, at policy.Instant, actor string) []any {
	return []any{
		policy.Normalize(r.Tenant), r.At.Time(), policy.Normalize(r.Plan), r.Timezone, uint8(r.BillingDay), string(r.Status),
		policy.Normalize(r.Home), r.Release, offset, uint32(place), by.Name, at.Time(), actor,
	}
}

// releases reads the topic from its start, because a record means nothing without those before it,
// and writes the releases that the table lacks.
func (p projector) releases(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error)) error {
	written, err := p.written(ctx)
	if err != nil {
		return err
	}
	var previous live
	var failure error
	_, err = p.log.Walk(ctx, func(r *release.Release) {
		if failure != nil {
			return
		}
		if written[r.Version] != r.Checksum.String() {
			failure = p.write(ctx, r, &previous, func(err error) { setAside(records[len(records)-1], err) })
		} else if r.Trial == nil {
			previous = live{release: r}
		}
	}, func(ignored release.Ignored) {
		i := slices.IndexFunc(records, func(record *kgo.Record) bool { return record.Offset == ignored.Offset })
		switch {
		case errors.Is(ignored.Cause, release.ErrNewerFormat):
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

// write adds the records that a release implies, and then the release, whose row so says that they are there.
func (p projector) write(ctx context.Context, r *release.Release, previous *live, unusable func(error)) error {
	if r.Trial == nil {
		compiled, err := r.Compile()
		if err == nil && previous.release != nil && previous.policy == nil {
			var before policy.Release
			before, err = previous.release.Compile()
			previous.policy = before.Policy
		}
		if err != nil {
			unusable(err)
			return nil
		}
		for part := range slices.Chunk(policy.ImpliedRecords(previous.policy, compiled), insertRows) {
			rows := make([][]any, len(part))
			for i, record := range part {
				rows[i] = tenantRow(record, 0, 0, r.Author, r.Published, "")
			}
			if err := p.store.Insert(ctx, tenantColumns, rows); err != nil {
				return err
			}
		}
		*previous = live{release: r, policy: compiled.Policy}
	}
	return p.store.Insert(ctx, releaseColumns, [][]any{{
		r.Version, r.Checksum.String(), string(r.Stage()), r.Author.Name, r.Author.KeyID, r.Approver.Name, r.Approver.KeyID,
		r.Reason, r.Impact, r.Published.Time(), r.Effective.Time(), uint64(r.TTL / time.Second), r.RollbackTo, r.Restores,
		string(r.Verdict), r.Trial.GetCanaryBasisPoints(), append([]string{}, r.Trial.GetGates()...), uint64(r.Trial.GetDurationUs() / 1e6),
	}})
}

// written returns the checksums of the releases in the table, by version.
func (p projector) written(ctx context.Context) (map[uint32]string, error) {
	var rows []struct {
		Version  uint32 `ch:"version"`
		Checksum string `ch:"checksum"`
	}
	if err := p.store.Conn().Select(ctx, &rows, "SELECT version, checksum FROM releases"); err != nil {
		return nil, fmt.Errorf("read the releases in ClickHouse: %w", err)
	}
	checksums := make(map[uint32]string, len(rows))
	for _, row := range rows {
		checksums[row.Version] = row.Checksum
	}
	return checksums, nil
}
