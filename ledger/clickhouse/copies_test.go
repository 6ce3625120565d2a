package clickhouse_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// checkCopiesThatDiffer stores copies of rows that arrive in each way, and looks for them.
func (b testLedger) checkCopiesThatDiffer() {
	b.t.Helper()
	s := newStream("events")
	store := func(tenant, id string, line uint64, sentAgo time.Duration) {
		e := s.named(ledger.ByRow, id, daily(tenant, 1), 2)
		e.Name = "row:" + id
		e.Body = &ledgerv1.Entry_Imported{Imported: &ledgerv1.ImportedUsage{Id: id, Line: line, Usage: []*ledgerv1.Amount{{Meter: "requests", Units: 2}}}}
		must(b.t, b.Record(b.t.Context(), []clickhouse.Delivery{{Entry: e, SentAt: time.Now().Add(-sentAgo)}}))
	}
	storedBefore := func(tenant string, minutes int) {
		b.exec(fmt.Sprintf(`INSERT INTO imported_generations (tenant, id, generation, content, usage_meters) VALUES ('%s', 'id', 1, 1, ['requests'])`, tenant))
		b.exec(fmt.Sprintf(`INSERT INTO imported_ids SELECT now64(6) - INTERVAL %d MINUTE, xxHash64(concat('%s', char(0), 'id'))`, minutes, tenant))
	}
	since := policy.InstantOf(time.Now().Add(-time.Second))
	want := func(want string) (rows uint64) {
		b.t.Helper()
		var tenants []string
		ctx := ch.Context(b.t.Context(), ch.WithProgress(func(p *ch.Progress) { rows += p.Rows }))
		must(b.t, tables.Restating(tables.Of(b.Store)).DisputedHours(ctx, since, func(tenant string, _ policy.Instant) { tenants = append(tenants, tenant) }))
		if slices.Sort(tenants); strings.Join(slices.Compact(tenants), " ") != want {
			b.t.Errorf("the copies of %q differ, want %q", tenants, want)
		}
		return rows
	}

	const history = 100_000
	b.exec(fmt.Sprintf(`INSERT INTO imported_generations (tenant, id, generation) SELECT 'busy', hex(cityHash64(number)), 1 FROM numbers(%d)`, history))
	storedBefore("upgraded", 0)
	b.exec(`TRUNCATE TABLE imported_ids`)
	store("upgraded", "id", 0, 0)
	want("upgraded")

	storedBefore("filed", 600)
	storedBefore("raced", 3)
	var events []*ledgerv1.Entry
	for _, id := range strings.Split("0123456789ABCDEF", "") {
		e := s.named(ledger.ByRow, id+"8", daily("busy", 1), 2)
		e.Body = &ledgerv1.Entry_Imported{Imported: &ledgerv1.ImportedUsage{Id: id + "8"}}
		events = append(events, e)
	}
	b.record(events...)
	store("raced", "id", 0, 0)
	if rows := want("raced"); rows == 0 || rows > history/4 {
		b.t.Errorf("%d rows were read for a few new events", rows)
	}

	storedBefore("delayed", 50)
	store("delayed", "id", 0, time.Hour)
	store("filed", "id", 7, 0)
	want("delayed filed raced")
}

func TestCopiesThatDifferAreFoundWithoutReadingEveryID(t *testing.T) {
	t.Parallel()
	newTestLedger(t).checkCopiesThatDiffer()
}
