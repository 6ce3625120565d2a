package replay_test

import (
	"strings"
	"testing"
	"time"

	"quotaledger/internal/replay"
	"quotaledger/policy"
)

func TestMadeUpCallsMeetLimitsThatHaveNoHistory(t *testing.T) {
	const next = `
plans:
  pro:
    currency: EUR
    limits:
      user: {rate: 10/minute, algorithm: fixed, per: [user]}
      slots: {concurrency: 2, match: {app: slow}}
      tokens: {quota: 1000/month, meter: tokens, overage: {price: 0.01}}
`
	var flows []replay.Flow
	for _, text := range []string{
		"rate=1/second, tenant=acme, plan=pro, user=u{3}",
		"rate=60/minute,tenant=shop{2},plan=pro,app=slow,lasts=8s",
		"rate=1/10s,tenant=llm,plan=pro,usage.tokens=100",
	} {
		flow, err := replay.ParseFlow(text)
		must(t, err)
		flows = append(flows, flow)
	}
	o := replay.Options{Policy: parse(t, next), Span: policy.Window{Start: start, End: start.Add(2 * time.Minute)}}
	r, err := replay.Synthetic(t.Context(), historyOf(t, "plans: {pro: {limits: {r: {rate: 100/second}}}}"), flows, o)
	must(t, err)
	expect(t, r, "252 calls",
		"acme user: 0 to 60, +60 -0", "shop1 slots: 0 to 30, +30 -0", "shop2 slots: 0 to 30, +30 -0", "llm 2026-03-01: 0.00 to 2.00 EUR")
}

func TestABadFlowIsRefusedByItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"tenant=acme":                  "needs a rate",
		"rate=50":                      "like 50/second",
		"rate=0/second":                "like 50/second",
		"rate=1/second tenant=acme":    "commas",
		"rate=1/second,rate=2/second":  "twice",
		"rate=1/second,usage.tokens=x": "whole number",
		"rate=1/second,usage.x=-1":     "from 0",
		"rate=1/second,plan=pro":       "needs a tenant",
	} {
		if _, err := replay.ParseFlow(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
