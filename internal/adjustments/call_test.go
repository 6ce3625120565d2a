package adjustments

import (
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	v1 "quotaledger/schemas/quotaledger/v1"
)

// reserve records a call of acme's that is never settled, and returns its decision id.
func (w *world) reserve(s *Service, tokens int64) string {
	at, m := time.Date(2026, 3, 10, 9, 0, 0, 0, time.UTC), new(policy.Match)
	must(0, s.History.Match(&policy.Request{Tenant: "acme", Usage: map[string]int64{"tokens": tokens}}, policy.InstantOf(at), m))
	e := &ledgerv1.Entry{
		Format: ledger.Format, Stream: ledger.NewStreamName(), Seq: 1, TimeUs: at.UnixMicro(), Region: "default", Tenant: "acme", Basis: m.Basis,
		Body: &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{
			Allowed: true, Reserved: true, Plan: m.Plan, PolicyVersion: m.Version,
			Usage: []*ledgerv1.Amount{{Meter: policy.Requests, Units: 1}, {Meter: "tokens", Units: tokens}},
		}},
	}
	for _, a := range m.Limits {
		c := ledger.NewCharge(ledger.AccountWindow{Account: ledger.Account{Tenant: "acme", Limit: a.Limit.Name}, Window: a.Window}, a.Day, a.Limit.Meter, a.Terms)
		c.Units, c.Priced, c.Tally = a.Units, ledger.PricedOf(a.Priced), &ledgerv1.Tally{FirstSeq: 1, Spent: a.Units}
		e.Charges = append(e.Charges, c)
	}
	must(0, w.store.Record(w.ann, []clickhouse.Delivery{{Entry: e, SentAt: time.Now()}}))
	return ledger.EntryID{Stream: e.GetStream(), Seq: 1}.String()
}

func TestACallsCorrectionHasAnIDAndMayNeedASecondPerson(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sharedKafka(t))
	s := w.service(map[string]string{"USD": "50"})
	decision := w.reserve(s, 100)
	ask := func(id string, tokens int64) *v1.AdjustRequest {
		return &v1.AdjustRequest{Id: id, Reason: "why", Tenant: "acme", DecisionId: decision, Used: map[string]int64{"tokens": tokens}}
	}
	const spent = `SELECT toFloat64(used_amount) FROM statements WHERE limit_name = 'spend'`

	w.want(told(s.Adjust(w.ann, ask("small", 90))), "recorded")
	w.want(told(s.Adjust(w.ann, ask("large", 10))), "pending")
	w.want(w.sql(s, spent), "90")
	w.want(told(s.Approve(w.bob, approval("large"))), "recorded")
	// The repeat of an earlier correction leaves the later one standing.
	w.want(told(s.Adjust(w.ann, ask("small", 90))), "recorded again")
	w.want(w.sql(s, spent), "10")

	w.want(told(s.Adjust(w.ann, ask("small", 91))), "AlreadyExists")
	w.want(told(s.Adjust(w.ann, credit("small", "-1"))), "AlreadyExists")
	foreign, mixed := ask("foreign", 1), ask("mixed", 1)
	foreign.Tenant, mixed.Limit = "globex", "spend"
	w.want(told(s.Adjust(w.ann, foreign)), "NotFound")
	w.want(told(s.Adjust(w.ann, mixed)), "decision_id")
}
