package events

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/parquet-go/parquet-go/bloom"

	"quotaledger/internal/tables"
	"quotaledger/internal/usagerow"
)

const (
	// loadAfter is how many ids a process looks up before a filter is worth reading every id for. After a load that
	// failed or was of no use, it looks up as many again, and waits for loadPause.
	loadAfter = 1000
	loadPause = time.Minute
	// loadTimeout ends a load on a store that has stopped answering.
	loadTimeout = 30 * time.Minute

	// A filter starts with roomyBytes for each id, and is loaded anew once it has fullBytes, where one new id in 27,000
	// is looked up. One that cannot grow gets worse: at a byte for each id, it is one in 30. At under half of that, it is not kept.
	roomyBytes, fullBytes = 16, 4
	leastFilterBytes      = 4 << 20

	// followEvery is how stale a filter may be of what a recorder of the first release stores, which leaves no receipt.
	followEvery = time.Second
	// mostNewIDs is how many a group waits to have read. A filter that is further behind is loaded anew.
	mostNewIDs = 5_000_000
)

// idSet is a Bloom filter of the ids that the ledger had at a bookmark.
type idSet struct {
	hashes   bloom.SplitBlockFilter
	count    int64
	bookmark tables.IDBookmark
	// receipts is the ledger's count of them from before the bookmark was taken, at the time followed.
	receipts int64
	followed time.Time
}

func (s *idSet) add(hash uint64) {
	if !s.hashes.Check(hash) {
		s.hashes.Insert(hash)
		s.count++
	}
}

func (s *idSet) bytes() int64 { return int64(len(s.hashes)) * bloom.BlockSize }

// idFilter spares the writer the look-up of ids that the ledger does not have, which nearly all are. Looking up a
// random id costs ClickHouse thousands of rows in each part of a table. It is for the writer's goroutine.
type idFilter struct {
	config Config
	// set is nil until it has been loaded. Every id is then looked up.
	set *idSet
	// lookedUp counts the ids since the last load began, at loadBegan.
	lookedUp  int
	loadBegan time.Time
	// loading is not nil while a load runs. It gets the set, or nil.
	loading chan *idSet
	loads   sync.WaitGroup
}

// narrow returns the keys that the ledger may have, given all that a recorder has finished storing by now.
// A load that it starts ends with life.
func (f *idFilter) narrow(ctx, life context.Context, keys []usagerow.Key) ([]usagerow.Key, error) {
	select {
	case set := <-f.loading:
		if f.loading = nil; set != nil {
			f.set, f.loadBegan = set, time.Time{}
		}
	default:
	}
	if err := f.follow(ctx); err != nil {
		return nil, err
	}
	f.lookedUp += len(keys)
	if f.needsLoad() {
		f.startLoad(life)
	}
	if f.set == nil {
		return keys, nil
	}
	var kept []usagerow.Key
	for _, key := range keys {
		if f.set.hashes.Check(tables.HashOfID(key.Tenant, key.ID)) {
			kept = append(kept, key)
		}
	}
	return kept, nil
}

// follow adds the ids that have been stored since it last did. Unless there are such, it costs one small query.
func (f *idFilter) follow(ctx context.Context) error {
	set, ledger, now := f.set, tables.Of(f.config.Ledger), time.Now()
	if set == nil {
		return nil
	}
	receipts, err := ledger.Receipts(ctx)
	if err != nil || receipts == set.receipts && now.Sub(set.followed) < followEvery {
		return err
	}
	next, complete, err := ledger.NewIDs(ctx, set.bookmark, mostNewIDs, set.add)
	if err != nil {
		// If the read was too long for a group's time, it would be so for every group.
		if ctx.Err() != nil {
			f.set = nil
		}
		return err
	}
	set.bookmark, set.receipts, set.followed = next, receipts, now
	if !complete || set.count > 2*f.config.FilterBytes {
		f.set = nil
	}
	return nil
}

func (f *idFilter) needsLoad() bool {
	if f.loading != nil || f.config.FilterBytes < bloom.BlockSize || f.lookedUp < loadAfter || time.Since(f.loadBegan) < loadPause {
		return false
	}
	return f.set == nil || f.set.count*fullBytes > f.set.bytes() && f.set.bytes()+bloom.BlockSize <= f.config.FilterBytes
}

func (f *idFilter) startLoad(life context.Context) {
	loading := make(chan *idSet, 1)
	f.loading, f.lookedUp, f.loadBegan = loading, 0, time.Now()
	f.loads.Go(func() {
		set, err := f.load(life)
		if err != nil && life.Err() == nil {
			f.config.Logger.Warn("events cost ClickHouse more than they need to, since their ids are looked up there", "cause", err)
		}
		loading <- set
	})
}

func (f *idFilter) load(ctx context.Context) (*idSet, error) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	ledger := tables.Of(f.config.Ledger)
	stored, err := ledger.CountIDs(ctx)
	if err != nil {
		return nil, err
	}
	count := int64(stored) //nolint:gosec // It counts rows.
	if count > 2*f.config.FilterBytes {
		return nil, fmt.Errorf("the ledger has %d ids, so events.filter_bytes should be %d, and it is %d", count, count*fullBytes, f.config.FilterBytes)
	}
	set := &idSet{hashes: make(bloom.SplitBlockFilter, min(max(count*roomyBytes, leastFilterBytes), f.config.FilterBytes)/bloom.BlockSize)}
	if set.bookmark, err = ledger.AllIDs(ctx, set.add); err != nil {
		return nil, err
	}
	return set, nil
}
