package billing_test

import (
	"context"
	"strings"
	"testing"

	"quotaledger/billing"
	"quotaledger/billing/books"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/internal/tables"
	"quotaledger/policy"
)

func correction(id, at string, units int64) billing.Adjustment {
	return billing.Adjustment{Region: "default", Adjustment: books.Adjustment{
		Tenant: "acme", ID: id, At: bt.At(at), Actor: "ada", Reason: "our retries", Limit: "calls", Usage: units,
	}}
}

func wantAdjusted(t *testing.T, l *bt.Ledger, a billing.Adjustment, effects string) {
	t.Helper()
	done, err := l.NewBiller().MakeAdjustment(t.Context(), l.Log, a, billing.Conditions{})
	wantEffects(t, billing.Correction{Effects: done.Effects}, err, effects)
}

func TestUsageIsTakenBackOnlyOnceWhetherOrNotTheRecorderLags(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", starterAndPro+"tenants: {acme: {plan: starter}}")
	l.Enforcer().Use("acme", "2026-03-10", 500_000).Record()
	l.SetClock("2026-03-20")
	first := correction("first", "2026-03-11", -500_000)
	for _, first.DryRun = range []bool{true, false} {
		wantAdjusted(t, l, first, "acme 2026-03 closed=false 24980.00 to 30.00")
	}
	// The first of these has the log recorded, once it has been refused.
	for range 2 {
		_, err := l.Adjust(correction("second", "2026-03-12", -500_000).Adjustment)
		wantRefusal(t, err, "500000 more units than were used")
	}
	_, err := l.Adjust(books.Adjustment{Tenant: "acme", ID: "less", Limit: "calls", Grant: -1001})
	wantRefusal(t, err, "1 more units than the quota")

	l.Enforcer().Use("acme", "2026-03-21", 5000).Record()
	l.Close("2026-04-02")
	wantPostings(l, "230")
	_, err = l.Adjust(correction("wrong month", "2026-04-01", -1).Adjustment)
	wantRefusal(t, err, "window from 2026-04-01")
	// An entry that is both in the log's tail and in the ledger counts once.
	wantAdjusted(t, l, correction("third", "2026-03-22", -1000), "acme 2026-03 closed=true 230.00 to 180.00")
	credit := correction("credit", "2026-03-22", 0)
	credit.Limit, credit.Amount = "", amount(t, "-80")
	wantAdjusted(t, l, credit, "acme 2026-03 closed=true 180.00 to 100.00")
	wantAdjusted(t, l, correction("fourth", "2026-03-22", -4000), "acme 2026-03 closed=true 100.00 to -50.00")
}

func TestOfTwoCorrectionsThatRaceForTheSameUnitsOneIsUndone(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", starterAndPro+"tenants: {acme: {plan: starter}}")
	l.Enforcer().Use("acme", "2026-03-10", 5000).Record()
	l.SetClock("2026-03-20")
	rival, config := l.NewBiller(), l.Config
	// Adjust catches up after it has read the log, and before it writes.
	config.CatchUp = func(ctx context.Context) error {
		_, _, err := rival.Adjust(ctx, l.Log, correction("rival", "2026-03-12", -4000))
		return err
	}
	biller, err := billing.New(config)
	bt.Must(t, err)
	_, _, err = biller.Adjust(t.Context(), l.Log, correction("mine", "2026-03-11", -4000))
	wantRefusal(t, err, "this one has been undone")
	_, err = l.Adjust(correction("rest", "2026-03-13", -1000).Adjustment)
	bt.Must(t, err)
	l.Want(`SELECT sum(used) FROM usage_totals`, "0")
}

func TestACorrectionIsNotLeftWithoutItsUnits(t *testing.T) {
	t.Parallel()
	const daily = "  daily: {currency: USD, limits: {calls: {quota: 10/day, overage: {price: 1}}}}\n"
	l := onStarter(t, starterAndPro+daily)
	l.SetClock("2026-03-20")
	l.Import("2026-03-10", "2026-03-11").Call(bt.Call{Tenant: "acme", At: bt.At("2026-03-10"), Units: 5000, Row: "r1"}).Close()
	_, err := l.Adjust(correction("c1", "2026-03-20", -5000).Adjustment)
	bt.Must(t, err)
	void := billing.Void{Tenant: "acme", IDs: []string{"r1"}, Actor: "ada", Reason: "test traffic"}
	_, err = l.NewBiller().Void(t.Context(), void)
	wantRefusal(t, err, "Undo the correction first")

	// Under a daily quota, the correction falls in a window of its own.
	change, err := l.NewBiller().NewChange(t.Context())
	bt.Must(t, err)
	bt.Must(t, change.AddRecords(t.Context(), policy.TenantRecord{Tenant: "acme", Plan: "daily", At: bt.At("2026-03-01")}))
	_, err = change.Effects(t.Context())
	if err != nil || len(change.Warnings) != 1 || !strings.Contains(change.Warnings[0], "window from 2026-03-20T00:00:00Z: corrections would take back 5000") {
		t.Errorf("warnings %q, error %v", change.Warnings, err)
	}
	l.SetPlan("acme", "daily", "2026-03-01")
	l.Close("2026-03-20 12:00")
	wantOverdrawn := func(windows int) {
		t.Helper()
		if found, err := tables.Of(l.Store).OverdrawnWindows(t.Context()); err != nil || len(found) != windows || windows > 0 && (found[0].Units != 5000 || found[0].Currency != "") {
			t.Errorf("overdrawn: %+v, %v", found, err)
		}
	}
	wantOverdrawn(1)

	_, err = l.Adjust(correction("c1 undone", "2026-03-20", 5000).Adjustment)
	bt.Must(t, err)
	done, err := l.NewBiller().Void(t.Context(), void)
	wantEffects(t, done, err, "acme 2026-03 closed=false 4990.00 to 0.00")
	wantOverdrawn(0)
}
