package release

import (
	"hash/maphash"
	"sync"
	"unique"

	"quotaledger/policy"
)

type author struct{ actor, reason string }

// authors holds who asked for each tenant record. It keeps only a hash of the record.
type authors struct {
	mu sync.Mutex
	of map[uint64]unique.Handle[author]
}

var recordSeed = maphash.MakeSeed()

func hashOf(r policy.TenantRecord) uint64 {
	r.Tenant, r.Plan, r.Home, r.Discount.ID = policy.Normalize(r.Tenant), policy.Normalize(r.Plan), policy.Normalize(r.Home), policy.Normalize(r.Discount.ID)
	return maphash.Comparable(recordSeed, r)
}

// add keeps the first author of a record that is repeated, as the view `tenants` does.
func (a *authors) add(batch TenantBatch) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.of == nil {
		a.of = map[uint64]unique.Handle[author]{}
	}
	by := unique.Make(author{batch.Actor, batch.Reason})
	for _, r := range batch.Records {
		hash := hashOf(r)
		if _, known := a.of[hash]; !known {
			a.of[hash] = by
		}
	}
}

// Author returns who asked for one of the History's tenant records, and why. Both are empty for a record that a release implies.
func (f *Follower) Author(r policy.TenantRecord) (actor, reason string) {
	f.authors.mu.Lock()
	defer f.authors.mu.Unlock()
	if by, known := f.authors.of[hashOf(r)]; known {
		return by.Value().actor, by.Value().reason
	}
	return "", ""
}
