package billing_test

import (
	"fmt"
	"strings"
	"testing"

	"quotaledger/billing/books"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/internal/explain"
	"quotaledger/ledger"
)

// tokensAt is a policy that bills a million tokens at a price.
func tokensAt(price string) string {
	return fmt.Sprintf(`
meters:
  cost: {currency: USD, sum: [{meter: tokens, price: {amount: %s, per: 1000000}}]}
plans:
  starter:
    currency: USD
    limits:
      spend: {quota: 0/month, meter: cost, overage: {max: 1000.00}}
`, price)
}

func wantExplained(t *testing.T, l *bt.Ledger, id ledger.EntryID, wanted ...string) {
	t.Helper()
	story, err := explain.Entry(t.Context(), l.Store, id)
	bt.Must(t, err)
	told := fmt.Sprint(story.Lines())
	for _, want := range wanted {
		if !strings.Contains(told, want) {
			t.Errorf("explain lacks %q: %s", want, told)
		}
	}
}

func TestARestatementNamesTheCorrectionsThatItDoesNotReprice(t *testing.T) {
	t.Parallel()
	l := onStarter(t, tokensAt("4"))
	l.Release("2026-03-11", tokensAt("6"))
	l.Release("2026-03-15", tokensAt("3"))
	l.Release("2026-03-18", tokensAt("1"))
	calls := l.Enforcer()
	for _, day := range []string{"2026-03-10", "2026-03-12"} {
		calls.Call(bt.Call{Tenant: "acme", At: bt.At(day), Units: 1, Tokens: 1e6})
	}
	calls.Record()
	l.SetClock("2026-03-20")
	// The correction is dated after the calls, under a release that the restatements leave alone.
	_, err := l.Adjust(books.Adjustment{Tenant: "acme", ID: "refund", At: bt.At("2026-03-19"), Limit: "spend", Usage: -2_460_000_000})
	bt.Must(t, err)
	const named = `"refund" (-2.46 USD, at 2026-03-19T00:00:00Z)`

	_, err = l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", 4))
	wantRefusal(t, err, `tenant "acme", quota "spend", window from 2026-03-01T00:00:00Z: corrections would take back 0.46 USD more than were used`)
	wantRefusal(t, err, named)

	done, err := l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", 3))
	wantEffects(t, done, err, "acme 2026-03 closed=false 7.54 to 3.54")
	if len(done.Warnings) != 1 || !strings.Contains(done.Warnings[0], "these corrections are not: "+named) {
		t.Errorf("warnings: %q", done.Warnings)
	}
	wantExplained(t, l, ledger.EntryID{Stream: calls.Name(), Seq: 1}, "at the prices of release 3")

	// The span had two releases, so it takes two restatements to undo one, newest first.
	for i, want := range []string{"3.54 to 9.54", "9.54 to 7.54"} {
		l.SetClock(fmt.Sprintf("2026-03-2%d", i+1))
		done, err = l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", uint32(2-i)))
		wantEffects(t, done, err, "acme 2026-03 closed=false "+want)
	}
}
