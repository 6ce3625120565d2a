package tables

import (
	"context"
	"time"

	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// InsertRelease stores a release's row of the view `releases`.
func (t Tables) InsertRelease(ctx context.Context, r *release.Release) error {
	return t.db.Stamped(ctx, func(stamp time.Time) error { return t.insertRelease(ctx, r, stamp) })
}

func (t Tables) insertRelease(ctx context.Context, r *release.Release, stamp time.Time) error {
	return t.db.Insert(ctx, `release_records (version, checksum, stage, author, author_key, approver, approver_key,
		reason, impact, published_at, effective_at, ttl_seconds, rollback_to, restores, verdict, canary_basis_points, gates, trial_seconds, inserted_at)`, [][]any{{
		r.Version, r.Checksum.String(), string(r.Stage()), r.Author.Name, r.Author.KeyID, r.Approver.Name, r.Approver.KeyID,
		r.Reason, r.Impact, r.Published.Time(), r.Effective.Time(), uint64(r.TTL / time.Second), r.RollbackTo, r.Restores,
		string(r.Verdict), r.Trial.GetCanaryBasisPoints(), append([]string{}, r.Trial.GetGates()...), uint64(r.Trial.GetDurationUs() / 1e6), stamp,
	}})
}

// ReleaseChecksums returns the checksums of the stored releases, by version.
func (t Tables) ReleaseChecksums(ctx context.Context) (map[uint32]string, error) {
	checksums := map[uint32]string{}
	var version uint32
	var checksum string
	err := t.db.Each(ctx, "read the releases", `SELECT version, checksum FROM releases`,
		nil, []any{&version, &checksum}, func() error { checksums[version] = checksum; return nil })
	return checksums, err
}

// TenantRecord is a tenant's record, and where it came from.
type TenantRecord struct {
	policy.TenantRecord
	// Offset is that of its batch in the tenants topic, and Place its position in the batch.
	// Both are 0 for a record that a release implies.
	Offset int64
	Place  int

	SignedBy string
	SignedAt policy.Instant
	// Actor is who asked the signer for the record, if that was someone else.
	Actor string
	// Reason and Restates are those of its batch.
	Reason   string
	Restates bool
}

// InsertTenantRecords stores rows of the view `tenants`.
func (t Tables) InsertTenantRecords(ctx context.Context, records []TenantRecord) error {
	if len(records) == 0 {
		return nil
	}
	return t.db.Stamped(ctx, func(stamp time.Time) error {
		rows := make([][]any, len(records))
		for i, r := range records {
			rows[i] = []any{
				policy.Normalize(r.Tenant), r.At.Time(), policy.Normalize(r.Plan), r.Timezone, uint8(r.BillingDay), string(r.Status),
				policy.Normalize(r.Home), r.Release, r.Offset, uint32(r.Place), r.SignedBy, r.SignedAt.Time(), r.Actor, r.Reason, r.Restates, r.Repeat,
				r.Discount.ID, uint32(r.Discount.Percent), r.Discount.Expires.Time(), r.ID, stamp,
			}
		}
		return t.db.Insert(ctx, `tenant_records (tenant, time, plan, timezone, billing_day, status, home,
			policy_version, log_offset, place, signed_by, signed_at, actor, reason, restates, repeats,
			discount_id, discount_millionths, discount_expires_at, id, inserted_at)`, rows)
	})
}

// InsertPriceCorrections stores a batch's rows of the view `price_corrections`.
func (t Tables) InsertPriceCorrections(ctx context.Context, batch release.TenantBatch) error {
	if len(batch.Corrections) == 0 {
		return nil
	}
	return t.db.Stamped(ctx, func(stamp time.Time) error {
		rows := make([][]any, len(batch.Corrections))
		for i, c := range batch.Corrections {
			rows[i] = []any{
				policy.Normalize(c.Tenant), c.Span.Start.Time(), c.Span.End.Time(), c.Version, c.Made.Time(), batch.Signer.Name, batch.Actor, c.Reason, stamp,
			}
		}
		return t.db.Insert(ctx, `price_correction_records (tenant, span_start, span_end, policy_version, signed_at, signed_by, actor, reason, inserted_at)`, rows)
	})
}
