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

const repairLetters = "rstp"

// Repair applies each repair that finds its counter as it was read.
func (r *Redis) Repair(ctx context.Context, repairs []Repair) ([]Repaired, error) {
	epoch := name(newEpoch(r.random))
	b := newBatch(r.scripts.repair, func(int) ([]string, []string) { return nil, []string{epoch} })
	b.limit = maxScriptKeys / 3 // A repair costs about three times a claim.
	for i := range repairs {
		p := &repairs[i]
		var from, to string
		if after, routine := p.routine(); routine {
			from, to = p.Read.text(), after.text()
		}
		b.add(i, r.group(BucketOf(p.Read.Tenant)), []string{r.keys.of(Quota, &p.Read.AccountWindow)}, p.describe(), from, to)
	}
	done := make([]Repaired, len(repairs))
	err := r.runBatch(ctx, b, func(i int, reply *reply) {
		if p := &repairs[i]; reply.numberOr(0) == 1 {
			after, _ := p.routine()
			done[i] = Repaired{Applied: true, UsedBefore: p.Read.Used(), After: after}
		} else if before, after := next[string](reply), reply.state(p.Read.AccountWindow); after.Exists {
			done[i] = Repaired{Applied: true, UsedBefore: max(0, reply.number(&before)), After: after}
		}
	})
	return done, err
}

// describe writes a repair as lua/repair.lua reads it.
func (r *Repair) describe() string {
	ifKnown := func(text []byte, n int64, known bool) []byte {
		if !known {
			return append(text, " ?"...)
		}
		return appendNumbers(text, n)
	}
	var space [160]byte
	text := appendNumbers(append(append(space[:0], repairLetters[r.Kind], ' '), name(r.Read.Epoch)...), r.Read.Version, r.WrittenChange())
	written, known := r.writtenAfter()
	text = ifKnown(appendNumbers(ifKnown(text, written, known), min(r.Total, policy.UnboundedMoney), r.Granted), r.Repaid, r.RepaidKnown)
	text = appendNumbers(strconv.AppendInt(append(text, ' '), int64(r.Watermark), 36), expiryMillis(expiryOf(r.Read.Window)))
	return string(append(append(text, ' '), r.Token...))
}

// routine reports a true up that finds its counter right, as nearly all do. It returns what that makes of a counter that
// nothing has used since it was read. Redis then only swaps one string for another.
func (r *Repair) routine() (after State, is bool) {
	after = r.Read
	if r.Kind != TrueUp || !after.Pending() || r.Total != after.Base || r.WrittenChange() != 0 || r.Granted != after.Granted || !r.RepaidKnown || r.Repaid > after.Repaid {
		return State{}, false
	}
	after.learn(r)
	if after.Stage, after.TruedUp = Idle, r.Watermark; r.Read.Stage == Resumed {
		after.Stage = Active
	}
	return after, true
}

// text returns the counter as lua/quota.lua stores it. It is the reverse of reply.state.
func (s *State) text() string {
	var space [160]byte
	text := appendNumbers(strconv.AppendInt(append(space[:0], byte(s.Stage)), int64(s.Since), 10), s.Live, s.Base, s.Granted)
	if s.RepaidKnown {
		text = appendNumbers(text, s.Repaid)
	} else {
		text = append(text, " ?"...)
	}
	text = appendNumbers(strconv.AppendInt(append(text, ' '), int64(s.TruedUp), 36), s.Version)
	text = append(append(text, ' '), name(s.Epoch)...)
	if c := &s.Credit; *c != (Credit{}) {
		text = appendNumbers(text, int64(c.Since), int64(c.Until), int64(c.Version), c.Granted, c.Units, c.Offset)
	}
	if !s.WrittenUnknown {
		text = appendNumbers(strconv.AppendInt(append(text, " ="...), s.Version, 10), s.Written)
	}
	return string(text)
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
