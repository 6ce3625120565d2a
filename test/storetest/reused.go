package storetest

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
)

// migrated is a database of the embedded engine, and the digest of the schema that its migration left.
type migrated struct {
	*ClickHouseStore
	schema uint64
}

// spare holds the databases that finished tests have left.
var spare struct {
	sync.Mutex
	databases []migrated
}

// Migrated is ClickHouse with the ledger's tables, all empty, which migrate makes. That takes a second, so a
// database passes from test to test unless one changes its schema. The test must not stop its merges.
func Migrated(t testing.TB, migrate func(url string)) *ClickHouseStore {
	t.Helper()
	if os.Getenv("QUOTALEDGER_TEST_CLICKHOUSE") != "" {
		s := ClickHouse(t)
		migrate(s.URL)
		return s
	}
	db, found := takeSpare()
	if !found {
		db.ClickHouseStore = newDatabase(t)
		migrate(db.URL)
		var err error
		db.schema, err = empty(db.URL)
		must(t, err)
	}
	t.Cleanup(func() {
		schema, err := empty(db.URL)
		if err == nil && schema == db.schema {
			spare.Lock()
			defer spare.Unlock()
			spare.databases = append(spare.databases, db)
		}
	})
	return db.ClickHouseStore
}

func takeSpare() (db migrated, found bool) {
	spare.Lock()
	defer spare.Unlock()
	if found = len(spare.databases) > 0; found {
		db, spare.databases = spare.databases[0], spare.databases[1:]
	}
	return db, found
}

// empty takes the rows out of every table but the list of migrations, and returns a digest of that list and the schema.
func empty(url string) (schema uint64, err error) {
	options, err := clickhouse.ParseDSN(url)
	if err != nil {
		return 0, err
	}
	conn, err := clickhouse.Open(options)
	if err != nil {
		return 0, err
	}
	var filled []string
	err = conn.QueryRow(context.Background(), `
		SELECT groupBitXor(cityHash64(create_table_query)) + assumeNotNull((SELECT uniqExact(name) FROM migrations)),
			groupArrayIf(name, engine LIKE '%MergeTree' AND total_rows > 0 AND name != 'migrations')
		FROM system.tables WHERE database = currentDatabase()`).Scan(&schema, &filled)
	for _, table := range filled {
		err = errors.Join(err, conn.Exec(context.Background(), "TRUNCATE TABLE "+table))
	}
	return schema, errors.Join(err, conn.Close())
}
