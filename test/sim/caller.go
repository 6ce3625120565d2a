package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"quotaledger/enforcer"
	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// request is a check as its caller knows it. Its trace id is its place in the model's list.
type request struct {
	tenant, key string
	tokens      int64
	priority    int32
	// happened marks a report of usage, and take is the latest take that was sent for it.
	happened bool
	take     *sentTake
}

// reservation is a ticket, and the usage that every attempt to settle it reports.
type reservation struct {
	ticket string
	tokens int64
}

// startCallers starts one caller for each tenant. A second could wait for the first one's lease on a
// real channel, which would block the scheduler. Keyed checks and settlements take no lease, so one
// more caller makes those.
func (w *world) startCallers(p *process) {
	call := func(step func()) {
		w.spawn(p, func() {
			for w.busy {
				pause := w.between(0, 2*w.scenario.callGap)
				if w.chance(0.01) {
					pause = w.span()
				}
				if w.sleep(pause); w.busy {
					p.enforcer.work(step)
					w.disturb(w.now)
				}
			}
		})
	}
	for _, tenant := range w.scenario.tenants {
		call(func() {
			r := &request{tenant: tenant, tokens: w.Int64N(30), happened: w.site == nil && w.chance(0.08)}
			w.check(p, r, !r.happened && w.chance(0.15))
		})
	}
	call(func() {
		if len(w.tickets) > 0 && w.chance(0.4) {
			w.settle(p)
		} else if w.chance(0.3) {
			w.check(p, w.keyedRequest(), false)
		}
	})
}

// keyedRequest is new, or a retry of a recent one, perhaps from another enforcer.
func (w *world) keyedRequest() *request {
	if len(w.keyed) == 0 || w.chance(0.5) {
		w.keyed = append(w.keyed, &request{tenant: pick(w, w.scenario.tenants...), key: fmt.Sprint("key", len(w.keyed)), tokens: w.Int64N(30)})
	}
	return pick(w, w.keyed[max(0, len(w.keyed)-4):]...)
}

func (w *world) check(p *process, r *request, reserve bool) (answer enforcer.Answer) {
	trace := strconv.Itoa(len(w.model.requests))
	w.model.requests = append(w.model.requests, r)
	check := enforcer.Check{
		Request: policy.Request{Tenant: r.tenant, Method: pick(w, "GET", "GET", "POST"), Usage: map[string]int64{"tokens": r.tokens}},
		Options: enforcer.Options{Reserve: reserve, IdempotencyKey: r.key, TraceID: trace, Priority: r.priority, Happened: r.happened},
	}
	if err := p.enforcer.Check(context.WithValue(context.Background(), requestKey{}, r), &check, &answer); err != nil {
		w.fail(recorded, "%s refuses a sound check: %v", p.name, err)
		return answer
	}
	w.checkAnswer(p, trace, &answer)
	if r.happened {
		w.checkReport(p, &answer)
	}
	if answer.Ticket != "" {
		w.tickets = append(w.tickets, reservation{answer.Ticket, w.Int64N(r.tokens + 8)})
	}
	return answer
}

// settle picks among the recent tickets, so that some are settled twice and some never.
func (w *world) settle(p *process) {
	r := pick(w, w.tickets[max(0, len(w.tickets)-5):]...)
	_, _ = p.enforcer.Settle(context.Background(), r.ticket, map[string]int64{"tokens": r.tokens}) // The model goes by the journal.
}

// importUsage writes usage that no enforcer saw, or a top-up, straight to Kafka, and perhaps twice.
func (w *world) importUsage() {
	tenant, at := pick(w, w.scenario.tenants...), max(w.start, w.now.Add(-w.between(0, 20*time.Second)))
	quota := pick(w, w.quotas(tenant, at)...)
	charge := ledger.NewCharge(accountOf(quota), quota.Day, quota.Limit.Meter, quota.Terms)
	if amount := 1 + w.Int64N(20); w.chance(0.7) {
		charge.Units = amount
	} else {
		charge.Granted = amount
	}
	name := fmt.Sprint("import", w.Uint32())
	charge.Tally = ledger.NamedTally(ledger.ByRow, name, charge.Units)
	w.observeImport(charge, name, at)
	for i := range 1 + w.IntN(2) {
		w.kafka.produce([]*ledgerv1.Entry{{Stream: fmt.Sprint(name, i), Seq: 1, TimeUs: int64(at), Region: region, Charges: []*ledgerv1.Charge{charge}}})
	}
	w.disturb(w.now)
}

// quotasKey is all that a tenant's quotas depend on: windows and days begin on whole minutes.
type quotasKey struct {
	tenant string
	minute int64
	basis  uint64
}

func (w *world) quotas(tenant string, at policy.Instant) []policy.Applied {
	history := w.scenario.history
	key := quotasKey{tenant, at.Time().Unix() / 60, history.Basis(tenant, at).Digest}
	if w.quotasOf[key] == nil {
		w.quotasOf[key] = slices.DeleteFunc(history.Accounts(tenant, at), func(a policy.Applied) bool { return a.Limit.Kind != policy.Quota })
	}
	return w.quotasOf[key]
}

func accountOf(a policy.Applied) ledger.AccountWindow {
	return ledger.AccountWindow{Account: ledger.Account{Tenant: a.Tenant, Limit: a.Limit.Name}, Window: a.Window}
}
