package enforcer_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/policy"
)

func tokens(n int64) map[string]int64 { return map[string]int64{"tokens": n} }

func reserve(estimate int64) enforcer.Check {
	return enforcer.Check{Request: policy.Request{Tenant: "acme", Usage: tokens(estimate)}, Options: enforcer.Options{Reserve: true}}
}

func keyed(check enforcer.Check, key string) enforcer.Check {
	check.IdempotencyKey = key
	return check
}

const budget = "budget: {quota: 1000/lifetime, meter: tokens}"

func TestReservationsSettleAtAnyEnforcer(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan(budget))
	// The ledger keeps a ticket's earliest settlement, and the enforcer that starts first has the earlier clock.
	b, a := w.enforcer(), w.enforcer()
	var tickets []string
	for range 10 {
		if answer := a.check(reserve(400)); answer.Allowed {
			tickets = append(tickets, answer.Ticket)
		}
	}
	want(t, "allowed", len(tickets), 2)
	want(t, "at the other enforcer", b.settle(tickets[0], tokens(100)), enforcer.SettleOK)
	want(t, "at its own", a.settle(tickets[1], tokens(100)), enforcer.SettleOK)
	want(t, "again, elsewhere", a.settle(tickets[0], tokens(0)), enforcer.SettleRepeated)
	want(t, "again, at the same", a.settle(tickets[1], tokens(0)), enforcer.SettleRepeated)
	want(t, "used", of(w.recorded().used, "budget"), 200)
	want(t, "more than is left", a.check(reserve(801)).Allowed, false)
	want(t, "all that is left", a.check(reserve(800)).Allowed, true)
}

const pricedTokens = `meters:
  weighed: {sum: [{meter: requests}, {meter: tokens, times: 2}, {meter: cached, times: 3}]}
  cost: {currency: USD, sum: [{meter: tokens, less: [cached], price: 0.01}, {meter: cached, price: 0.001}, {meter: requests, price: 0.1}]}
`

func TestAFailedCallCostsNothingButStillCountsInARate(t *testing.T) {
	t.Parallel()
	w := at(t, noon, pricedTokens+`default_plan: p
plans: {p: {currency: USD, limits: {calls: {quota: 1/day}, spend: {quota: 4.10/day, meter: cost}, sum: {quota: 801/day, meter: weighed},
  slots: {concurrency: 1}, flow: {rate: 400/hour, meter: tokens}, pace: {rate: 3/hour}}}}`)
	e := w.enforcer()
	for range 3 {
		answer := e.check(reserve(400))
		want(t, "denied by", answer.DeniedBy, "")
		for _, bad := range []enforcer.Outcome{{Failed: true, Usage: tokens(1)}, {Failed: true, Estimated: true}} {
			_, err := e.SettleOutcome(t.Context(), answer.Ticket, bad)
			field, ok := errors.AsType[*policy.FieldError](err)
			want(t, "a failure that charges is refused", ok && field.Field == "failed", true)
		}
		_, err := e.SettleOutcome(t.Context(), answer.Ticket, enforcer.Outcome{Failed: true, Usage: map[string]int64{"requests": 0}})
		must(t, err)
	}
	want(t, "the fourth is denied by", e.check(reserve(400)).DeniedBy, "pace")
	used := w.recorded().used
	for _, limit := range []string{"calls", "spend", "sum"} {
		want(t, limit, of(used, limit), 0)
	}
}

