package billing_test

import (
	"testing"
	"time"

	bt "quotaledger/billing/internal/billingtest"
)

func TestOverdueCountsFromTheEndOfTheGraceTime(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01 12:00", paris)
	l.Config.Grace = time.Hour
	biller := l.NewBiller()
	for _, step := range []struct {
		watermark, clock string
		want             time.Duration
	}{
		{"2026-03-20", "2026-03-25", 0},
		// March ends at 22:00 UTC in Paris.
		{"2026-03-31 21:00", "2026-03-31 22:59", 0},
		{"2026-03-31 21:00", "2026-04-01 02:00", 3 * time.Hour},
		{"2026-03-31 23:30", "2026-04-01 02:00", time.Hour},
		{"2026-04-01 02:00", "2026-04-01 02:00", 0},
	} {
		l.Advance(step.watermark)
		l.SetClock(step.clock)
		_, err := biller.Close(t.Context())
		bt.Must(t, err)
		if got := biller.Overdue(); got != step.want {
			t.Errorf("%+v: got %s", step, got)
		}
	}
}
