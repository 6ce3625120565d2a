package enforcer_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// prices makes a unit cost from 1 to 50 billionths.
const prices = `meters:
  cost:
    currency: USD
    sum:
      - {meter: in, less: [cached], match: {model: big}, price: {amount: 10, per: 1e9}}
      - {meter: cached, match: {model: big}, price: {amount: 1, per: 1e9}}
      - {meter: out, match: {model: big}, when: {in: {up_to: 100}}, price: {amount: 30, per: 1e9}}
      - {meter: out, match: {model: big}, when: {in: {above: 100}}, price: {amount: 50, per: 1e9}}
      - {meter: in, match: {model: small}, when: {in: {up_to: 100}}, price: {amount: 2, per: 1e9}}
      - {meter: in, match: {model: free}, price: 0}
`

type usage = map[string]int64

func call(model string, used usage) enforcer.Check {
	return enforcer.Check{Request: policy.Request{Tenant: "acme", Attributes: map[string]string{"model": model}, Usage: used}}
}

func estimate(model string, used usage) enforcer.Check {
	check := call(model, used)
	check.Reserve = true
	return check
}

// byTerm is a limit's quantity of each term, read as the ledger reads it: from one charge of each tally.
// It fails the test unless those quantities are what the limit's units are made of.
func (w *world) byTerm(limit string) (quantities string, tallies int) {
	w.t.Helper()
	counted := map[string]*ledgerv1.Charge{}
	for _, entry := range w.entries() {
		for _, c := range entry.GetCharges() {
			name := c.GetTally().GetName()
			if c.GetLimit() == limit && name == "" {
				counted[fmt.Sprint(entry.GetStream(), c.GetTally().GetFirstSeq())] = c
			} else if c.GetLimit() == limit && counted[name] == nil {
				counted[name] = c
			}
		}
	}
	sums, units := map[string]int64{}, int64(0)
	for _, c := range counted {
		for _, p := range c.GetPriced() {
			sums[p.GetTerm()] += p.GetTallyQuantity()
			units += p.GetTallyQuantity() * p.GetUnitPrice()
		}
	}
	want(w.t, "the terms' worth", units, of(w.recorded().used, limit))
	var parts []string
	for _, term := range slices.Sorted(maps.Keys(sums)) {
		if sums[term] != 0 {
			parts = append(parts, fmt.Sprint(sums[term], " ", strings.Replace(term, "model: ", "", 1)))
		}
	}
	return strings.Join(parts, "; "), len(counted)
}

func (w *world) wantTerms(limit, wanted string) {
	w.t.Helper()
	got, _ := w.byTerm(limit)
	want(w.t, "the terms of "+limit, got, wanted)
}

func TestAlternatingModelsKeepATallyEach(t *testing.T) {
	t.Parallel()
	w := at(t, noon, prices+plan("spend: {quota: 5.00/month, meter: cost}"))
	e := w.enforcer()
	for range 20 {
		e.check(call("big", usage{"in": 10, "cached": 4, "out": 1}))
		e.check(call("small", usage{"in": 7}))
		e.check(call("free", usage{"in": 3}))
	}
	keyed := call("small", usage{"in": 5})
	keyed.IdempotencyKey = "k"
	want(t, "a keyed check and its repeat", e.allowed(keyed, 2), 2)
	terms, tallies := w.byTerm("spend")
	want(t, "terms", terms, "80 cached (big); 120 in (big); 60 in (free); 145 in (small, in up to 100); 20 out (big, in up to 100)")
	want(t, "tallies", tallies, 4)
}

func TestMoreModelsThanRunningTalliesLoseNothing(t *testing.T) {
	t.Parallel()
	const models = 70
	var table strings.Builder
	for i := range models {
		fmt.Fprintf(&table, "{meter: in, match: {model: m%d}, price: {amount: %d, per: 1e9}},", i, i+1)
	}
	w := at(t, noon, "meters: {cost: {currency: USD, sum: ["+table.String()+"]}}\n"+plan("spend: {quota: 5.00/month, meter: cost}"))
	e := w.enforcer()
	for i := range 2 * models {
		e.check(call(fmt.Sprint("m", i%models), usage{"in": 1}))
	}
	terms, _ := w.byTerm("spend")
	want(t, "terms with both their calls", strings.Count(terms, "2 in (m"), models)
}

