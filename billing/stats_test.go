package billing_test

import (
	"context"
	"errors"
	"testing"

	"quotaledger/billing/internal/billingtest"
	"quotaledger/internal/billingstore"
	"quotaledger/internal/restate"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// lostLog takes entries into its buffer, and cannot ship them.
type lostLog struct{}

func (lostLog) Append(context.Context, *ledgerv1.Entry) error { return nil }
func (lostLog) Close(context.Context) error                   { return errors.New("the log is away") }

func TestOnlyRestatementsThatReachTheLogAreCounted(t *testing.T) {
	l := onStarter(t, starterAndPro)
	l.Enforcer().Use("acme", "2026-03-10", 9000).Record()
	l.SetClock("2026-03-20")
	l.SetPlan("acme", "pro", "2026-03-01")
	failing, working := l.NewBiller(), l.NewBiller()
	billingstore.Replace(failing, func(s billingstore.Stores) billingstore.Stores {
		s.NewLog = func() restate.Log { return lostLog{} }
		return s
	})
	if _, err := failing.Restate(t.Context(), restatement(l, "2026-03-01", 0)); err == nil || failing.Stats().Restatements != 0 {
		t.Errorf("with no log: %v, and %+v", err, failing.Stats())
	}
	done, err := working.Restate(t.Context(), restatement(l, "2026-03-01", 0))
	billingtest.Must(t, err)
	if done.Entries == 0 || working.Stats().Restatements != uint64(done.Entries) {
		t.Errorf("%d entries were written, and the stats are %+v", done.Entries, working.Stats())
	}
}
