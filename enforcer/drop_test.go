package enforcer_test

import (
	"context"
	"testing"
	"time"

	"quotaledger/enforcer"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// overdue is a caller whose deadline has passed, and whose timer has yet to run.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Unix(0, 0), true }

func (n *node) checkFor(ctx context.Context, check enforcer.Check) (answer enforcer.Answer) {
	if err := n.Check(ctx, &check, &answer); err != nil {
		n.world.t.Errorf("check: %v", err)
	}
	return answer
}

func (w *world) decisions() int {
	return w.recorded().count(func(*ledgerv1.Decision) bool { return true })
}

func TestOnlyFactsAreRecordedForACallerThatHasGone(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("q: {quota: 100/lifetime, precision: exact}"))
	e, gone := w.enforcer(), overdue{t.Context()}
	want(t, "a check", e.checkFor(gone, acme).Dropped, true)
	answers := make([]enforcer.Answer, 2)
	report := spending(usage{"requests": 7})
	report.Happened = true
	must(t, e.CheckBatch(gone, []enforcer.Check{acme, report}, answers))
	want(t, "a check in a batch", answers[0].Dropped, true)
	want(t, "usage that has happened", answers[1].Allowed, true)
	must(t, e.CheckParts(gone, []enforcer.Part{{Request: spending(usage{"requests": 2}).Request, Refund: true}}, enforcer.Options{}, &answers[0]))
	want(t, "a refund", answers[0].Allowed, true)
	want(t, "entries", w.decisions(), 2)
	want(t, "in Redis", w.inRedis("q"), 5)
}

func TestACallerThatGoesWhileRedisAnswersIsNotCharged(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("q: {quota: 100/lifetime, precision: exact}, leased: {quota: 2/lifetime}, inflight: {concurrency: 1, hold: 1h}"))
	e := w.enforcer()
	leaving := func(check enforcer.Check) enforcer.Answer {
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		w.wire.delay.Store((*func())(&leave))
		return e.checkFor(ctx, check)
	}
	want(t, "dropped", leaving(acme).Dropped, true)
	want(t, "entries", w.decisions(), 0)
	want(t, "in Redis", w.inRedis("q"), 0)
	next := e.check(acme)
	want(t, "the next gets the slot", next.Allowed, true)
	e.settle(next.Ticket, nil)

	// Redis will call the retry a repeat, so this check keeps its units and is recorded.
	keyed := acme
	keyed.IdempotencyKey = "k"
	want(t, "a keyed check", leaving(keyed).Allowed, true)
	want(t, "its retry", e.check(keyed).Repeat, true)
	want(t, "in Redis at the end", w.inRedis("q"), 2)
}

func TestACallerThatGoesFromAQueueIsNotRecorded(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("inflight: {concurrency: 1, hold: 1h, queue: {length: 3, wait: 1m}}, q: {quota: 9/lifetime, precision: exact}"))
	e := w.enforcer()
	e.check(acme)
	ctx, leave := context.WithCancel(t.Context())
	answer := make(chan enforcer.Answer)
	go func() { answer <- e.checkFor(ctx, acme) }()
	eventually(t, "the check is queued", func() bool { return e.Stats().Waiting == 1 })
	leave()
	want(t, "dropped", (<-answer).Dropped, true)
	want(t, "waiting", e.Stats().Waiting, 0)
	want(t, "entries", w.decisions(), 1)
	want(t, "in Redis", w.inRedis("q"), 1)
}

func TestAKeyedCheckWhoseReplyIsLostIsNotDropped(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("q: {quota: 100/lifetime, precision: exact}"))
	e, keyed := w.enforcer(), acme
	keyed.IdempotencyKey = "k"
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	w.wire.delay.Store((*func())(&leave))
	w.wire.deaf.Store(true)
	want(t, "dropped", e.checkFor(ctx, keyed).Dropped, false)
	want(t, "entries", w.decisions(), 1)
	w.wire.deaf.Store(false)
	want(t, "its retry is a repeat", e.check(keyed).Repeat, true)
}
