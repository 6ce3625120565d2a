package release

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// loggedBatch is a record of the tenants topic. A snapshot is loaded through a single one, because with a million tenants
// in the heap, garbage costs a restart more than decoding does.
type loggedBatch struct {
	signed    ledgerv1.SignedTenantBatch
	signature ledgerv1.Signature
	logged    policy.Instant
	// batch is the content of signed, unless corrupt is set.
	batch   ledgerv1.TenantBatch
	corrupt error
	// refusal is nil if a key signed the record that could do so when it was logged.
	refusal error
}

// emptied returns signed, to be decoded into.
func (b *loggedBatch) emptied() *ledgerv1.SignedTenantBatch {
	b.signature = ledgerv1.Signature{Value: b.signature.GetValue()[:0]}
	b.signed = ledgerv1.SignedTenantBatch{Batch: b.signed.GetBatch()[:0], Signature: &b.signature}
	return &b.signed
}

// open decodes what was signed.
func (b *loggedBatch) open(logged policy.Instant) {
	b.batch = ledgerv1.TenantBatch{Records: b.batch.GetRecords()[:0]}
	b.logged, b.corrupt = logged, b.batch.UnmarshalVT(b.signed.GetBatch())
}

// content needs the signature to have been accepted, so that only a trusted key can stop readers with a newer format.
func (b *loggedBatch) content() (TenantBatch, error) {
	if err := checkFormat(b.signed.GetFormat()); err != nil {
		return TenantBatch{}, err
	}
	if b.corrupt != nil {
		return TenantBatch{}, fmt.Errorf("the record is corrupt: %w", b.corrupt)
	}
	return convertBatch(&b.batch)
}

// tenantKeys is the trusted keys, with a quick way to those that sign tenant records.
type tenantKeys struct {
	trust Trust
	// revoked has the Revoked of each, by its id.
	revoked map[string]policy.Instant
}

func (t Trust) tenantKeys() tenantKeys {
	keys := tenantKeys{t, map[string]policy.Instant{}}
	for _, listed := range t {
		id := keyID(listed.Public)
		if key, err := t.signer(id, Tenants, 0); err == nil {
			keys.revoked[id] = key.Revoked
		}
	}
	return keys
}

// check returns why the key that a record names does not count for it, or nil. It does not verify the signature.
func (k tenantKeys) check(b *loggedBatch) error {
	signature := b.signed.GetSignature()
	if revoked, known := k.revoked[signature.GetKeyId()]; known && (revoked == 0 || b.logged < revoked) {
		return nil
	}
	_, err := k.trust.signer(signature.GetKeyId(), Tenants, b.logged)
	return err
}

// judge decodes records of the topic and verifies the signature of each, on every core.
func (t Trust) judge(records []*kgo.Record) []loggedBatch {
	batches := make([]loggedBatch, len(records))
	var workers sync.WaitGroup
	for first, step := 0, min(len(records), runtime.GOMAXPROCS(0)); first < step; first++ {
		workers.Go(func() {
			for i := first; i < len(records); i += step {
				b, logged := &batches[i], policy.InstantOf(records[i].Timestamp)
				if _, b.refusal = t.verifyBatch(records[i].Value, logged, &b.signed); b.refusal == nil {
					b.open(logged)
				}
			}
		})
	}
	workers.Wait()
	return batches
}
