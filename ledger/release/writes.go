package release

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// writeStages orders the statuses of a ledgerv1.Write.
var writeStages = map[string]int{"pending": 1, "begun": 2, "rejected": 2, "recorded": 3}

func checkWrite(w *ledgerv1.Write) error {
	times := []int64{w.GetAskedUs(), w.GetExpiresUs(), w.GetDecidedUs()}
	if w.GetId() == "" || writeStages[w.GetStatus()] == 0 || slices.Min(times) < 0 || slices.Max(times) >= int64(policy.Forever) {
		return fmt.Errorf("the write %q, with the status %q, lacks an id, a known status or a time from 1970 to 2199", w.GetId(), w.GetStatus())
	}
	return cmp.Or(policy.ValidateField("tenant", w.GetTenant()), policy.ValidateField("id", w.GetId()))
}

// writes holds the latest record that counts of each write. The view `writes` has the same rule.
type writes struct {
	mu sync.Mutex
	// all is in the order of the first records, and places indexes it by tenant and id.
	all    []*ledgerv1.Write
	places map[[2]string]int
}

func (ws *writes) add(w *ledgerv1.Write) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	key := [2]string{w.GetTenant(), w.GetId()}
	place, known := ws.places[key]
	if !known {
		if ws.places == nil {
			ws.places = map[[2]string]int{}
		}
		ws.places[key], ws.all = len(ws.all), append(ws.all, w)
		return
	}
	if old := ws.all[place]; old.GetDigest() == w.GetDigest() && old.GetAskedUs() == w.GetAskedUs() && writeStages[w.GetStatus()] > writeStages[old.GetStatus()] {
		ws.all[place] = w
	}
}

// Write returns how far the write with a tenant and an id has come, or nil. The record must not be changed.
func (f *Follower) Write(tenant, id string) *ledgerv1.Write {
	f.writes.mu.Lock()
	defer f.writes.mu.Unlock()
	if place, known := f.writes.places[[2]string{tenant, id}]; known {
		return f.writes.all[place]
	}
	return nil
}

// Writes is Write for every id, oldest first.
func (f *Follower) Writes() []*ledgerv1.Write {
	f.writes.mu.Lock()
	defer f.writes.mu.Unlock()
	return slices.Clone(f.writes.all)
}