func TestAMeterWithNoEstimateIsChargedAtSettlement(t *testing.T) {
	t.Parallel()
	w := at(t, noon, pricedTokens+`default_plan: p
plans: {p: {currency: USD, limits: {own: {quota: 1000/day, meter: cached}, spend: {quota: 10.00/day, meter: cost}, sum: {quota: 9000/day, meter: weighed}}}}`)
	e := w.enforcer()
	zero := reserve(400)
	zero.Usage["cached"] = 0
	for _, check := range []enforcer.Check{zero, reserve(400)} {
		_, err := e.SettleOutcome(t.Context(), e.check(check).Ticket, enforcer.Outcome{Usage: map[string]int64{"tokens": 100, "cached": 60}, Estimated: true})
		must(t, err)
	}
	used := w.recorded().used
	want(t, "its own limit", of(used, "own"), 2*60)
	want(t, "a derived meter", of(used, "sum"), 2*(1+200+180))
	want(t, "a money meter", of(used, "spend"), 2*(400_000_000+60_000_000+100_000_000))
}

func TestASettlementRetriedWithRedisDownRefundsOnce(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan(budget))
	a, b := w.enforcer(), w.enforcer()
	ticket := a.check(reserve(400)).Ticket
	w.wire.cut.Store(true)
	a.settle(ticket, tokens(100))
	b.settle(ticket, tokens(100))
	want(t, "used", of(w.recorded().used, "budget"), 100)
}

func TestASettlementBelongsToItsTicketsWindow(t *testing.T) {
	t.Parallel()
	w := at(t, "2026-03-10T23:59:58Z", plan("spend: {quota: 1000/day, meter: spend}")+
		"meters: {spend: {sum: [{meter: tokens, times: 3}, {meter: images, times: 50}]}}")
	e := w.enforcer()
	check := reserve(100)
	check.Usage["images"] = 2
	ticket := e.check(check).Ticket
	w.pass(5 * time.Second)
	e.settle(ticket, tokens(400))
	recorded := w.recorded()
	want(t, "windows charged", len(recorded.used), 1)
	want(t, "used, past the cap, with the images as estimated", of(recorded.used, "spend"), 1300)
	want(t, "the day", recorded.charges[1].GetDay(), recorded.charges[0].GetDay())
}

func TestBadTicketsChangeNothingAndSayWhy(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan(budget))
	e := w.enforcer()
	ticket := e.check(reserve(400)).Ticket
	stranger := w.enforcer(func(c *enforcer.Config) { c.TicketKeys[0].ID = "k2" })
	for text, why := range map[string]string{
		"":                                      "not one that a check gave out",
		ticket[:len(ticket)-1]:                  "wrong signature",
		strings.Replace(ticket, ".", ".A", 1):   "wrong signature",
		stranger.check(reserve(0)).Ticket:       `key "k2"`,
		ticket + strings.Repeat("A", 1_000_000): "bytes long",
	} {
		_, err := e.Settle(t.Context(), text, tokens(0))
		if fault, ok := errors.AsType[*policy.FieldError](err); !ok || fault.Field != "ticket" || !strings.Contains(fault.Problem, why) {
			t.Errorf("got %v, want a fault of the ticket that says %q", err, why)
		}
	}
	if _, err := e.Settle(t.Context(), ticket, tokens(-1)); err == nil {
		t.Error("negative usage was settled")
	}
	w.pass(time.Hour + time.Second)
	want(t, "after an hour", e.settle(ticket, tokens(0)), enforcer.SettleExpired)
	want(t, "used", of(w.recorded().used, "budget"), 400)
}

func TestATicketOutlivesTheRotationOfItsKey(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan(budget))
	ticket := w.enforcer().check(reserve(400)).Ticket
	rotated := w.enforcer(func(c *enforcer.Config) {
		c.TicketKeys = append([]enforcer.TicketKey{{ID: "k2", Secret: []byte("the next secret for tickets")}}, c.TicketKeys...)
	})
	want(t, "settled", rotated.settle(ticket, tokens(1)), enforcer.SettleOK)
}

func TestSlotsReturnOnceEach(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("inflight: {concurrency: 2, hold: 30s}"))
	a, b := w.enforcer(), w.enforcer()
	a.check(acme) // Its holder vanishes.
	w.pass(10 * time.Second)
	ticket := a.check(acme).Ticket
	want(t, "a third", a.check(acme).Reason, enforcer.ReasonConcurrency)
	want(t, "settled", b.settle(ticket, nil), enforcer.SettleOK)
	want(t, "settled twice", a.settle(ticket, nil), enforcer.SettleRepeated)
	want(t, "slots freed", a.allowed(acme, 3), 1)
	w.pass(21 * time.Second)
	want(t, "slots expired", a.allowed(acme, 3), 1)
}

