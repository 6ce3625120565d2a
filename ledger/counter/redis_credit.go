package counter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"quotaledger/ledger"
)

// ReadPositions returns a position for each account.
func (r *Redis) ReadPositions(ctx context.Context, accounts []ledger.Account) ([]StoredPosition, error) {
	pipeline := r.client.Pipeline()
	gets := make([]*redis.SliceCmd, len(accounts))
	for i := range accounts {
		gets[i] = pipeline.MGet(ctx, r.keys.ofAccount(positionLetter, &accounts[i]), r.keys.buckets[BucketOf(accounts[i].Tenant)]+positionsName)
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		return nil, r.failed(ctx, err)
	}
	stored := make([]StoredPosition, len(accounts))
	for i, get := range gets {
		s := &stored[i]
		s.Account, s.Restored = accounts[i], get.Val()[1] != nil
		if text, exists := get.Val()[0].(string); exists {
			var value reply
			s.Stamp = ledger.Epoch(value.inBase(36, &text)) //nolint:gosec // A stamp is written without a sign.
			if err := errors.Join(value.err, json.Unmarshal([]byte(text), &s.Position)); err != nil {
				return nil, r.failed(ctx, fmt.Errorf("the credit of %s: %w", accounts[i], err))
			}
		}
	}
	return stored, nil
}

// PutPositions writes each position that is still as it was read, and reports which those were.
func (r *Redis) PutPositions(ctx context.Context, puts []PositionPut) ([]bool, error) {
	epoch := name(newEpoch(r.random))
	b := newBatch(r.scripts.position, func(int) ([]string, []string) { return nil, []string{epoch} })
	for i := range puts {
		p := &puts[i]
		position, err := json.Marshal(&p.Next)
		if err != nil {
			return nil, err
		}
		used := "?"
		if p.Used != nil {
			used = strconv.FormatInt(*p.Used, 10)
		}
		next, previous := p.counters()
		c := creditOf(&p.Next)
		head := fmt.Appendf(nil, "%s %t %s %d %d", name(p.Read.Stamp), p.Seal, used, expiryMillis(p.keepUntil()), expiryMillis(expiryOf(previous.Window)))
		b.add(i, r.group(BucketOf(next.Tenant)),
			[]string{r.keys.ofAccount(positionLetter, &next.Account), r.keys.of(Quota, &next), r.keys.of(Quota, &previous)},
			string(appendNumbers(head, int64(c.Since), int64(c.Until), int64(c.Version), c.Granted, c.Units, c.Offset)), string(position))
	}
	done := make([]bool, len(puts))
	return done, r.runBatch(ctx, b, func(i int, reply *reply) { done[i] = next[int64](reply) == 1 })
}

// PositionsRestoredIn notes in some buckets that each account which has drawn on credit has its position.
func (r *Redis) PositionsRestoredIn(ctx context.Context, buckets BucketSet) error {
	pipeline := r.client.Pipeline()
	for bucket, restored := range buckets {
		if restored {
			pipeline.Set(ctx, r.keys.buckets[bucket]+positionsName, "", 0)
		}
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		return r.failed(ctx, err)
	}
	return nil
}

// credit reads the end of a counter's string.
func (r *reply) credit(fields string) (c Credit) {
	if fields != "" {
		c.Since, c.Until = r.instant(&fields), r.instant(&fields)
		c.Version = uint32(r.number(&fields)) //nolint:gosec // It was written from a uint32.
		c.Granted, c.Units, c.Offset = r.number(&fields), r.number(&fields), r.number(&fields)
	}
	return c
}
