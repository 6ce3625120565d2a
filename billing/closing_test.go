package billing_test

import (
	"testing"

	"quotaledger/billing"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/internal/grants"
)

func wantDryRunAndClose(t *testing.T, l *bt.Ledger, effects string) {
	t.Helper()
	const written = `SELECT (SELECT count() FROM billing_events), (SELECT count() FROM usage_entries)`
	before := l.SQL(written)
	_, due, err := l.NewBiller().CloseWithEffects(t.Context(), billing.Closing{DryRun: true})
	wantEffects(t, billing.Correction{Effects: due}, err, effects)
	l.Want(written, before)
	_, posted, err := l.NewBiller().CloseWithEffects(t.Context(), billing.Closing{})
	wantEffects(t, billing.Correction{Effects: posted}, err, effects)
}

func TestADryRunListsWhatTheCloseThenPosts(t *testing.T) {
	t.Parallel()
	const lends = "  lends: {currency: USD, limits: {calls: {quota: 100/day, borrow: {max: 20, settle: repay}, overage: {price: 1}}}}\n"
	l := onStarter(t, starterAndPro+lends)
	l.SetPlan("borrower", "lends", "2026-03-01")
	l.Enforcer().Use("acme", "2026-03-10", 15000).Use("borrower", "2026-03-10 10:00", 115).Use("borrower", "2026-03-11 10:00", 120).Record()
	l.Advance("2026-04-02")
	// The borrower's overage comes only from a repayment that no statement has asked for yet.
	wantDryRunAndClose(t, l, "acme 2026-03 closed=false 0.00 to 730.00; borrower 2026-03 closed=false 0.00 to 15.00")
	// No biller has restated the usage yet.
	l.SetPlan("acme", "pro", "2026-03-01")
	wantDryRunAndClose(t, l, "acme 2026-03 closed=true 730.00 to 300.00")
	wantDryRunAndClose(t, l, "")
}

func TestACloseListsWhatOnlyEarnsRevenue(t *testing.T) {
	t.Parallel()
	l := onStarter(t, packs)
	l.Grant(grants.Request{Tenant: "acme", ID: "pack", Limit: "calls", Amount: "400", Paid: "100", Expires: bt.At("2026-05-01")})
	l.Enforcer().Use("acme", "2026-03-10", 200).Record()
	l.Advance("2026-05-02")
	wantDryRunAndClose(t, l, "acme 2026-03 closed=false 0.00 to 100.00 earning 0.00 to 25.00; acme 2026-04 closed=false 0.00 to 0.00 earning 0.00 to 75.00")
	l.Enforcer().Use("acme", "2026-03-20", 100).Record()
	wantDryRunAndClose(t, l, "acme 2026-03 closed=true 100.00 to 100.00 earning 25.00 to 50.00; acme 2026-04 closed=true 0.00 to 0.00 earning 75.00 to 50.00")
}

func TestAPeriodIsDueOnceARecordIsDatedBackIntoIt(t *testing.T) {
	t.Parallel()
	l := onStarter(t, starterAndPro)
	l.Close("2026-06-02")
	want := func(end string, state billing.State) {
		t.Helper()
		standings, err := l.NewBiller().Status(t.Context(), "latecomer")
		if err != nil || len(standings) != 1 || standings[0].PeriodEnd != bt.At(end) || standings[0].State != state {
			t.Errorf("got %+v, %v; want %s %s", standings, err, end, state)
		}
	}
	l.SetPlan("latecomer", "starter", "2026-04-01")
	want("2026-05-01", billing.Due)
	l.Close("2026-06-02")
	want("2026-07-01", billing.Open)
	l.SetPlan("latecomer", "pro", "2026-05-01")
	want("2026-07-01", billing.Open)
}
