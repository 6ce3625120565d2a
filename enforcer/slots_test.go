package enforcer_test

import (
	"testing"
	"time"

	"quotaledger/enforcer"
)

func TestKeptSlotsOutlastTheirHold(t *testing.T) {
	t.Parallel()
	for _, scope := range []string{"", ", scope: local"} {
		w := at(t, noon, plan("q: {quota: 1000000/day, precision: exact}, inflight: {concurrency: 1, hold: 1s"+scope+"}"))
		e := w.enforcer()
		ticket := e.check(reserve(0)).Ticket
		stop, err := e.KeepSlots(ticket)
		must(t, err)
		w.pass(2 * time.Second)
		eventually(t, "the slot is renewed", func() bool {
			another := e.check(reserve(0))
			if another.Allowed {
				_, err := e.SettleOutcome(t.Context(), another.Ticket, enforcer.Outcome{Failed: true})
				must(t, err)
			}
			return another.Reason == enforcer.ReasonConcurrency
		})
		stop()
		want(t, "a renewal takes no quota", w.inRedis("q"), 1)
		w.pass(2 * time.Second)
		want(t, "once it is no longer kept", e.allowed(acme, 2), 1)
	}
}
