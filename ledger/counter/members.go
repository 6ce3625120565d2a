package counter

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"quotaledger/internal/defaults"
	"quotaledger/policy"
)

// BucketSet is true for each bucket that it holds.
type BucketSet [Buckets]bool

// Has reports whether the set holds a tenant's bucket.
func (s BucketSet) Has(tenant string) bool { return s[BucketOf(tenant)] }

// Member is a process that shares a job with others.
type Member struct {
	Job, Name string
	// Now is Redis's time. The member counts as live for Life after it.
	Now  policy.Instant
	Life time.Duration
	// Renew is false for a member that only asks who is live.
	Renew bool
}

// Join returns the names of a job's live members, sorted. Like Lead it only saves work: two members may
// have different answers at once.
func (r *Redis) Join(ctx context.Context, m Member) ([]string, error) {
	key, until := r.keys.root+"{r}members:"+m.Job, m.Now.Add(m.Life)
	score := func(i policy.Instant) string { return strconv.FormatInt(int64(i), 10) }
	pipeline := r.client.Pipeline()
	pipeline.ZRemRangeByScore(ctx, key, "-inf", score(m.Now))
	// A life that ends far later than any may was given by a clock that has since gone back.
	pipeline.ZRemRangeByScore(ctx, key, "("+score(until.Add(defaults.MaxSkew)), "+inf")
	if m.Renew {
		pipeline.ZAdd(ctx, key, redis.Z{Score: float64(until), Member: m.Name})
	}
	names := pipeline.ZRange(ctx, key, 0, -1)
	if _, err := pipeline.Exec(ctx); err != nil {
		return nil, r.failed(ctx, err)
	}
	return slices.Sorted(slices.Values(names.Val())), nil
}

// Join is Redis.Join.
func (m *Memory) Join(_ context.Context, member Member) (names []string, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	prefix, until := "members "+member.Job+" ", member.Now.Add(member.Life)
	if member.Renew {
		m.keys[prefix+member.Name] = &value{expires: until}
	}
	for key, v := range m.keys {
		switch name, found := strings.CutPrefix(key, prefix); {
		case !found:
		case v.expires <= member.Now || datedAhead(v.expires, until):
			delete(m.keys, key)
		default:
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// AllBuckets returns the set of every bucket.
func AllBuckets() (all BucketSet) {
	for bucket := range all {
		all[bucket] = true
	}
	return all
}

// Without returns the buckets that the other set lacks.
func (s BucketSet) Without(other BucketSet) BucketSet {
	for bucket := range s {
		s[bucket] = s[bucket] && !other[bucket]
	}
	return s
}
