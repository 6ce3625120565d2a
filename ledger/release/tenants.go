package release

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// batchRecords keeps a batch of the longest names under Kafka's limit, and makes a bulk load cost few signatures.
const batchRecords = 500

// maxActorAndReason is in bytes.
const maxActorAndReason = 4096

// PublishTenants checks all the records, and then signs them and appends them to the tenants topic.
// After an error from Kafka some may have arrived; publishing the same records again is safe.
// The actor is who asked for them, and is signed with the records. It may be "".
func (l *Log) PublishTenants(ctx context.Context, actor string, key Key, now policy.Instant, records ...policy.TenantRecord) error {
	return l.PublishBatch(ctx, key, TenantBatch{Records: records, Signed: now, Actor: actor})
}

// PublishBatch is PublishTenants with a reason, or for price corrections and lasting grants, each of which is read back
// with Signed as its Made. A grant is read back with the batch's Actor and Reason. It ignores Signer and Restates.
func (l *Log) PublishBatch(ctx context.Context, key Key, b TenantBatch) error {
	if _, err := l.Trust().Signer(key, Tenants, b.Signed); err != nil {
		return err
	}
	if len(b.Actor)+len(b.Reason) > maxActorAndReason || !utf8.ValidString(b.Actor+b.Reason) {
		return fmt.Errorf("the actor and the reason must be text of at most %d bytes together", maxActorAndReason)
	}
	var batches []*ledgerv1.TenantBatch
	for part := range slices.Chunk(b.Records, batchRecords) {
		batch := &ledgerv1.TenantBatch{}
		for _, r := range part {
			if err := checkRecord(r); err != nil {
				return err
			}
			batch.Records = append(batch.Records, &ledgerv1.TenantRecord{
				Tenant: r.Tenant, AtUs: int64(r.At), Plan: r.Plan, Timezone: r.Timezone,
				BillingDay: uint32(r.BillingDay), Status: string(r.Status), Home: r.Home, CalendarFromUs: int64(r.CalendarFrom), Repeat: r.Repeat,
				DiscountId: r.Discount.ID, DiscountMillionths: uint32(r.Discount.Percent), DiscountExpiresUs: int64(r.Discount.Expires), Id: r.ID,
			})
		}
		batches = append(batches, batch)
	}
	for part := range slices.Chunk(b.Corrections, batchRecords) {
		batch := &ledgerv1.TenantBatch{}
		for _, c := range part {
			if err := c.Validate(); err != nil {
				return err
			}
			batch.Corrections = append(batch.Corrections, &ledgerv1.PriceCorrection{
				Tenant: c.Tenant, StartUs: int64(c.Span.Start), EndUs: int64(c.Span.End), Version: c.Version, Reason: c.Reason,
			})
		}
		batches = append(batches, batch)
	}
	for _, g := range b.Grants {
		if err := checkGrant(g); err != nil {
			return err
		}
		batches = append(batches, &ledgerv1.TenantBatch{Grants: []*ledgerv1.LastingGrant{encodeGrant(g)}})
	}
	for _, c := range b.Controls {
		if err := c.Validate(); err != nil {
			return err
		}
		batches = append(batches, &ledgerv1.TenantBatch{Control: encodeControl(c)})
	}
	if b.Write != nil {
		if err := checkWrite(b.Write); err != nil {
			return err
		}
		batches = append(batches, &ledgerv1.TenantBatch{Write: b.Write})
	}
	var values [][]byte
	for _, batch := range batches {
		batch.SignedUs, batch.Actor, batch.Reason, batch.Restates = int64(b.Signed), b.Actor, b.Reason, true
		encoded, err := batch.MarshalVT()
		if err != nil {
			return fmt.Errorf("encode tenant records: %w", err)
		}
		value, err := (&ledgerv1.SignedTenantBatch{Format: format, Batch: encoded, Signature: key.sign(Tenants, encoded)}).MarshalVT()
		if err != nil {
			return fmt.Errorf("encode tenant records: %w", err)
		}
		values = append(values, value)
	}
	return l.kafka.Write(ctx, kafka.Tenants, "", values)
}

func checkRecord(r policy.TenantRecord) error {
	if r.Status == policy.Unlisted || r.Release != 0 {
		return errors.New("only a release writes the records of its tenants section")
	}
	return r.Validate()
}

