package counter

import (
	"context"
	"strconv"
)

// The names of a bucket's two queues.
const (
	activeName = "a"
	sealedName = "p"
)

// sealsPerScript keeps takes from waiting for more than a millisecond or two.
const sealsPerScript = 256

// Due returns counters that wait for a seal or a true up.
func (r *Redis) Due(ctx context.Context, due Due) ([]State, error) {
	if r.cluster != nil {
		due.Limit = max(1, due.Limit/16)
	}
	buckets, queues := due.buckets(), []string{sealedName, activeName}
	if due.Sealed != nil {
		if err := r.sealDue(ctx, due, buckets); err != nil {
			return nil, err
		}
		queues = queues[:1]
	}
	var states []State
	b := r.dueBatch(due, "", buckets, queues...)
	r.run(ctx, b.calls...)
	for _, c := range b.calls {
		reply := &c.reply
		next[int64](reply)
		next[int64](reply)
		for len(reply.items) > 0 {
			a, ok := r.keys.quotaOf(next[string](reply))
			reply.check(ok)
			states = append(states, reply.state(a))
		}
		if reply.err != nil {
			return states, reply.err
		}
	}
	return states, nil
}

// sealDue seals the active counters that are due, a few in each round trip.
func (r *Redis) sealDue(ctx context.Context, due Due, buckets []int) error {
	for left := due.Limit; left > 0 && len(buckets) > 0; left -= sealsPerScript {
		due.Limit = min(left, sealsPerScript)
		b := r.dueBatch(due, name(newEpoch(r.random)), buckets, activeName)
		r.run(ctx, b.calls...)
		buckets = nil
		for i, c := range b.calls {
			through, sealed := next[int64](&c.reply), next[int64](&c.reply)
			if c.reply.check(through <= int64(len(c.keys))); c.reply.err != nil {
				return c.reply.err
			}
			*due.Sealed, buckets = *due.Sealed+int(sealed), append(buckets, b.members[i][through:]...)
		}
	}
	return nil
}

// dueBatch asks lua/due.lua about these queues of each bucket.
func (r *Redis) dueBatch(due Due, epoch string, buckets []int, queues ...string) *batch {
	b := newBatch(r.scripts.due, func(int) ([]string, []string) {
		return nil, []string{strconv.FormatInt(int64(due.SealedBefore), 10), strconv.FormatInt(int64(due.ActiveBefore), 10), strconv.Itoa(due.Limit), epoch}
	})
	for _, bucket := range buckets {
		for _, queue := range queues {
			b.add(bucket, r.group(bucket), []string{r.keys.buckets[bucket] + queue})
		}
	}
	return b
}
