package counter

import (
	"context"
	"fmt"
	"slices"
)

// GiveBack returns unspent units and frees slots.
func (r *Redis) GiveBack(ctx context.Context, returns []Change) error {
	if err := validateChanges(returns); err != nil {
		return err
	}
	var requests []*request
	for _, group := range r.byGroup(returns) {
		for changes := range slices.Chunk(group, maxScriptKeys/3) {
			requests = append(requests, r.changeRequest(ctx, BucketOf(changes[0].Claim.Tenant), changes, nil))
		}
	}
	return r.exchange(requests)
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
	home, requests := BucketOf(s.Tenant), make([]*request, 1, 2)
	var atHome []Change
	for _, changes := range r.byGroup(s.Changes) {
		if bucket := BucketOf(changes[0].Claim.Tenant); r.group(bucket) == r.group(home) {
			atHome = changes
		} else {
			requests = append(requests, r.changeRequest(ctx, bucket, changes, &s))
		}
	}
	requests[0] = r.changeRequest(ctx, home, atHome, &s)
	if err := r.exchange(requests); err != nil {
		return false, err
	}
	reply := &requests[0].reply
	return next[int64](reply) == 1, reply.err
}

// byGroup parts changes into those that may share a script. No part is empty.
func (r *Redis) byGroup(changes []Change) [][]Change {
	if r.cluster == nil && len(changes) > 0 {
		return [][]Change{changes}
	}
	groups := make([][]Change, Buckets)
	for i := range changes {
		bucket := BucketOf(changes[i].Claim.Tenant)
		groups[bucket] = append(groups[bucket], changes[i])
	}
	return slices.DeleteFunc(groups, func(group []Change) bool { return group == nil })
}

// exchange sends every request that it can, waits for their replies, and returns the first error.
func (r *Redis) exchange(requests []*request) (first error) {
	queued := make([]*request, 0, 2)
	for _, q := range requests {
		if err := r.enqueue(q); err == nil {
			queued = append(queued, q)
		} else if first == nil {
			first = err
		}
	}
	for _, q := range queued {
		if err := r.await(q); first == nil {
			first = err
		}
	}
	return first
}

// changeRequest writes changes as lua/change.lua reads them. Without a settlement they are given back.
func (r *Redis) changeRequest(ctx context.Context, bucket int, changes []Change, s *Settlement) *request {
	q, sign := newRequest(ctx, r.scripts.change, bucket), int64(-1)
	if s != nil {
		q.keys, sign = append(q.keys, r.keys.ofTicket(bucket, s.Ticket)), 1
	}
	var space [512]byte
	text := append(space[:0], `{"changes":[`...)
	for i := range changes {
		ch := &changes[i]
		q.keys, text = append(q.keys, r.keys.of(ch.Claim.Kind, &ch.Claim.AccountWindow)), ch.appendTo(text, sign*ch.Units)
	}
	o := jsonObject(append(text, ']'))
	if s != nil {
		o = o.number("expires", int64(s.Until)).number("journaled", int64(s.Journaled))
	}
	q.json = string(append(o, '}'))
	return q
}

func (ch *Change) appendTo(list []byte, units int64) []byte {
	c := &ch.Claim
	o := openObject(list, c.Kind)
	switch c.Kind {
	case Slots:
		o = o.word("slot", name(ch.Slot))
	case Quota:
		o = o.number("units", units).word("epoch", name(ch.Epoch))
	case Bucket, Sliding, Fixed:
		if o = o.number("units", units).number("at", int64(ch.At)).number("limit", c.Max).number("period", int64(c.period())); c.Split {
			o = o.number("opening", int64(c.Share))
		}
	}
	return append(o, '}')
}
