package ledgertest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// CopyByTenant first makes the entries look an hour old, so that histories read them from the copy afterwards.
func CopyByTenant(t testing.TB, store *clickhouse.Store) {
	t.Helper()
	err := store.Conn().Exec(t.Context(), `ALTER TABLE entries UPDATE inserted_at = inserted_at - INTERVAL 1 HOUR WHERE inserted_at > 0 SETTINGS mutations_sync = 1`)
	if err == nil {
		err = tables.Of(store).CopyByTenant(t.Context(), 0)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Usage adds up a tenant's whole usage history, as in "requests=2 tokens=130".
func Usage(t testing.TB, store *clickhouse.Store, tenant string) string {
	t.Helper()
	span := policy.Window{Start: policy.InstantOf(time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)), End: policy.InstantOf(time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC))}
	sums := map[string]int64{}
	calls, err := tables.Of(store).History(t.Context(), tables.HistoryQuery{Tenant: tenant, Span: span, Steps: []policy.Instant{span.Start}})
	if err == nil {
		err = calls.Sums(t.Context(), func(s *tables.HistorySum) error { sums[s.Meter] += s.Units.Int64(); return nil })
	}
	if err != nil {
		t.Fatal(err)
	}
	var words []string
	for _, meter := range slices.Sorted(maps.Keys(sums)) {
		words = append(words, fmt.Sprint(meter, "=", sums[meter]))
	}
	return strings.Join(words, " ")
}
