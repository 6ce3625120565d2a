package counter

import (
	"context"
	"fmt"
)

// GiveBack returns unspent units and frees slots.
func (r *Redis) GiveBack(ctx context.Context, returns []Change) error {
	if err := validateChanges(returns); err != nil {
		return err
	}
	b := newBatch(r.scripts.change, func(group int) ([]string, []string) { return []string{r.keys.markers[group]}, []string{""} })
	for i := range returns {
		ch := &returns[i]
		b.add(i, r.group(BucketOf(ch.Claim.Tenant)), []string{r.keys.of(ch.Claim.Kind, &ch.Claim.AccountWindow)}, ch.describe(-ch.Units))
	}
	return r.runBatch(ctx, b, nil)
}

// Settle applies a ticket's changes, and reports false if the ticket was settled before.
// In a Cluster, each bucket that the ticket touches remembers it for itself.
func (r *Redis) Settle(ctx context.Context, s Settlement) (bool, error) {
	if len(s.Changes) > MaxClaims {
		return false, fmt.Errorf("a settlement has %d changes; the most is %d", len(s.Changes), MaxClaims)
	}
	if err := validateChanges(s.Changes); err != nil {
		return false, err
	}
	home := BucketOf(s.Tenant)
	b := newBatch(r.scripts.change, func(bucket int) ([]string, []string) {
		return []string{r.keys.ofTicket(bucket, s.Ticket)}, []string{fmt.Sprintf("%d %d", s.Until, s.Journaled)}
	})
	b.limit = 1 + MaxClaims
	b.add(0, home, nil)
	for i := range s.Changes {
		ch, bucket := &s.Changes[i], home
		if r.cluster != nil {
			bucket = BucketOf(ch.Claim.Tenant)
		}
		b.add(1+i, bucket, []string{r.keys.of(ch.Claim.Kind, &ch.Claim.AccountWindow)}, ch.describe(ch.Units))
	}
	first := false
	err := r.runBatch(ctx, b, func(member int, reply *reply) {
		if member == 0 {
			first = next[int64](reply) == 1
		}
	})
	return first, err
}

func (ch *Change) describe(units int64) string {
	id := name(ch.Epoch)
	if ch.Claim.Kind == Slots {
		id = name(ch.Slot)
	}
	text := append(append(appendNumbers([]byte{kindLetters[ch.Claim.Kind]}, units), ' '), id...)
	if text = appendNumbers(text, int64(ch.At), ch.Claim.Max, int64(ch.Claim.period())); ch.Claim.Split {
		text = appendNumbers(text, int64(ch.Claim.Share))
	}
	return string(text)
}
