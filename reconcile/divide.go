package reconcile

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	// job is what reconcilers join, and lead.
	job = "reconciler"
	// busyLife is how long the others wait for a reconciler that has begun a large batch.
	busyLife = 15 * time.Second
)

// life is how long the others wait for a reconciler's next pass.
func (r *Reconciler) life() time.Duration { return 2*r.config.Interval + time.Second }

// divide finds out which buckets are this reconciler's. One whose passes fail stops renewing its place, so that the
// others take its buckets over, and keeps trying them meanwhile.
func (r *Reconciler) divide(ctx context.Context, now policy.Instant) error {
	if r.config.Join == nil {
		r.keep(counter.AllBuckets())
		return nil
	}
	members, err := r.join(ctx, now, r.life())
	if err == nil {
		r.keep(bucketsOf(r.name, members))
	}
	return err
}

func (r *Reconciler) join(ctx context.Context, now policy.Instant, life time.Duration) ([]string, error) {
	if r.config.Lead != nil && !r.failing {
		if _, err := r.config.Lead(ctx, job, r.name, life); err != nil {
			return nil, err
		}
	}
	return r.config.Join(ctx, counter.Member{Job: job, Name: r.name, Now: now, Life: life, Renew: !r.failing})
}

// stayLive keeps a long pass from being taken for a pause, if the batch that it is about to repair is large.
func (r *Reconciler) stayLive(ctx context.Context, accounts int) {
	if r.config.Join == nil || accounts < batchSize/4 {
		return
	}
	if now, err := r.config.Counters.Time(ctx); err == nil {
		_, _ = r.join(ctx, now, max(r.life(), busyLife)) // At worst, another does the same work.
	}
}

// bucketsOf gives each bucket to the member whose name has the highest hash with it, which is rendezvous hashing.
// So a member that comes or goes moves only the buckets that it gets or had.
func bucketsOf(name string, members []string) (own counter.BucketSet) {
	for b := range own {
		weight := func(member string) uint64 { return xxhash.Sum64String(strconv.Itoa(b) + " " + member) }
		mine := weight(name)
		own[b] = !slices.ContainsFunc(members, func(other string) bool { return weight(other) > mine })
	}
	return own
}

// keep makes these the reconciler's buckets, and forgets what it had left to do in the others.
func (r *Reconciler) keep(own counter.BucketSet) {
	if own != r.own {
		r.own, r.followed = own, own.Without(own.Without(r.followed))
		lost := func(a ledger.AccountWindow) bool { return !own.Has(a.Tenant) }
		r.waiting, r.early.order = slices.DeleteFunc(r.waiting, lost), slices.DeleteFunc(r.early.order, lost)
		maps.DeleteFunc(r.early.after, func(a ledger.AccountWindow, _ policy.Instant) bool { return lost(a) })
		r.positions.keep()
	}
	r.buckets.Store(int64(r.countOwn()))
}

func (r *Reconciler) countOwn() (n int) {
	for _, own := range r.own {
		if own {
			n++
		}
	}
	return n
}