func TestACallWithNoPriceIsRefusedUnlessItHasHappened(t *testing.T) {
	t.Parallel()
	w := at(t, noon, prices+plan("spend: {quota: 5.00/month, meter: cost}, calls: {quota: 9/day}"))
	e := w.enforcer()
	for name, check := range map[string]enforcer.Check{
		"an unknown model": call("new", usage{"in": 5}), "no model": call("", usage{"in": 5}), "a gap": call("small", usage{"in": 101}),
		"one meter of two": call("small", usage{"in": 5, "out": 1}), "an estimate of nothing": estimate("new", usage{"in": 0}),
	} {
		a := e.check(check)
		want(t, name, fmt.Sprint(a.Allowed, " ", a.Reason, " ", a.DeniedBy, " ", a.RetryAfter, a.Ticket), "false unpriced spend 0s")
	}
	want(t, "a call with none of the table's meters", e.check(acme).Allowed, true)
	report := call("small", usage{"in": 5, "out": 2})
	report.Happened = true
	want(t, "a report", e.check(report).Allowed, true)
	w.wantTerms("spend", "5 in (small, in up to 100); 2 unpriced: out")
	want(t, "calls", of(w.recorded().used, "calls"), 2)
	want(t, "recorded", w.recorded().count(func(d *ledgerv1.Decision) bool { return d.GetReason() == "unpriced" && d.GetDeniedBy() == "spend" }), 5)

	w.pass(2 * time.Second)
	w.publish(prices + plan("soft: {quota: 5.00/month, meter: cost, mode: soft}, trial: {quota: 5.00/month, meter: cost, mode: shadow}"))
	want(t, "soft and shadow limits", e.check(call("new", usage{"in": 5})).Allowed, true)
	w.wantTerms("soft", "5 unpriced: in")
	want(t, "the shadow's denial", w.recorded().count(func(d *ledgerv1.Decision) bool { return slices.Contains(d.GetShadowDeniedBy(), "trial") }), 1)
}

func TestASettlementRatesTheRealUsageAtTheTicketsPrices(t *testing.T) {
	t.Parallel()
	limits := plan("spend: {quota: 5.00/month, meter: cost, precision: exact}, pace: {rate: 1.00/s, meter: cost}")
	w := at(t, noon, prices+limits)
	first, second := w.enforcer(), w.enforcer()
	crossing, intoAGap := first.check(estimate("big", usage{"in": 90, "out": 20})), first.check(estimate("small", usage{"in": 50}))
	w.pass(2 * time.Second)
	w.publish(strings.ReplaceAll(prices, "amount: 50", "amount: 99") + limits)

	_, err := second.Settle(t.Context(), crossing.Ticket, usage{"in": policy.MaxAmount, "out": policy.MaxAmount})
	want(t, "the largest amounts", err, nil)
	w.pass(time.Second) // Of two settlements at one instant, either may be the one that the ledger keeps.
	want(t, "a repeat", first.settle(crossing.Ticket, usage{"in": 1}), enforcer.SettleRepeated)
	settled, err := second.Settle(t.Context(), intoAGap.Ticket, usage{"in": 150})
	must(t, err)
	want(t, "what has no price", settled.Unpriced, "in")
	w.wantTerms("spend", "1000000000000 in (big); 1000000000000 out (big, in above 100); 150 unpriced: in")
	want(t, "in Redis", w.inRedis("spend"), 60*policy.MaxAmount)
}

func TestASettlementTakesLessFromTheRealUsage(t *testing.T) {
	t.Parallel()
	w := at(t, noon, prices+"  units: {sum: [{meter: in, less: [cached]}]}\n  dear: {currency: USD, sum: [{meter: images, price: 1000}]}\n"+
		plan("spend: {quota: 5.00/month, meter: cost}, fresh: {quota: 1000/month, meter: units}, art: {quota: 5.00/month, meter: dear}"))
	e := w.enforcer()
	ticket := e.check(estimate("big", usage{"in": 90})).Ticket
	_, err := e.Settle(t.Context(), ticket, usage{"images": 1001})
	if fault, _ := errors.AsType[*policy.FieldError](err); fault == nil || fault.Field != "usage.images" {
		t.Errorf("a settlement past the bound of one call gave %v", err)
	}
	want(t, "the ticket still settles", e.settle(ticket, usage{"cached": 60}), enforcer.SettleOK)
	w.wantTerms("spend", "60 cached (big); 30 in (big)")
	want(t, "a meter without prices", of(w.recorded().used, "fresh"), 30)
}