// TenantBatch is the tenant records that one record of the topic holds.
type TenantBatch struct {
	Records []policy.TenantRecord
	Signer  Signer
	Signed  policy.Instant
	// Actor is who asked Signer for the change, if another did.
	Actor string
	// Reason is that of the records.
	Reason      string
	Corrections []policy.PriceCorrection
	// Restates is false only for a batch of the first release, for which no biller restates anything.
	Restates bool
	Grants   []policy.Grant
	// Controls have their own actors and reasons. Each is a record of the topic by itself.
	Controls []policy.Control
	// Write is a step of a write that takes its id here, or nil. It is a record of the topic by itself.
	Write *ledgerv1.Write
}

// ReadTenants verifies and decodes a record of the tenants topic. logged is the broker's timestamp on it.
func (l *Log) ReadTenants(value []byte, logged policy.Instant) (TenantBatch, error) {
	var b loggedBatch
	signer, err := l.Trust().verifyBatch(value, logged, &b.signed)
	if err != nil {
		return TenantBatch{}, err
	}
	b.open(logged)
	batch, err := b.content()
	batch.Signer = signer
	return batch, err
}

// verifyBatch decodes a record of the tenants topic, and returns who signed it. Every reader decides by it what counts.
func (t Trust) verifyBatch(value []byte, logged policy.Instant, into *ledgerv1.SignedTenantBatch) (Signer, error) {
	switch err := into.UnmarshalVT(value); {
	case err != nil:
		return Signer{}, fmt.Errorf("the record is corrupt: %w", err)
	case into.GetFormat() == 0:
		return Signer{}, checkFormat(0)
	case into.GetSignature() == nil:
		return Signer{}, errors.New("the record is corrupt: it has no signature")
	}
	return t.verify(into.GetSignature(), Tenants, into.GetBatch(), logged)
}

func convertBatch(stored *ledgerv1.TenantBatch) (TenantBatch, error) {
	batch := TenantBatch{
		Actor: stored.GetActor(), Reason: stored.GetReason(), Signed: policy.Instant(stored.GetSignedUs()), Restates: stored.GetRestates(),
		Records: make([]policy.TenantRecord, len(stored.GetRecords())),
	}
	for _, c := range stored.GetCorrections() {
		correction := policy.PriceCorrection{
			Tenant: c.GetTenant(), Span: policy.Window{Start: policy.Instant(c.GetStartUs()), End: policy.Instant(c.GetEndUs())},
			Version: c.GetVersion(), Reason: c.GetReason(), Made: batch.Signed,
		}
		if err := correction.Validate(); err != nil {
			return TenantBatch{}, err
		}
		batch.Corrections = append(batch.Corrections, correction)
	}
	for _, g := range stored.GetGrants() {
		grant, err := decodeGrant(g, batch)
		if err != nil {
			return TenantBatch{}, err
		}
		batch.Grants = append(batch.Grants, grant)
	}
	if stored.GetControl() != nil {
		control, err := decodeControl(stored.GetControl())
		if err != nil {
			return TenantBatch{}, err
		}
		batch.Controls = []policy.Control{control}
	}
	if batch.Write = stored.GetWrite(); batch.Write != nil {
		if err := checkWrite(batch.Write); err != nil {
			return TenantBatch{}, err
		}
	}
	for i, r := range stored.GetRecords() {
		batch.Records[i] = policy.TenantRecord{
			Tenant: r.GetTenant(), At: policy.Instant(r.GetAtUs()), Plan: r.GetPlan(), Timezone: r.GetTimezone(),
			BillingDay: int(r.GetBillingDay()), Status: policy.Status(r.GetStatus()), Home: r.GetHome(),
			CalendarFrom: policy.Instant(r.GetCalendarFromUs()), Repeat: r.GetRepeat(), ID: r.GetId(),
			Discount: policy.Discount{ID: r.GetDiscountId(), Percent: policy.Percent(r.GetDiscountMillionths()), Expires: policy.Instant(r.GetDiscountExpiresUs())},
		}
		if err := checkRecord(batch.Records[i]); err != nil {
			return TenantBatch{}, err
		}
	}
	return batch, nil
}
