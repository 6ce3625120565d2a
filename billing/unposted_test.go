package billing_test

import (
	"strings"
	"testing"

	"quotaledger/billing"
	"quotaledger/billing/books"
	bt "quotaledger/billing/internal/billingtest"
)

// lateMarch has closed March, and then got a credit and 130 calls for it, stamped an hour behind the biller's cursor.
func lateMarch(t *testing.T) *bt.Ledger {
	t.Helper()
	l := bt.New(t, "2026-03-01", borrowing)
	l.Close("2026-04-01")
	l.Enforcer().Use("acme", "2026-03-05", 130).Record()
	_, err := l.Adjust(books.Adjustment{Tenant: "acme", ID: "sorry", At: bt.At("2026-03-20"), Amount: amount(t, "-5")})
	bt.Must(t, err)
	l.Verified()
	l.Age()
	return l
}

const adjustedBy = `SELECT toString(sum(amount)), (SELECT count() FROM revisions) + 0 FROM charges WHERE kind = 'adjustment'`

func TestTheBillerGoesBackForASlowInsert(t *testing.T) {
	t.Parallel()
	l := lateMarch(t)
	// These are the receipts that the inserts would have left had they taken that hour.
	l.Exec(`INSERT INTO insert_receipts SELECT arrayJoin([0, s]), 1, s FROM (SELECT min(second) - 3600 AS s FROM insert_receipts WHERE second > 0)`)
	l.Verified()
	_, err := l.NewBiller().Close(t.Context())
	bt.Must(t, err)
	l.Want(adjustedBy, "-4 1")
	l.Verified()
}

func TestVerifyFindsWhatWasNeverPosted(t *testing.T) {
	t.Parallel()
	// The first release's recorder leaves no receipt for a slow insert.
	l := lateMarch(t)
	l.Exec(`TRUNCATE TABLE insert_receipts`)
	l.Close("2026-04-02")
	found, err := l.NewBiller().Unposted(t.Context())
	if err != nil || len(found) != 2 || !strings.Contains(found[0], "with 130 used, was never posted") || !strings.Contains(found[1], "-4.00 USD was never posted") {
		t.Errorf("found %q: %v", found, err)
	}
	_, _, err = l.NewBiller().CloseWithEffects(t.Context(), billing.Closing{All: true})
	bt.Must(t, err)
	l.Want(adjustedBy, "-4 1")
	l.Verified()
}

func TestProgressFromAClockThatWasAheadIsLeftBehind(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", borrowing)
	l.Close("2026-04-01")
	ahead, err := l.Books.Progress(t.Context())
	bt.Must(t, err)
	ahead.Inserted = bt.At("2200-01-01")
	bt.Must(t, l.Books.SaveProgress(t.Context(), ahead))
	l.Enforcer().Use("acme", "2026-03-05", 130).Record()
	_, err = l.NewBiller().Close(t.Context())
	bt.Must(t, err)
	l.Want(adjustedBy, "1 1")
	if progress, err := l.Books.Progress(t.Context()); err != nil || progress.Inserted >= ahead.Inserted {
		t.Errorf("the progress is still %v: %v", progress, err)
	}
}
