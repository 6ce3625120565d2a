package enforcer_test

import (
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/enforcer/internal/queue"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// enqueue starts a check, and returns once it stands in a queue.
func (n *node) enqueue(priority int32) <-chan enforcer.Answer {
	n.world.t.Helper()
	check := acme
	check.Priority = priority
	return n.enqueueCheck(check)
}

func (n *node) enqueueCheck(check enforcer.Check) <-chan enforcer.Answer {
	n.world.t.Helper()
	answer, before := make(chan enforcer.Answer, 1), n.Stats().Queued
	go func() { answer <- n.check(check) }()
	eventually(n.world.t, "the check is queued", func() bool { return n.Stats().Queued > before })
	return answer
}

func TestAQueueIsBoundedAndOrderedByPriority(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("inflight: {concurrency: 1, hold: 1h, queue: {length: 3, wait: 1m}}"))
	e, other := w.enforcer(), w.enforcer()
	ticket := e.check(acme).Ticket
	first, second, third := e.enqueue(0), e.enqueue(0), e.enqueue(0)
	want(t, "a fourth", e.check(acme).Reason, enforcer.ReasonConcurrency)
	// The first in line keeps asking for the slot, and a take that it has begun must not be the one to find it free.
	release := w.wire.holdAReply(t)
	urgent := e.enqueue(5)
	release()
	want(t, "the last in line, pushed out", (<-third).Reason, enforcer.ReasonConcurrency)
	for _, next := range []<-chan enforcer.Answer{urgent, first, second} {
		other.settle(ticket, nil)
		answer := <-next
		want(t, "allowed in its turn", answer.Allowed, true)
		ticket = answer.Ticket
	}
	want(t, "recorded as queued", w.recorded().count(func(d *ledgerv1.Decision) bool { return d.GetQueuedBy() == "inflight" && d.GetQueuedMs() > 0 }), 4)
}

func TestAQueuedCheckTimesOut(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("r: {rate: 1/day, queue: {length: 3, wait: 30ms}}, q: {quota: 5/lifetime, precision: exact}"))
	e := w.enforcer()
	e.check(acme)
	answers := make([]enforcer.Answer, 1)
	notices := 0
	must(t, e.CheckBatch(queue.WithNotice(t.Context(), func() { notices++ }), []enforcer.Check{acme}, answers))
	want(t, "in a batch", answers[0].Reason, enforcer.ReasonQueueTimeout)
	want(t, "notices to its door", notices, 1)
	want(t, "alone", e.check(acme).Reason, enforcer.ReasonQueueTimeout)
	want(t, "recorded with its wait", w.recorded().count(func(d *ledgerv1.Decision) bool { return d.GetQueuedMs() >= 30 && d.GetDeniedBy() == "r" }), 2)
	want(t, "in Redis", w.inRedis("q"), 1)
}

func TestACallLargerThanItsLimitDoesNotQueue(t *testing.T) {
	t.Parallel()
	a := at(t, noon, plan("r: {rate: 5/day, queue: {length: 3, wait: 1m}}")).enforcer().check(spending(usage{"requests": 6}))
	want(t, "reason", a.Reason, enforcer.ReasonRate)
	want(t, "time in the queue", a.Queued, 0)
	want(t, "retry after", a.RetryAfter, 0)
}

func TestAQueueNeverOutlastsTheCallersDeadline(t *testing.T) {
	t.Parallel()
	e := at(t, noon, plan("r: {rate: 1/day, queue: {length: 3, wait: 1m}}")).enforcer()
	e.check(acme)
	var answer enforcer.Answer
	must(t, e.Check(in20ms{t.Context()}, &acme, &answer))
	if answer.Reason != enforcer.ReasonQueueTimeout && !answer.Degraded || answer.Queued >= waitLimit {
		t.Errorf("got %s after %s", answer.Reason, answer.Queued)
	}
}

func TestACallThatAnotherLimitDeniesDoesNotQueue(t *testing.T) {
	t.Parallel()
	e := at(t, noon, plan("r: {rate: 1/day, queue: {length: 3, wait: 1m}}, q: {quota: 1/day}")).enforcer()
	want(t, "allowed", e.allowed(acme, 2), 1)
	want(t, "queued", e.Stats().Queued, 0)
}

func TestATenantAtItsOwnLimitDoesNotBlockAPoolsQueue(t *testing.T) {
	t.Parallel()
	const slots = "hold: 1h, queue: {length: 3, wait: 1m}"
	for name, document := range map[string]string{
		"its share": plan("") + "shared: {backend: {concurrency: 3, max_share: 1, " + slots + "}}",
		"its plan":  plan("inflight: {concurrency: 1, "+slots+"}") + "shared: {backend: {concurrency: 3, " + slots + "}}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := at(t, noon, document)
			e := w.enforcer()
			of := func(tenant string) enforcer.Check { return enforcer.Check{Request: policy.Request{Tenant: tenant}} }
			own, b, c := e.check(acme).Ticket, e.check(of("b")).Ticket, e.check(of("c")).Ticket
			// The pool is full, and what the enforcer knows of acme's own limit is out of date.
			w.pass(2 * time.Second)
			first, second := e.enqueueCheck(of("d")), e.enqueueCheck(acme)
			e.settle(b, nil)
			want(t, "the first in the pool's line", (<-first).Allowed, true)

			third := e.enqueueCheck(of("e"))
			e.settle(c, nil)
			eventually(t, "another tenant passes acme's call", func() bool { return len(third) > 0 })
			passed := <-third
			want(t, "allowed", passed.Allowed, true)

			e.settle(own, nil)
			want(t, "acme's call, once its own slot is free", (<-second).Allowed, true)
		})
	}
}
