package enforcer_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"quotaledger/enforcer"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func TestADenialRecordsTheNumbersThatCausedIt(t *testing.T) {
	t.Parallel()
	const today = " window_start_us: 1773100800000000 window_end_us: 1773187200000000 "
	ann := enforcer.Check{Request: policy.Request{Tenant: "acme", Attributes: map[string]string{"user": "ann"}}}
	times := func(n int, check enforcer.Check) func(*world, *node) {
		return func(_ *world, e *node) { e.allowed(check, n) }
	}
	outageAfter := func(before int) func(*world, *node) {
		return func(w *world, e *node) {
			e.allowed(acme, before)
			w.pass(2 * time.Second)
			w.store.(*counter.Memory).Flush()
			e.check(acme)
		}
	}
	const seenAtNoon = " seen_us: 1773144000000000 "
	for name, c := range map[string]struct {
		policy string
		story  func(*world, *node)
		source ledgerv1.CounterSource
		want   string
	}{
		"a quota":           {plan("l: {quota: 3/day}"), times(4, acme), ledgerv1.CounterSource_COUNTER_SOURCE_REDIS, `meter: "requests" asked: 1 cap: 3 used: 3 size: 3` + today},
		"a cached denial":   {plan("l: {quota: 3/day}"), times(5, acme), ledgerv1.CounterSource_COUNTER_SOURCE_CACHE, `meter: "requests" asked: 1 cap: 3 used: 3 size: 3` + today},
		"more than is left": {plan("l: {quota: 10/day, meter: tokens}"), times(2, ofTokens(7)), 0, `meter: "tokens" asked: 7 remaining: 3 cap: 10 used: 7 size: 10` + today},
		"a rate":            {plan("l: {rate: 2/minute, burst: 4}"), times(5, acme), 0, `meter: "requests" asked: 1 cap: 4 used: 4 size: 2 period_us: 60000000`},
		"slots":             {plan("l: {concurrency: 2}"), times(3, acme), 0, `asked: 1 cap: 2 used: 2 size: 2`},
		"a local rate": {plan("l: {rate: 2/minute, scope: local}"), times(3, acme), 0,
			`scope: DENIAL_SCOPE_ENFORCER meter: "requests" asked: 1 cap: 2 used: 2 size: 2 period_us: 60000000`},
		"a shared limit for each user": {plan("") + "shared: {l: {quota: 2/day, per: [user]}}", times(3, ann), 0,
			`subject: "user=ann" shared: true meter: "requests" asked: 1 cap: 2 used: 2 size: 2` + today},
		"a tenant's share of a pool": {plan("") + "shared: {l: {concurrency: 10, max_share: 20%}}", times(3, acme), 0, `asked: 1 cap: 2 used: 2 size: 2`},
		"credit": {plan("l: {quota: 3/day}"), func(w *world, e *node) { w.grant(5, 0); w.pass(time.Second); e.allowed(acme, 9) }, 0,
			`meter: "requests" asked: 1 cap: 8 used: 8 size: 3 credited: 5` + today},
		"an outage with the quota used up": {plan("l: {quota: 3/day}"), outageAfter(3), ledgerv1.CounterSource_COUNTER_SOURCE_ALLOWANCE,
			`cause: DENIAL_CAUSE_ALLOWANCE meter: "requests" asked: 1 cap: 3 used: 3 size: 3` + seenAtNoon + today},
		"an outage before any count": {plan("l: {quota: 3/day, risk: high}"), outageAfter(0), 0,
			`cause: DENIAL_CAUSE_RISK meter: "requests" asked: 1 uncounted: true size: 3` + today},
	} {
		t.Run(name, func(t *testing.T) {
			w := at(t, noon, c.policy)
			c.story(w, w.enforcer())
			decisions := w.recorded().decisions
			last, wanted := decisions[len(decisions)-1], new(ledgerv1.Denial)
			must(t, prototext.Unmarshal([]byte(c.want), wanted))
			if !proto.Equal(last.GetDenial(), wanted) || c.source != 0 && last.GetCounterSource() != c.source {
				t.Errorf("got %v, want the denial %v", last, wanted)
			}
			for _, d := range decisions {
				want(t, "it has numbers", d.GetDenial() != nil, !d.GetAllowed())
			}
		})
	}
}

func TestARateDeniedWithoutRedisRecordsTheEnforcersShare(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("l: {rate: 10/hour}"))
	e := w.enforcer(oneOf(2))
	w.redis.Stop()
	want(t, "allowed", e.allowed(acme, 6), 5)
	d := w.recorded().decisions[5].GetDenial()
	want(t, "cause", d.GetCause(), ledgerv1.DenialCause_DENIAL_CAUSE_SHARE)
	want(t, "used, cap and size", [3]int64{d.GetUsed(), d.GetCap(), d.GetSize()}, [3]int64{5, 5, 10})
}

func TestACallBehindOthersInAQueueRecordsNoCount(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("l: {concurrency: 1, hold: 1h, queue: {length: 1, wait: 1m}}"))
	e := w.enforcer()
	ticket := e.check(acme).Ticket
	waiting := e.enqueue(0)
	e.check(acme)
	d := w.recorded().decisions[1].GetDenial()
	want(t, "cause", d.GetCause(), ledgerv1.DenialCause_DENIAL_CAUSE_QUEUE)
	want(t, "uncounted", d.GetUncounted(), true)
	e.settle(ticket, nil)
	want(t, "the one that waited", (<-waiting).Allowed, true)
}

func TestAnEntryThatFoldsDenialsHasTheNumbersOfTheLast(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("l: {quota: 10/day, meter: tokens}"))
	e := w.enforcer((&crowded{nearFull: true}).option)
	for _, tokens := range []int64{11, 12, 13} {
		e.check(ofTokens(tokens))
	}
	w.pass(time.Second)
	decisions := w.recorded().decisions
	want(t, "entries", len(decisions), 2)
	want(t, "the first asked for", decisions[0].GetDenial().GetAsked(), 11)
	want(t, "the last asked for", decisions[1].GetDenial().GetAsked(), 13)
}
