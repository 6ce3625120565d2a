package counter

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"quotaledger/policy"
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

func (r *Redis) registryCall(args ...string) *call {
	root := r.keys.root + "{r}"
	return &call{script: r.scripts.registry, keys: []string{root + "born", root + "streams", root + "alive", root + "drained"}, args: args}
}

// Renew registers an enforcer's streams. In a Cluster it asks one bucket of each server whether it is proven.
func (r *Redis) Renew(ctx context.Context, renewal Renewal) (Pulse, error) {
	renew := r.registryCall(renewal.Enforcer)
	renewal.streams(func(stream string, live bool) {
		flag, drained := "0", "0"
		if live {
			flag, drained = "1", strconv.FormatInt(int64(renewal.Drained), 10)
		}
		renew.args = append(renew.args, stream, flag, drained)
	})
	markers := newBatch(r.scripts.marker, func(int) ([]string, []string) { return nil, []string{"read"} })
	var oneOfEachServer []int
	asked := map[string]bool{}
	for bucket := range Buckets {
		server, err := r.serverOf(ctx, bucket)
		if err != nil {
			return Pulse{}, r.failed(ctx, err)
		}
		if r.cluster == nil || !asked[server] {
			markers.add(bucket, r.group(bucket), r.keys.markers[bucket:bucket+1])
		}
		if !asked[server] {
			asked[server], oneOfEachServer = true, append(oneOfEachServer, bucket)
		}
	}
	agreed := r.compareClocks(ctx, oneOfEachServer, renewal.Clock)
	r.run(ctx, append(markers.calls, renew)...)
	pulse := Pulse{Now: policy.Instant(next[int64](&renew.reply)), Agreed: agreed, Proven: true}
	next[int64](&renew.reply)
	pulse.Enforcers = int(next[int64](&renew.reply))
	if renew.reply.err != nil {
		return Pulse{}, renew.reply.err
	}
	// A server that does not answer is unproven; the renewal itself has worked.
	for _, c := range markers.calls {
		for range c.keys {
			pulse.Proven = next[string](&c.reply) == "proven" && pulse.Proven
		}
	}
	return pulse, nil
}

// Registry returns the streams that enforcers have renewed.
func (r *Redis) Registry(ctx context.Context) (Registry, error) {
	list := r.registryCall()
	r.run(ctx, list)
	reply := &list.reply
	registry := Registry{Now: policy.Instant(next[int64](reply)), Since: policy.Instant(next[int64](reply))}
	next[int64](reply)
	for len(reply.items) > 0 {
		stream, fields := next[string](reply), next[string](reply)
		s := Registration{Stream: stream, Live: reply.number(&fields) == 1}
		s.First, s.Renewed = policy.Instant(reply.number(&fields)), policy.Instant(reply.number(&fields))
		s.Enforcer, s.Drained = fields, policy.Instant(next[int64](reply))
		registry.Streams = append(registry.Streams, s)
	}
	if reply.err != nil {
		return Registry{}, reply.err
	}
	slices.SortFunc(registry.Streams, func(a, b Registration) int { return strings.Compare(a.Stream, b.Stream) })
	return registry, nil
}