func TestADoorThatNeverSettlesTakesOnlySlotsWithAHold(t *testing.T) {
	t.Parallel()
	e := at(t, noon, plan("settled: {concurrency: 1}, held: {concurrency: 3, hold: 5s}")).enforcer()
	check := acme
	check.NeverSettles = true
	want(t, "ticket", e.check(check).Ticket, "")
	want(t, "more", e.allowed(check, 5), 2)
}

func TestAKeyedCheckIsChargedOnce(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("q: {quota: 2/lifetime}")+"shared: {pool: {quota: 3/lifetime}}")
	a, b := w.enforcer(), w.enforcer()
	want(t, "one call, repeated", a.allowed(keyed(acme, "1"), 3)+b.allowed(keyed(acme, "1"), 3), 6)
	want(t, "a second call", a.allowed(keyed(acme, "2"), 1), 1)
	want(t, "a denied call, repeated", a.allowed(keyed(acme, "3"), 2), 0)
	want(t, "another tenant's call with the same key", a.allowed(keyed(tenant("other"), "1"), 1), 1)
	want(t, "the first again, with every limit spent", b.allowed(keyed(acme, "1"), 1), 1)
	recorded := w.recorded()
	want(t, "used", of(recorded.used, "q"), 3)
	want(t, "used of the pool", of(recorded.used, "pool"), 3)
	want(t, "in Redis", w.inRedis("q"), 2)
}

func TestRacingRepeatsAreChargedOnce(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan("q: {quota: 100/lifetime}")+"shared: {pool: {quota: 100/lifetime}}")
	want(t, "allowed", race([]*node{w.enforcer(), w.enforcer()}, keyed(acme, "1"), 50), 50)
	want(t, "used", of(w.recorded().used, "pool"), 1)
	want(t, "in Redis", w.inRedis("q"), 1)
}

func TestARepeatAfterRedisForgotTheKeyIsChargedOnce(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("q: {quota: 5/day}"))
	e := w.enforcer()
	e.check(keyed(acme, "1"))
	w.pass(time.Hour)
	e.check(keyed(acme, "1"))
	want(t, "used", of(w.recorded().used, "q"), 1)
	w.pass(24 * time.Hour)
	e.check(keyed(acme, "1"))
	want(t, "used, with the next day's", of(w.recorded().used, "q"), 2)
}

func TestRepeatsShareOneRefundAndOneSlot(t *testing.T) {
	t.Parallel()
	w := onRedis(t, plan(budget+", inflight: {concurrency: 1, hold: 1h}"))
	a, b := w.enforcer(), w.enforcer()
	first, second := a.check(keyed(reserve(400), "1")), b.check(keyed(reserve(400), "1"))
	want(t, "the first ticket", a.settle(first.Ticket, tokens(100)), enforcer.SettleOK)
	want(t, "the repeat's ticket", b.settle(second.Ticket, tokens(100)), enforcer.SettleRepeated)
	want(t, "used", of(w.recorded().used, "budget"), 100)
	want(t, "in Redis", w.inRedis("budget"), 100)

	a.check(keyed(reserve(0), "2"))
	want(t, "a repeat's ticket alone", b.settle(b.check(keyed(reserve(0), "2")).Ticket, nil), enforcer.SettleOK)

	// A larger estimate under the same key must not buy a refund of units that were never charged.
	larger := a.check(keyed(reserve(500), "1"))
	want(t, "the freed slot", larger.Allowed, true)
	a.settle(larger.Ticket, tokens(0))
	want(t, "used in the end", of(w.recorded().used, "budget"), 100)
}
