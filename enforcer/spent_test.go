package enforcer_test

import (
	"fmt"
	"testing"

	"quotaledger/enforcer"
	"quotaledger/policy"
)

func TestDenyWhenSpentDeniesChecksThatBringNoneOfTheMeter(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"quota: 6400/lifetime", "quota: 6400/lifetime, precision: exact", "quota: 6400/lifetime, scope: local", "rate: 6400/300d"} {
		w := onRedis(t, plan("calls: {quota: 99/lifetime}, open: {quota: 1/lifetime, meter: tokens}, l: {"+limit+", meter: tokens, deny_when_spent: true}"))
		e := w.enforcer()
		for range 5 { // These leave a lease, which the last report overtakes.
			e.report(usage{"requests": 0, "tokens": 1})
		}
		want(t, limit+": while something remains", e.allowed(acme, 3), 3)
		e.report(usage{"requests": 0, "tokens": 7000})
		keyed := acme
		keyed.IdempotencyKey = "k"
		for _, check := range []enforcer.Check{acme, keyed, keyed} {
			a := e.check(check)
			want(t, limit+": once it is spent", fmt.Sprint(a.Allowed, " ", a.DeniedBy), "false l")
		}
		e.report(usage{"requests": 0})
		refund := enforcer.Part{Request: spending(usage{"requests": 0, "tokens": 1000}).Request, Refund: true}
		var a enforcer.Answer
		must(t, e.CheckParts(t.Context(), []enforcer.Part{refund}, plain, &a))
		want(t, limit+": after a refund", e.check(acme).Allowed, true)
		want(t, limit+": calls", of(w.recorded().used, "calls"), 4)
	}
}

func TestDenyWhenSpentHoldsWithoutRedis(t *testing.T) {
	t.Parallel()
	w := at(t, noon, plan("l: {quota: 100/day, meter: tokens, deny_when_spent: true}"))
	e := w.enforcer()
	w.wire.cut.Store(true)
	want(t, "within the allowance", e.check(acme).Allowed, true)
	e.report(usage{"tokens": 100})
	want(t, "past it", e.check(acme).Allowed, false)
}

func TestDifferentMetersOfOneCallAddUp(t *testing.T) {
	t.Parallel()
	const meters = `meters:
  units:
    sum:
      - {meter: in, times: 3}
      - {meter: out, times: 15}
      - {meter: out, times: 5, match: {tier: fast}}
      - {meter: images, less: [cached], times: 100}
`
	w := at(t, noon, meters+plan("l: {quota: 1000000/day, meter: units, precision: exact}"))
	e := w.enforcer()
	meter := func(name string, units int64, tier string) enforcer.Part {
		return enforcer.Part{Request: policy.Request{Tenant: "acme", Attributes: map[string]string{"tier": tier}, Usage: usage{"requests": 0, name: units}}}
	}
	in, out := meter("in", 5000, ""), meter("out", 2000, "")
	refund := func(p enforcer.Part) enforcer.Part { p.Refund = true; return p }
	var total int64
	for _, c := range []struct {
		name  string
		parts []enforcer.Part
		units int64
	}{
		{"two meters", []enforcer.Part{in, out}, 45_000},
		{"beside a plain part", []enforcer.Part{out, {Request: acme.Request}, in}, 45_000},
		{"one meter twice", []enforcer.Part{in, out, meter("in", 10, "")}, 45_000},
		{"parts that meet different terms", []enforcer.Part{in, meter("out", 2000, "fast")}, 55_000},
		{"the dearer of two", []enforcer.Part{meter("out", 11, ""), meter("out", 10, "fast")}, 200},
		{"less, across different terms", []enforcer.Part{meter("images", 5, "fast"), meter("cached", 2, "")}, 300},
		{"an amount of the derived meter", []enforcer.Part{in, meter("units", 7, "fast")}, 15_007},
		{"refunds", []enforcer.Part{refund(in), refund(out), {Request: acme.Request}}, -45_000},
	} {
		e.statuses(plain, c.parts...)
		total += c.units
		want(t, c.name+", in Redis", w.inRedis("l"), total)
		want(t, c.name+", in the ledger", of(w.recorded().used, "l"), total)
	}
}

func TestAPartWithNoPriceIsNotHiddenByOneThatHasOne(t *testing.T) {
	t.Parallel()
	w := at(t, noon, prices+plan("spend: {quota: 5.00/month, meter: cost}"))
	e := w.enforcer()
	meter := func(model, name string, units int64) enforcer.Part {
		return enforcer.Part{Request: call(model, usage{"requests": 0, name: units}).Request}
	}
	parts := []enforcer.Part{meter("big", "in", 50), meter("", "in", 50), meter("", "out", 7)}
	want(t, "a check", e.statuses(plain, parts...), "false unpriced unpriced unpriced")
	e.statuses(enforcer.Options{Happened: true}, parts...)
	w.wantTerms("spend", "50 in (big); 7 unpriced: out")
}
