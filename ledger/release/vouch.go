package release

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Verifying a signature costs twenty times as much as all else that a reader does with a tenant record. So each batch
// vouches for an earlier record of the same key, by its hash. Of a run of such records, a reader verifies the last.

// maxUnvouched bounds the runs of one key that grow side by side.
const maxUnvouched = 1024

// unvouched holds the hashes of the records that a key has published, and for which none of its batches vouches yet.
// There is one for each write that was under way at the same time.
type unvouched struct {
	mu     sync.Mutex
	hashes [][]byte
}

// take returns nil if there is none.
func (u *unvouched) take() (hash []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if last := len(u.hashes) - 1; last >= 0 {
		hash, u.hashes = u.hashes[last], u.hashes[:last]
	}
	return hash
}

func (u *unvouched) add(hash []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.hashes) < maxUnvouched {
		u.hashes = append(u.hashes, hash)
	}
}

// signBatches returns a record for each batch, and the hash of the last. The first vouches for earlier, which may be nil.
func (k Key) signBatches(batches []*ledgerv1.TenantBatch, earlier []byte) (values [][]byte, last []byte, err error) {
	for _, batch := range batches {
		// Readers know the repeat of a grant that they refused by its bytes, so those must not vary.
		if len(batch.GetGrants()) == 0 {
			batch.VouchesFor = earlier
		}
		encoded, err := batch.MarshalVT()
		if err != nil {
			return nil, nil, fmt.Errorf("encode tenant records: %w", err)
		}
		value, err := (&ledgerv1.SignedTenantBatch{Format: format, Batch: encoded, Signature: k.sign(Tenants, encoded)}).MarshalVT()
		if err != nil {
			return nil, nil, fmt.Errorf("encode tenant records: %w", err)
		}
		hash := sha256.Sum256(value)
		values, earlier = append(values, value), hash[:]
	}
	return values, earlier, nil
}

// loggedBatch is a record of the tenants topic. One is used for record after record, because with a million tenants in
// the heap, garbage costs a start more than decoding does.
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
	b.batch = ledgerv1.TenantBatch{Records: b.batch.GetRecords()[:0], VouchesFor: b.batch.GetVouchesFor()[:0]}
	b.logged, b.corrupt = logged, b.batch.UnmarshalVT(b.signed.GetBatch())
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
	if signature.GetKeyId() == "" {
		return errors.New("the record is corrupt: it has no signature")
	}
	if revoked, known := k.revoked[signature.GetKeyId()]; known && (revoked == 0 || b.logged < revoked) {
		return nil
	}
	_, err := k.trust.signer(signature.GetKeyId(), Tenants, b.logged)
	return err
}

func (k tenantKeys) verify(b *loggedBatch) {
	_, b.refusal = k.trust.verify(b.signed.GetSignature(), Tenants, b.signed.GetBatch(), b.logged)
}

// judge decodes records of the topic, and sets the refusal of each. It reuses the memory of room, which may be nil.
// It also returns how many signatures it verified.
func (k tenantKeys) judge(records []*kgo.Record, room []loggedBatch) (batches []loggedBatch, verified int) {
	type claim struct {
		keyID string
		hash  [sha256.Size]byte
	}
	batches = slices.Grow(room[:0], len(records))[:len(records)]
	// vouchers[i] is the place of a later record that vouches for record i, or 0.
	vouchers, claims := make([]int, len(records)), map[claim]int{}
	var alone []*loggedBatch
	for i := len(records) - 1; i >= 0; i-- {
		b := &batches[i]
		err := decodeSigned(records[i].Value, b.emptied())
		if err == nil {
			b.open(policy.InstantOf(records[i].Timestamp))
			err = k.check(b)
		}
		if b.refusal = err; err != nil {
			continue
		}
		own := claim{b.signature.GetKeyId(), sha256.Sum256(records[i].Value)}
		if vouchers[i] = claims[own]; vouchers[i] == 0 {
			alone = append(alone, b)
		}
		delete(claims, own)
		if earlier := b.batch.GetVouchesFor(); b.corrupt == nil && len(earlier) == sha256.Size {
			claims[claim{own.keyID, [sha256.Size]byte(earlier)}] = i
		}
	}

	var workers sync.WaitGroup
	for first, step := 0, min(len(alone), runtime.GOMAXPROCS(0)); first < step; first++ {
		workers.Go(func() {
			for i := first; i < len(alone); i += step {
				k.verify(alone[i])
			}
		})
	}
	workers.Wait()

	// A record that is refused vouches for nothing.
	verified = len(alone)
	for i := len(records) - 1; i >= 0; i-- {
		if vouchers[i] != 0 && batches[vouchers[i]].refusal != nil {
			k.verify(&batches[i])
			verified++
		}
	}
	return batches, verified
}
