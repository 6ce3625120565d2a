// Package clickhouse stores the projection of the log and answers questions about it.
//
// Every write may be repeated, in any order, without changing a total. A stream's progress is
// written only after its entries and tallies are on disk, so what the ledger calls complete is.
package clickhouse

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// defaultDatabase holds the ledger unless the URL names another database.
const defaultDatabase = "quotaledger"

const codeUnknownDatabase = 81

// Config says how to reach ClickHouse.
type Config struct {
	// URL is clickhouse://USER:PASSWORD@HOST:PORT/DATABASE. Several hosts are separated by commas.
	// The parameter secure=true turns on TLS with the system's roots.
	URL string
	// TLS, if set, turns on TLS with these roots and certificates.
	TLS *tls.Config
	// Cluster, if set, names the cluster over whose shards Migrate spreads the raw entries.
	Cluster string
}

// Store is a pool of connections to the ledger's database.
type Store struct {
	conn     driver.Conn
	options  ch.Options
	database string
	address  string
	cluster  string
}

// Open connects to the server. The database need not exist until Migrate has made it.
func Open(ctx context.Context, config Config) (*Store, error) {
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	return connect(ctx, *options, config.Cluster)
}

// New returns a Store without any I/O, for a process that must start while ClickHouse is away.
func New(config Config) (*Store, error) {
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	return newStore(*options, config.Cluster)
}

func (config Config) options() (*ch.Options, error) {
	options, err := ch.ParseDSN(config.URL)
	if err != nil {
		// A url.Error quotes the whole URL, password included.
		if _, quotes := errors.AsType[*url.Error](err); quotes {
			err = errors.New("it cannot be parsed")
		}
		return nil, fmt.Errorf("ClickHouse URL: %w; write clickhouse://USER:PASSWORD@HOST:PORT/DATABASE", err)
	}
	options.Auth.Database = cmp.Or(options.Auth.Database, defaultDatabase)
	options.TLS = cmp.Or(config.TLS, options.TLS)
	options.DialTimeout = cmp.Or(options.DialTimeout, 10*time.Second)
	options.MaxIdleConns = cmp.Or(options.MaxIdleConns, 8)
	options.MaxOpenConns = cmp.Or(options.MaxOpenConns, 32)
	return options, nil
}

func newStore(options ch.Options, cluster string) (*Store, error) {
	s := &Store{options: options, database: options.Auth.Database, address: strings.Join(options.Addr, ","), cluster: cluster}
	var err error
	if s.conn, err = ch.Open(&options); err != nil {
		return nil, fmt.Errorf("ClickHouse at %s: %w", s.address, err)
	}
	return s, nil
}

func connect(ctx context.Context, options ch.Options, cluster string) (*Store, error) {
	s, err := newStore(options, cluster)
	if err != nil {
		return nil, err
	}
	if err := s.conn.Ping(ctx); err != nil && !hasCode(err, codeUnknownDatabase) {
		return nil, errors.Join(fmt.Errorf("cannot reach ClickHouse at %s: %w", s.address, err), s.conn.Close())
	}
	return s, nil
}

// Close ends the connections.
func (s *Store) Close() error { return s.conn.Close() }

// Conn is the connection, for packages that own tables of their own. They write through Insert.
func (s *Store) Conn() driver.Conn { return s.conn }

// ID names this copy of the ledger. An emptied database gets a new one, and with it a new consumer
// group, so that the offsets of an earlier copy never stand for entries that this one lacks.
func (s *Store) ID(ctx context.Context) (string, error) {
	var id string
	err := s.conn.QueryRow(ctx,
		`SELECT toString(uuid) FROM system.tables WHERE database = currentDatabase() AND name = 'entries'`).Scan(&id)
	return id, s.failed("read the ledger's id", err)
}

// failed names the store and what was asked of it.
func (s *Store) failed(action string, err error) error {
	switch {
	case err == nil:
		return nil
	case hasCode(err, codeUnknownDatabase):
		return fmt.Errorf("ClickHouse at %s has no database %q yet: start a recorder, which creates it", s.address, s.database)
	}
	return fmt.Errorf("ClickHouse at %s: %s: %w", s.address, action, err)
}

func hasCode(err error, code int32) bool {
	exception, ok := errors.AsType[*ch.Exception](err)
	return ok && exception.Code == code
}

// each runs a query and calls visit after scanning each row into the given variables.
func (s *Store) each(ctx context.Context, query string, args, into []any, visit func() error) error {
	rows, err := s.conn.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return rows.Err()
}
