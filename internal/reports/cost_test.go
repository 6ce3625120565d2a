package reports_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	ch "github.com/ClickHouse/clickhouse-go/v2"

	"quotaledger/internal/tables"
)

// fillMarch adds calls that are spread over March: so many of acme's, and the rest of a thousand other tenants'.
// Each is a reservation and its settlement, so it is two entries.
func (l *testLedger) fillMarch(entries, ofAcme int) {
	l.exec(fmt.Sprintf(`
		INSERT INTO entries (time, stream, seq, kind, tenant, allowed, app, reference, policy_version, usage_meters, usage_units, attribute_keys, attribute_values,
			charged_meters, charged_units, charged_version, inserted_at)
		WITH intDiv(number, 2) AS call, number %% 2 = 0 AS reserves
		SELECT toDateTime64('2026-03-01', 6, 'UTC') + toIntervalSecond(intDiv(number * 30 * 86400, %[1]d)), 'stream', number + 1,
			if(reserves, 'decision', 'settlement'), if(call %% %[2]d = 0, 'acme', concat('tenant-', toString(call %% 997))), reserves, concat('app-', toString(call %% 7)),
			if(reserves, '', concat('stream-', toString(number))), 1, ['requests', 'tokens'], [1, if(reserves, 100, 10)], ['model'], ['large'],
			['cost'], [if(reserves, 1000000000, -900000000)], 1, now() - INTERVAL 1 HOUR
		FROM numbers(%[1]d)`, entries, entries/2/ofAcme))
	must(l.t, tables.Of(l.Store).CopyByTenant(l.t.Context(), 0))
}

// cost is what ClickHouse spent on a history.
type cost struct{ rows, cpuMicros, peakBytes atomic.Int64 }

// costOfMarch checks acme's history of March.
func (l *testLedger) costOfMarch(calls int) *cost {
	c := new(cost)
	ctx := ch.Context(l.t.Context(), ch.WithProgress(func(p *ch.Progress) { c.rows.Add(int64(p.Rows)) }), ch.WithProfileEvents(func(events []ch.ProfileEvent) {
		for _, e := range events {
			switch {
			case e.ThreadID != 0: // The thread 0 has the sum of the others.
			case e.Name == "UserTimeMicroseconds" || e.Name == "SystemTimeMicroseconds":
				c.cpuMicros.Add(e.Value)
			case e.Name == "MemoryTrackerPeakUsage":
				c.peakBytes.Store(max(c.peakBytes.Load(), e.Value))
			}
		}
	}))
	got := l.history(ctx, "2026-03-01", "2026-04-01", "month", "model")
	var first, second int
	var spent string
	_, err := fmt.Sscanf(got, "\n02-15 00:00 large: %s requests=%d tokens=%d\n03-15 00:00 large: %s requests=%d", &spent, &first, new(int), &spent, &second)
	if err != nil || first+second != calls {
		l.t.Fatalf("the history is not of %d calls: %v%s", calls, err, got)
	}
	return c
}

func TestATenantsMonthReadsNoMoreRowsInALargerLedger(t *testing.T) {
	t.Parallel()
	const calls = 1000
	rowsIn := func(entries int) int64 {
		l := newLedger(t)
		l.fillMarch(entries, calls)
		return l.costOfMarch(calls).rows.Load()
	}
	small, large := rowsIn(20_000), rowsIn(400_000)
	if small < 2*calls || large > small*3/2 {
		t.Errorf("the month read %d rows of a ledger of 20,000 entries, and %d of one of 400,000", small, large)
	}
}

func BenchmarkHistory(b *testing.B) {
	for _, size := range []struct{ entries, calls int }{{100_000, 5000}, {3_000_000, 5000}, {2_000_000, 1_000_000}} {
		b.Run(fmt.Sprintf("entries=%d/calls=%d", size.entries, size.calls), func(b *testing.B) {
			l := newLedger(b)
			l.fillMarch(size.entries, size.calls)
			var c *cost
			for b.Loop() {
				c = l.costOfMarch(size.calls)
			}
			b.ReportMetric(float64(c.rows.Load()), "rows-read")
			b.ReportMetric(float64(c.cpuMicros.Load())/1000, "clickhouse-cpu-ms")
			b.ReportMetric(float64(c.peakBytes.Load()>>20), "clickhouse-MiB")
		})
	}
}