func TestAnExpiredTicketKeepsItsEstimateAndFlagsWhatHasNoPrice(t *testing.T) {
	t.Parallel()
	w := at(t, noon, prices+plan("spend: {quota: 5.00/month, meter: cost}"))
	e := w.enforcer()
	lower, intoAGap := e.check(estimate("big", usage{"in": 90})), e.check(estimate("small", usage{"in": 50}))
	w.pass(48 * time.Hour)
	want(t, "a refund", e.settle(lower.Ticket, usage{"cached": 60}), enforcer.SettleExpired)
	want(t, "no price", e.settle(intoAGap.Ticket, usage{"in": 150}), enforcer.SettleOK)
	w.wantTerms("spend", "90 in (big); 50 in (small, in up to 100); 150 unpriced: in")
}

func TestAKeyedReservationOfAnotherModelIsNoRepeat(t *testing.T) {
	t.Parallel()
	w := at(t, noon, prices+plan("spend: {quota: 5.00/month, meter: cost}"))
	e := w.enforcer()
	cheap, dear := estimate("small", usage{"in": 50}), estimate("big", usage{"in": 50})
	cheap.IdempotencyKey, dear.IdempotencyKey = "k", "k"
	e.allowed(cheap, 2)
	e.settle(e.check(dear).Ticket, usage{"in": 1})
	w.wantTerms("spend", "1 in (big); 50 in (small, in up to 100)")
}

func TestPartsThatBringAMeterEachArePricedAsOneCall(t *testing.T) {
	t.Parallel()
	w := at(t, noon, prices+plan("spend: {quota: 0.000010000/month, meter: cost, precision: exact}"))
	e := w.enforcer()
	meter := func(model, name string, units int64) enforcer.Part {
		return enforcer.Part{Request: call(model, usage{"requests": 0, name: units}).Request}
	}
	in, look, refund := meter("big", "in", 200), meter("big", "out", 1), meter("big", "in", 30)
	look.Look, refund.Refund = true, true
	want(t, "three meters", e.statuses(plain, in, meter("big", "cached", 50), in, meter("big", "out", 10)), "true ok:7950 ok:7950 ok:7950 ok:7950")
	want(t, "a look", e.statuses(plain, look), "true ok:7950")
	want(t, "a refund", e.statuses(plain, refund), "true ok:8250")
	want(t, "no price", e.statuses(plain, enforcer.Part{Request: acme.Request}, meter("new", "in", 1)), "false unpriced unpriced")
	w.wantTerms("spend", "50 cached (big); 120 in (big); 10 out (big, in above 100)")
}

func TestAChangeOfCurrencyStartsAtTheNextBoundary(t *testing.T) {
	t.Parallel()
	limits := plan("spend: {quota: 5.00/day, meter: cost}")
	w := at(t, noon, prices+limits)
	e := w.enforcer()
	w.pass(2 * time.Second)
	w.publish(strings.ReplaceAll(prices, "USD", "EUR") + limits)
	want(t, "today", e.check(call("big", usage{"in": 1})).Limits[0].Limit.Currency, "USD")
	w.pass(24 * time.Hour)
	want(t, "tomorrow", e.check(call("big", usage{"in": 1})).Limits[0].Limit.Currency, "EUR")
}

func TestACallWithTooManyTermsToRecordIsRefused(t *testing.T) {
	t.Parallel()
	term := "{meter: in, match: {model: [big, " + strings.Repeat("x", 250) + "]}, price: 0},"
	w := at(t, noon, "meters: {cost: {currency: USD, sum: ["+strings.Repeat(term, ledger.MaxEntryBytes/256)+"]}}\n"+plan("spend: {quota: 5.00/day, meter: cost}"))
	for _, check := range []enforcer.Check{call("big", usage{"in": 1}), estimate("big", usage{"in": 0})} {
		if err := w.enforcer().Check(t.Context(), &check, new(enforcer.Answer)); err == nil || !strings.Contains(err.Error(), "bytes to record") {
			t.Errorf("got %v", err)
		}
	}
}
