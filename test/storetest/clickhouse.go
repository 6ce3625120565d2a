package storetest

import (
	"context"
	"errors"
	"net/url"
	"os"
	"sync"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"

	"quotaledger/internal/embedded"
	"quotaledger/test/servers"
)

// ClickHouseStore is one test's database.
type ClickHouseStore struct {
	// URL is clickhouse://user:password@host:port/Database.
	URL string
	// ReadOnlyURL is the same as a user that may only select. On a server named in
	// the environment it is QUOTALEDGER_TEST_CLICKHOUSE_READER.
	ReadOnlyURL string
	Database    string

	server string
}

// The engine lives as long as the test binary: this variable keeps open the pipe whose closing ends it.
var sharedEngine = sync.OnceValues(func() (*embedded.Stores, error) {
	dir, err := servers.TempDir()
	if err != nil {
		return nil, err
	}
	return embedded.Start(context.Background(), embedded.Options{Dir: dir, Progress: os.Stderr, NoRedis: true, NoKafka: true})
})

// ClickHouse creates an empty database that is dropped when the test ends. The
// server is shared, so name a table in statements such as SYSTEM STOP MERGES.
func ClickHouse(t testing.TB) *ClickHouseStore {
	t.Helper()
	s := newDatabase(t)
	t.Cleanup(func() {
		if err := execute(s.server, "DROP DATABASE IF EXISTS "+s.Database+" SYNC"); err != nil {
			t.Error(err)
		}
	})
	return s
}

func newDatabase(t testing.TB) *ClickHouseStore {
	t.Helper()
	owner, reader := os.Getenv("QUOTALEDGER_TEST_CLICKHOUSE"), os.Getenv("QUOTALEDGER_TEST_CLICKHOUSE_READER")
	if owner == "" {
		stores, err := sharedEngine()
		must(t, err)
		owner, reader = stores.ClickHouse.URL(), stores.ClickHouse.ReadOnlyURL()
	}
	name := uniqueName()
	must(t, execute(owner, "CREATE DATABASE "+name))
	s := &ClickHouseStore{URL: inDatabase(t, owner, name), Database: name, server: owner}
	if reader != "" {
		s.ReadOnlyURL = inDatabase(t, reader, name)
	}
	return s
}

func inDatabase(t testing.TB, server, database string) string {
	t.Helper()
	u, err := url.Parse(server)
	must(t, err)
	u.Path = "/" + database
	return u.String()
}

func execute(server, statement string) error {
	options, err := clickhouse.ParseDSN(server)
	if err != nil {
		return err
	}
	conn, err := clickhouse.Open(options)
	if err != nil {
		return err
	}
	return errors.Join(conn.Exec(context.Background(), statement), conn.Close())
}
