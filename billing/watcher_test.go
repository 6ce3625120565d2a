package billing_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"quotaledger/billing"
	"quotaledger/billing/books"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/internal/billingstore"
	"quotaledger/internal/tables"
	"quotaledger/ledger/event"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

const watched = `
meters:
  cost: {currency: USD, sum: [{meter: tokens, price: {amount: 1, per: 100}}]}
plans:
  prepaid:
    currency: USD
    limits:
      spend: {quota: 0/lifetime, meter: cost, alerts: [100], alerts_below: [2.50]}
  plain:
    limits:
      calls: {quota: 100/month, alerts: [80]}
tenants:
  acme: {plan: prepaid}
  globex: {plan: plain}
`

// runBillers runs them until stop is called.
func runBillers(t *testing.T, billers ...*billing.Biller) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, biller := range billers {
		running.Go(func() { _ = biller.Run(ctx) })
	}
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestAlertsAndBalancesDoNotWaitForTheSchedule(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", watched).KeepRecording()
	const low, grants = `SELECT toString(below), toString(remaining), currency FROM low_balances ORDER BY since`,
		`SELECT id, toString(used_amount), toString(expired_amount), toString(left_amount) FROM grants ORDER BY id`
	var offset int64
	grant := func(id, at string, dollars int64, expires policy.Instant) {
		g := policy.Grant{Tenant: "acme", ID: id, Limit: "spend", Meter: "cost", Currency: "USD", Units: dollars * policy.Billionths, At: bt.At(at), Expires: expires}
		bt.Must(t, l.History.AddGrant(g))
		offset++
		bt.Must(t, tables.Of(l.Store).InsertGrants(t.Context(), release.TenantBatch{Grants: []policy.Grant{g}}, offset))
	}
	enforcer := l.Enforcer()
	spend := func(at string, cents int64) *bt.Stream {
		l.SetClock(at)
		return enforcer.Call(bt.Call{Tenant: "acme", At: bt.At(at), Units: 1, Tokens: cents})
	}
	l.Advance("2026-03-02")
	grant("first", "2026-03-02", 10, policy.Forever)
	l.Config.Schedule = "@every 1000h"
	stop := runBillers(t, l.NewBiller(), l.NewBiller())
	l.Await(grants, "first 0 0 10")

	spend("2026-03-03", 1000).Use("globex", "2026-03-02 10:00", 50).Use("globex", "2026-03-03", 40).Record()
	l.Await(low, "2.5 0 USD")
	l.SetClock("2026-03-03 12:00")
	_, err := l.Adjust(books.Adjustment{Tenant: "globex", ID: "more", Limit: "calls", Grant: 100})
	bt.Must(t, err)
	grant("second", "2026-03-04", 5, bt.At("2026-03-10"))
	spend("2026-03-05", 125).Use("globex", "2026-03-03 13:00", 70).Record()
	l.Await(grants, "first 10 0 0; second 1.25 0 3.75")
	l.Await(`SELECT count() FROM billing_events WHERE type = 'quotaledger.grant.made.v1'`, "2")
	l.Await(`SELECT toString(used_amount), toString(credited_amount), excess, currency FROM statements WHERE tenant = 'acme'`, "11.25 11.25 0 USD")

	l.SetClock("2026-03-10")
	l.Await(low, "2.5 0 USD; 2.5 0 USD")
	l.Await(`SELECT tenant, repeat, ifNull(toString(used_amount), toString(used)) FROM thresholds ORDER BY 1, 2`, "acme 0 10; acme 1 11.25; globex 0 90; globex 1 160")
	stop()

	// A rebuilt ledger has none of what billers work out, and reads their events again.
	for _, table := range []string{"credit_accounts", "credit_windows", "alert_records", "threshold_records", "billing_event_records", "billing_progress"} {
		l.Exec(`TRUNCATE TABLE ` + table)
	}
	bt.Must(t, l.NewBiller().SaveBalances(t.Context()))
	l.Want(grants, "first 10 0 0; second 1.25 3.75 0")
	l.Want(`SELECT credited = used FROM statements WHERE tenant = 'acme'`, "1")
	if emitted := l.Close("2026-03-10 00:01"); emitted[event.BalanceLow]+emitted[event.ThresholdReached] > 0 {
		t.Errorf("after a rebuild, emitted %v", emitted)
	}
	l.Want(`SELECT kind, id, ifNull(toString(granted_amount), '-') FROM adjustments ORDER BY id`, "lasting grant first 10; grant more -; lasting grant second 5")
	l.Want(`SELECT count() FROM low_balances`, "2")
	l.Events()
}

// stalledBooks keep a close from ending, and so from giving up its turn.
type stalledBooks struct{ billingstore.Books }

func (stalledBooks) SaveProgress(ctx context.Context, _ books.Progress) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAnAlertNeitherWaitsForACloseNorTakesItsTurn(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", borrowing)
	enforcer := l.Enforcer()
	enforcer.Use("acme", "2026-03-02 10:00", 10).Record()
	l.Advance("2026-03-03 10:00")
	var turns atomic.Int32
	biller := l.NewBiller()
	billingstore.Replace(biller, func(s billingstore.Stores) billingstore.Stores {
		take := s.TakeTurn
		s.Books, s.TakeTurn = stalledBooks{s.Books}, func(ctx context.Context) (billingstore.Turn, error) {
			turns.Add(1)
			return take(ctx)
		}
		return s
	})
	runBillers(t, biller)
	l.Await(`SELECT count() FROM revisions`, "1")
	enforcer.Use("acme", "2026-03-03 10:00", 85).Record()
	l.Await(`SELECT percent, used FROM thresholds`, "80 85")
	if n := turns.Load(); n != 1 {
		t.Errorf("the turn was taken %d times", n)
	}
}
