package counter

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// The names of a bucket's two queues.
const (
	activeName = "a"
	sealedName = "p"
)

// Read returns a counter for each account and window.
func (r *Redis) Read(ctx context.Context, accounts []ledger.AccountWindow) ([]State, error) {
	pipeline := r.client.Pipeline()
	gets := make([]*redis.StringCmd, len(accounts))
	for i := range accounts {
		gets[i] = pipeline.Get(ctx, r.keys.of(Quota, &accounts[i]))
	}
	if _, err := pipeline.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return nil, r.failed(ctx, err)
	}
	states := make([]State, len(accounts))
	for i, get := range gets {
		text, err := get.Result()
		if errors.Is(err, redis.Nil) {
			err = nil
		}
		value := reply{items: []any{text}, err: err}
		if states[i] = value.state(accounts[i]); value.err != nil {
			return nil, r.failed(ctx, fmt.Errorf("%s: %w", accounts[i], value.err))
		}
	}
	return states, nil
}

// Scan visits every quota counter's account and window, a page at a time, and some perhaps twice.
func (r *Redis) Scan(ctx context.Context, visit func([]ledger.AccountWindow) error) error {
	masters, err := r.masters(ctx)
	if err != nil {
		return err
	}
	for _, master := range masters {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			var keys []string
			if keys, cursor, err = master.Scan(ctx, cursor, r.keys.root+"{??}[qQ]*", 2000).Result(); err != nil {
				return r.failed(ctx, err)
			}
			var accounts []ledger.AccountWindow
			for _, key := range keys {
				if a, ok := r.keys.quotaOf(key); ok {
					accounts = append(accounts, a)
				}
			}
			if err := visit(accounts); err != nil {
				return err
			}
		}
	}
	return nil
}

// Due returns counters that wait for a seal or a true up.
func (r *Redis) Due(ctx context.Context, due Due) ([]State, error) {
	limit := due.Limit
	if r.cluster != nil {
		limit = max(1, limit/16)
	}
	b := newBatch(r.scripts.due, func(int) ([]string, []string) {
		return nil, []string{strconv.FormatInt(int64(due.SealedBefore), 10), strconv.FormatInt(int64(due.ActiveBefore), 10), strconv.Itoa(limit)}
	})
	for i := range Buckets {
		if bucket := (due.firstBucket() + i) % Buckets; !due.Except[bucket] {
			b.add(bucket, r.group(bucket), []string{r.keys.buckets[bucket] + sealedName, r.keys.buckets[bucket] + activeName})
		}
	}
	var states []State
	err := r.runBatch(ctx, b, func(_ int, reply *reply) {
		for len(reply.items) > 0 {
			a, ok := r.keys.quotaOf(next[string](reply))
			reply.check(ok)
			states = append(states, reply.state(a))
		}
	})
	return states, err
}

const repairLetters = "rstp"

// Repair applies each repair that finds its counter as it was read.
func (r *Redis) Repair(ctx context.Context, repairs []Repair) ([]Repaired, error) {
	epoch := name(newEpoch(r.random))
	b := newBatch(r.scripts.repair, func(int) ([]string, []string) { return nil, []string{epoch} })
	b.limit = maxScriptKeys / 3 // A repair costs about three times a claim.
	for i := range repairs {
		p := &repairs[i]
		repaid := "?"
		if p.RepaidKnown {
			repaid = strconv.FormatInt(p.Repaid, 10)
		}
		written := "?"
		if units, known := p.writtenAfter(); known {
			written = strconv.FormatInt(units, 10)
		}
		b.add(i, r.group(BucketOf(p.Read.Tenant)), []string{r.keys.of(Quota, &p.Read.AccountWindow)},
			fmt.Sprintf("%c %s %d %d %s %d %d %s %s %d %s", repairLetters[p.Kind], name(p.Read.Epoch), p.Read.Version, p.WrittenChange(), written,
				min(p.Total, policy.UnboundedMoney), p.Granted, repaid, strconv.FormatInt(int64(p.Watermark), 36), expiryMillis(expiryOf(p.Read.Window)), p.Token))
	}
	done := make([]Repaired, len(repairs))
	err := r.runBatch(ctx, b, func(i int, reply *reply) {
		if before, after := next[string](reply), reply.state(repairs[i].Read.AccountWindow); after.Exists {
			done[i] = Repaired{Applied: true, UsedBefore: max(0, reply.number(&before)), After: after}
		}
	})
	return done, err
}

// Proven reports whether every bucket has a current marker.
func (r *Redis) Proven(ctx context.Context) (bool, error) {
	markers, _, err := r.markers(ctx, nil, "read")
	return err == nil && markers.Proven(), err
}

// BeginProof writes token to each bucket that is neither proven nor under proof, and returns every marker.
func (r *Redis) BeginProof(ctx context.Context, token string) (*Markers, error) {
	markers, _, err := r.markers(ctx, nil, "begin", token)
	return markers, err
}

// FinishProof proves each bucket that still holds the token that begun shows for it, and returns how many.
func (r *Redis) FinishProof(ctx context.Context, begun *Markers) (int, error) {
	_, finished, err := r.markers(ctx, begun, "finish")
	return finished, err
}

func (r *Redis) markers(ctx context.Context, begun *Markers, args ...string) (markers *Markers, finished int, err error) {
	b := newBatch(r.scripts.marker, func(int) ([]string, []string) { return nil, append([]string(nil), args...) })
	for bucket := range Buckets {
		if key := r.keys.markers[bucket : bucket+1]; begun == nil {
			b.add(bucket, r.group(bucket), key)
		} else if begun[bucket].Token != "" {
			b.add(bucket, r.group(bucket), key, begun[bucket].Token)
		}
	}
	for _, c := range b.calls {
		// A proxy may change servers under a connection, so a reconciler asks at every pass.
		c.identify = args[0] != "read"
	}
	markers = new(Markers)
	err = r.runBatch(ctx, b, func(bucket int, reply *reply) {
		switch fields := next[string](reply); fields {
		case "":
		case "finished":
			finished++
		case "proven":
			markers[bucket].Proven = true
		default:
			markers[bucket].Started = policy.Instant(reply.number(&fields))
			markers[bucket].Token = fields
		}
	})
	return markers, finished, err
}
