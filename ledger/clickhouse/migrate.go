package clickhouse

import (
	"context"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	ch "github.com/ClickHouse/clickhouse-go/v2"

	schema "quotaledger/schemas/clickhouse"
)

const createMigrations = `CREATE TABLE IF NOT EXISTS migrations (
	name String, applied_at DateTime('UTC') DEFAULT now()
) ENGINE = ReplacingMergeTree ORDER BY name`

const codeUnknownTable = 60

var (
	statementEnd = regexp.MustCompile(`;[ \t]*(\r?\n|$)`)
	commentLine  = regexp.MustCompile(`(?m)^\s*--.*$`)
	plainEngine  = regexp.MustCompile(`ENGINE = (\w*MergeTree)`)
)

// layout is where the migrations put the ledger's tables.
type layout struct {
	replicated bool
	// shards is nil for a ledger that has every table in its own database.
	shards *shards
}

// Migrate creates the database and applies the migrations that it lacks. Any number of processes
// may do so at once, since every statement can be repeated. It refuses a database that a newer
// release has migrated.
func (s *Store) Migrate(ctx context.Context) error {
	replicated, err := s.prepareDatabase(ctx)
	if err != nil {
		return err
	}
	if replicated {
		if err := s.refuseShards(ctx); err != nil {
			return err
		}
	}
	l := layout{replicated: replicated}
	if l.shards, err = s.findShards(ctx); err != nil {
		return err
	}
	if err := s.run(ctx, createMigrations, l); err != nil {
		return s.failed("create the table of migrations", err)
	}
	pending, err := s.PendingMigrations(ctx)
	if err != nil {
		return err
	}
	for _, name := range pending {
		if err := s.apply(ctx, name, l); err != nil {
			return s.failed("apply migration "+name, err)
		}
	}
	return nil
}

// PendingMigrations returns those that Migrate would apply, in order. It fails if a newer release has applied others.
func (s *Store) PendingMigrations(ctx context.Context) ([]string, error) {
	var applied []string
	err := s.conn.QueryRow(ctx, `SELECT groupUniqArray(name) FROM migrations`).Scan(&applied)
	if err != nil && !hasCode(err, codeUnknownDatabase) && !hasCode(err, codeUnknownTable) {
		return nil, s.failed("read the applied migrations", err)
	}
	names, err := fs.Glob(schema.Migrations, "*.sql")
	if err != nil {
		return nil, err
	}
	for _, name := range applied {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("ClickHouse at %s: a newer release has applied migration %s to database %q; upgrade quotaledger", s.address, name, s.database)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(applied, name) }), nil
}

// prepareDatabase creates the database, and reports whether its tables are to be replicated.
func (s *Store) prepareDatabase(ctx context.Context) (replicated bool, err error) {
	if err := s.createDatabase(ctx); err != nil {
		return false, s.failed("create database "+s.database, err)
	}
	var engine string
	err = s.conn.QueryRow(ctx, `SELECT engine FROM system.databases WHERE name = currentDatabase()`).Scan(&engine)
	return engine == "Replicated", s.failed("read the database's engine", err)
}

// createDatabase leaves an existing database alone, so a user without the right to create one can migrate.
func (s *Store) createDatabase(ctx context.Context) error {
	if err := s.conn.Ping(ctx); !hasCode(err, codeUnknownDatabase) {
		return err
	}
	options := s.options
	options.Auth.Database = "system"
	conn, err := ch.Open(&options)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return conn.Exec(ctx, `CREATE DATABASE IF NOT EXISTS {name:Identifier}`, ch.Named("name", s.database))
}

func (s *Store) apply(ctx context.Context, name string, l layout) error {
	script, err := fs.ReadFile(schema.Migrations, name)
	if err != nil {
		return err
	}
	if err := s.run(ctx, string(script), l); err != nil {
		return err
	}
	return s.Insert(ctx, "migrations (name)", [][]any{{name}})
}

// refuseShards stops a ledger whose views would each see only one shard's part of an account.
func (s *Store) refuseShards(ctx context.Context) error {
	var shards uint64
	if err := s.conn.QueryRow(ctx, `SELECT uniqExact(shard_num) FROM system.clusters WHERE cluster = currentDatabase()`).Scan(&shards); err != nil {
		return s.failed("count the database's shards", err)
	}
	if shards > 1 {
		return fmt.Errorf("ClickHouse at %s: database %q has %d shards, and most tables need every row on each server; give it one shard, with any number of replicas, and set clickhouse_cluster to shard the entries", s.address, s.database, shards)
	}
	return nil
}

func engineFor(statement string, replicated bool) string {
	if replicated {
		return plainEngine.ReplaceAllString(statement, "ENGINE = Replicated$1")
	}
	return statement
}

func statementsOf(script string) (statements []string) {
	for _, statement := range statementEnd.Split(commentLine.ReplaceAllString(script, ""), -1) {
		if statement = strings.TrimSpace(statement); statement != "" {
			statements = append(statements, statement)
		}
	}
	return statements
}

func (s *Store) run(ctx context.Context, script string, l layout) error {
	for _, statement := range statementsOf(script) {
		var err error
		if table := shardedTable.FindStringSubmatch(statement); table != nil && l.shards != nil {
			err = s.createSharded(ctx, l.shards, table[1], statement)
		} else {
			err = s.conn.Exec(ctx, engineFor(statement, l.replicated))
		}
		if err != nil {
			first, _, _ := strings.Cut(statement, "\n")
			return fmt.Errorf("%s: %w", first, err)
		}
	}
	return nil
}
