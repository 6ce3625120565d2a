package billing_test

import (
	"testing"

	"quotaledger/billing/books"
	bt "quotaledger/billing/internal/billingtest"
)

const borrowing = `
plans:
  pro:
    currency: USD
    fee: 49.00
    limits:
      daily:
        quota: 100/day
        borrow: {max: 20, settle: repay}
        overage: {max: 50, price: 0.10}
        alerts: [80, 100]
      trial: {quota: 1/day, mode: shadow, overage: {price: 1000}}
tenants:
  acme: {plan: pro}
`

const revisions = `SELECT toDayOfMonth(window_start), revision, repaid, used, included, borrowed, overage, excess, repay_units,
	toDayOfMonth(repay_window_start) FROM statement_revisions FINAL ORDER BY window_start, revision`

func TestBorrowedUnitsAreRepaidAndRevised(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", borrowing)
	l.Enforcer().Use("acme", "2026-03-02 10:00", 115).Use("acme", "2026-03-03 10:00", 160).Use("acme", "2026-03-04 10:00", 10).Record()
	l.Age()
	l.Close("2026-03-03T23:59:59.999999Z")
	l.Want(revisions, "2 1 0 115 100 15 0 0 15 3")
	l.Close("2026-03-04")
	const closed = "2 1 0 115 100 15 0 0 15 3; 3 1 15 160 85 20 50 5 20 4"
	l.Want(revisions, closed)
	l.Want(`SELECT toDayOfMonth(window_start), repaid, final FROM statements ORDER BY 1`, "2 0 true; 3 15 true; 4 20 false")

	// Late usage borrows more, which comes out of the first day that has not begun.
	l.Enforcer().Use("acme", "2026-03-02 11:00", 3).Record()
	l.Close("2026-03-04 12:00")
	l.Want(revisions, "2 1 0 115 100 15 0 0 15 3; 2 2 0 118 100 18 0 0 3 5; 3 1 15 160 85 20 50 5 20 4")

	// So does a window that first gets usage after the next one has closed, and a correction gives units back.
	l.Enforcer().Use("acme", "2026-03-01 11:00", 101).Record()
	_, err := l.Adjust(books.Adjustment{Tenant: "acme", ID: "c1", Limit: "daily", Usage: -10, At: bt.At("2026-03-02 12:00")})
	bt.Must(t, err)
	l.Close("2026-03-04 13:00")
	l.Want(`SELECT sum(repay_units) FROM statement_revisions FINAL WHERE toDayOfMonth(repay_window_start) = 5`, "-6")
	if again := l.Close("2026-03-04 14:00"); len(again) != 0 {
		t.Errorf("with nothing new, emitted %v", again)
	}
	l.Want(`SELECT count() FROM billing_events WHERE data LIKE '%trial%'`, "0")
	l.Verified()
}

func TestThresholdsComeOncePerWindow(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", borrowing)
	const alerts = `SELECT toDayOfMonth(window_start), percent, allowance, used FROM thresholds ORDER BY 1, 2`
	enforcer := l.Enforcer()
	enforcer.Use("acme", "2026-03-02 10:00", 79).Record()
	l.Close("2026-03-02 10:01")
	l.Want(alerts, "")
	enforcer.Use("acme", "2026-03-02 10:02", 1).Record()
	l.Close("2026-03-02 10:03")
	enforcer.Use("acme", "2026-03-02 10:04", 30).Use("acme", "2026-03-03 00:01", 72).Record()
	l.Close("2026-03-03 00:02")
	l.Close("2026-03-05")
	l.Want(alerts, "2 80 100 80; 2 100 100 110; 3 80 90 72")
	if events := l.Events(); len(events) != 5 {
		t.Errorf("got %d events, want 3 alerts and 2 statements", len(events))
	}
}
