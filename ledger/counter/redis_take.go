package counter

import (
	"context"

	"quotaledger/policy"
)

// Take spends from every claim or from none. Concurrent takes share a script and a round trip.
func (r *Redis) Take(ctx context.Context, take Take) (Outcome, error) {
	return takeAdvancing(ctx, r, take)
}

func (r *Redis) takeOnce(ctx context.Context, take Take) (Outcome, error) {
	q, err := r.submit(ctx, &take)
	if err != nil {
		return Outcome{}, err
	}
	return r.outcome(q, &take)
}

// submit queues a take as lua/take.lua reads it.
func (r *Redis) submit(ctx context.Context, take *Take) (*request, error) {
	if err := take.validate(); err != nil {
		return nil, err
	}
	q := newRequest(ctx, r.scripts.take, take.bucket())
	q.keys = append(q.keys, r.keys.markers[q.bucket])
	for i := range take.Claims {
		q.keys = append(q.keys, r.keys.of(take.Claims[i].Kind, &take.Claims[i].AccountWindow))
	}
	if take.Key != "" {
		q.keys = append(q.keys, r.keys.ofRepeat(q.bucket, take.Key, q.keys[1:]))
	}
	q.json, q.accounts = take.describe(), len(take.Claims)
	return q, r.enqueue(q)
}

func (t *Take) describe() string {
	var space [512]byte
	text := append(space[:0], `{"claims":[`...)
	for i := range t.Claims {
		text = t.appendClaim(text, &t.Claims[i])
	}
	if text = append(text, ']'); t.Key != "" {
		text = append(text, `,"keyed":true`...)
	}
	if t.Look {
		text = append(text, `,"look":true`...)
	}
	return string(append(text, '}'))
}

const modeLetters = "efso"

// appendClaim leaves out what most claims do not have, since Redis pays for each field.
func (t *Take) appendClaim(list []byte, c *Claim) []byte {
	o := openObject(list, c.Kind).word("mode", modeLetters[c.Mode:c.Mode+1]).number("need", c.need())
	if wish := t.wish(c); wish > 0 {
		if o = o.number("wish", wish); c.lasting() {
			o = o.number("sealEvery", t.SealEvery.Microseconds())
		}
	}
	if c.Split {
		o = o.number("opening", int64(c.Share))
	}
	switch c.Kind {
	case Quota:
		o = o.quota(c)
	case Bucket:
		o = o.number("limit", c.Max).number("period", int64(c.period())).number("cap", c.Burst)
	case Sliding, Fixed, Slots:
		o = o.number("limit", c.Max).number("period", int64(c.period())).number("cap", c.Max)
	}
	if c.Kind == Slots {
		o = o.word("slot", name(t.Slot))
	}
	return append(o, '}')
}

func (o jsonObject) quota(c *Claim) jsonObject {
	limit, more := c.Terms.Quota, beyond(c.Terms)
	o = o.number("limit", limit).number("beyond", more).digits("expiry", expiryMillis(expiryOf(c.Window)))
	if max(limit, more, -more) > policy.Unbounded {
		o = o.digits("limitText", limit).digits("beyondText", more)
	}
	if assumed := assumedRepaid(c.Terms); assumed > 0 {
		o = o.number("assumed", assumed)
	}
	if c.Owed > 0 {
		o = o.number("owed", c.Owed).number("owedAt", int64(c.OwedAt))
	}
	if p := c.Previous; p != nil {
		o = o.word("previous", string(appendWindow(nil, p.Window))).number("previousQuota", p.Quota).number("previousBorrowMax", p.BorrowMax)
	}
	if c.hasCredit() {
		o = o.number("since", int64(c.since())).number("version", int64(c.Credit.Version)).digits("granted", c.Credit.Granted)
	}
	if c.Ceiling.Set {
		o = o.digits("ceiling", c.Ceiling.Units)
	}
	return o
}

// beyond is what a quota admits past its allowance, as lua/cap.lua reads it.
func beyond(terms policy.Terms) int64 {
	if terms.UnboundedOverage() {
		return -terms.OverageMax
	}
	return terms.BorrowMax + terms.OverageMax
}

// The bits of a take's status.
const (
	allowedBit = 1 << iota
	repeatBit
	unprovenBit
	outdatedBit
)

// outcome waits for a take's reply, and reads it.
func (r *Redis) outcome(q *request, take *Take) (Outcome, error) {
	if err := r.await(q); err != nil {
		return Outcome{}, err
	}
	reply := &q.reply
	status := next[int64](reply)
	o := Outcome{
		Now: q.now, Allowed: status&allowedBit != 0, Repeat: status&repeatBit != 0, Unproven: status&unprovenBit != 0,
		Results: make([]Result, len(take.Claims)),
	}
	var outdated outdatedError
	for i := range take.Claims {
		c, result := &take.Claims[i], &o.Results[i]
		code := reply.numberOr(2*c.need() + 1)
		until, inherited, share := policy.Instant(reply.numberOr(0)), reply.numberOr(0), policy.Share(reply.numberOr(0))
		var held marks
		if o.Unproven && (c.Kind == Quota || c.Split) {
			next[string](reply)
			result.Fits, result.Unproven = true, true
			continue
		}
		if c.Split {
			c = new(c.Under(share))
		}
		if c.Kind == Quota {
			s := reply.state(c.AccountWindow)
			if *result = s.result(c, inherited); s.Credit.outdated(c, o.Now) {
				outdated = append(outdated, i)
			}
		} else {
			var space [1]mark
			if held = reply.marks(space[:0]); c.Kind != Slots {
				held = held.aged(c, o.Now)
			}
			*result = held.result(c, o.Now)
		}
		result.finish(c, held, code&1 == 1, code>>1, &o)
		if until != 0 {
			result.last(c, until)
		}
	}
	if reply.err != nil {
		return Outcome{}, reply.err
	}
	if status&outdatedBit != 0 {
		return Outcome{Now: o.Now}, outdated
	}
	return o, nil
}
