// Package ledgertest gives a test an empty ledger in ClickHouse. It is apart from storetest, which the ledger's own tests import.
package ledgertest

import (
	"testing"

	"quotaledger/ledger/clickhouse"
	"quotaledger/test/storetest"
)

// Database returns a database that is migrated already.
func Database(t testing.TB) *storetest.ClickHouseStore {
	t.Helper()
	return storetest.Migrated(t, func(url string) {
		if err := open(t, url).Migrate(t.Context()); err != nil {
			t.Fatal(err)
		}
	})
}

// Store opens a Database until the test ends.
func Store(t testing.TB) *clickhouse.Store {
	t.Helper()
	return open(t, Database(t).URL)
}

func open(t testing.TB, url string) *clickhouse.Store {
	t.Helper()
	store, err := clickhouse.Open(t.Context(), clickhouse.Config{URL: url})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}
