package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"quotaledger/internal/tables/chsql"
)

// shardSuffix makes the name of each shard's database from that of the ledger's.
const shardSuffix = "_shard"

// shardedChange finds a statement's verb, if it is about one of the three tables that grow with every call.
// All other tables stay in the ledger's database.
var shardedChange = regexp.MustCompile(
	`(?i)^(CREATE|ALTER|OPTIMIZE|TRUNCATE|DROP|RENAME|EXCHANGE|DELETE|UPDATE)\s+(?:TABLES?\s+|FROM\s+|INDEX\s.*?\sON\s+)?` +
		`(?:IF\s+(?:NOT\s+)?EXISTS\s+)?["\x60]?(entries|entry_charges|tenant_entries)\b`)

// shards is the cluster that holds a ledger's raw entries.
type shards struct {
	servers []shardServer
	// description names all that decides which shard gets a row. It is the comment of the Distributed tables.
	description string
}

// shardServer is a row of system.clusters.
type shardServer struct {
	Shard   uint32
	Weight  uint32
	Replica uint32
	Host    string
	Port    uint16
	// Replicas is how many servers its shard has.
	Replicas uint64
}

// findShards returns nil for a store without a cluster. It refuses any other shards than the ledger
// was made with: a redelivered entry would miss its first copy, and count twice.
func (s *Store) findShards(ctx context.Context) (*shards, error) {
	var found *shards
	var wanted string
	if s.db().Cluster() != "" {
		found = &shards{}
		var err error
		found.servers, err = chsql.All(ctx, s.db(), "list the shards", `
			SELECT shard_num, shard_weight, replica_num, host_name, port, count() OVER (PARTITION BY shard_num)
			FROM system.clusters WHERE cluster = $1 ORDER BY shard_num, replica_num`, []any{s.db().Cluster()},
			func(r *shardServer) []any {
				return []any{&r.Shard, &r.Weight, &r.Replica, &r.Host, &r.Port, &r.Replicas}
			})
		if err != nil {
			return nil, err
		}
		var weights []uint32
		for _, server := range found.servers {
			if server.Replica == 1 {
				weights = append(weights, server.Weight)
			}
		}
		if len(weights) == 0 {
			return nil, fmt.Errorf("ClickHouse at %s has no cluster %q; clickhouse_cluster must name one of its remote_servers", s.db().Address(), s.db().Cluster())
		}
		wanted = fmt.Sprintf("cluster %s with shards of weights %v", s.db().Cluster(), weights)
		found.description = wanted
	}
	var made []string
	err := s.db().One(ctx, "read how the entries are sharded", `SELECT groupArray(if(engine = 'Distributed', comment, ''))
		FROM system.tables WHERE database = currentDatabase() AND name = 'entries'`, nil, &made)
	if err == nil && len(made) > 0 && made[0] != wanted {
		return nil, fmt.Errorf("ClickHouse at %s: database %q was made for %s, and clickhouse_cluster now gives %s; undo the change, or run `quotaledger rebuild` into a new database",
			s.db().Address(), s.db().Name(), cmp.Or(made[0], "no shards"), cmp.Or(wanted, "no shards"))
	}
	return found, err
}

// changeSharded runs a statement about a sharded table on every server of the cluster. It then gives the
// ledger's database a Distributed table in that one's place, or brings its columns up to date.
func (s *Store) changeSharded(ctx context.Context, cluster *shards, verb, table, statement string) error {
	if verb = strings.ToUpper(verb); verb == "RENAME" || verb == "EXCHANGE" || strings.HasPrefix(strings.ToUpper(statement), "DROP TABLE") {
		return fmt.Errorf("%s is sharded, and a migration cannot %s it", table, verb)
	}
	var columns []tableColumn
	for _, server := range cluster.servers {
		var err error
		if columns, err = s.runOnShard(ctx, server, table, statement); err != nil {
			return fmt.Errorf("shard %d: %w", server.Shard, err)
		}
	}
	// Rows go by tenant, so that duplicates meet and FINAL shows them once.
	err := s.db().Define(ctx, `CREATE TABLE IF NOT EXISTS `+table+` ENGINE = Distributed($1, $2, $3, cityHash64(tenant)) COMMENT $4`,
		s.db().Cluster(), s.db().Name()+shardSuffix, table, cluster.description)
	if err != nil {
		return err
	}
	return s.setColumns(ctx, table, columns)
}

// tableColumn is a column's quoted name, and its type with any default.
type tableColumn struct{ name, definition string }

func (s *Store) columnsOf(ctx context.Context, table string) ([]tableColumn, error) {
	return chsql.All(ctx, s.db(), "list the columns of "+table, `
		SELECT concat('"', name, '"'), trimRight(concat(type, ' ', default_kind, ' ', default_expression))
		FROM system.columns WHERE database = currentDatabase() AND table = $1 ORDER BY position`, []any{table},
		func(c *tableColumn) []any { return []any{&c.name, &c.definition} })
}

// setColumns alters a Distributed table to have its shards' columns. The migration's own statement will
// not do: such a table refuses indexes, settings and mutations. Nor will a new table, since ID is its UUID.
func (s *Store) setColumns(ctx context.Context, table string, wanted []tableColumn) error {
	present, err := s.columnsOf(ctx, table)
	if err != nil {
		return err
	}
	var changes []string
	for _, c := range present {
		if !slices.ContainsFunc(wanted, func(w tableColumn) bool { return w.name == c.name }) {
			changes = append(changes, "DROP COLUMN IF EXISTS "+c.name)
		}
	}
	place := "FIRST"
	for _, c := range wanted {
		if i := slices.IndexFunc(present, func(p tableColumn) bool { return p.name == c.name }); i < 0 {
			changes = append(changes, "ADD COLUMN IF NOT EXISTS "+c.name+" "+c.definition+" "+place)
		} else if present[i] != c {
			changes = append(changes, "MODIFY COLUMN "+c.name+" "+c.definition)
		}
		place = "AFTER " + c.name
	}
	if len(changes) == 0 {
		return nil
	}
	return s.db().Define(ctx, "ALTER TABLE "+table+" "+strings.Join(changes, ", "))
}

// runOnShard connects to the server itself, since ON CLUSTER would need a Keeper even without replicas.
// It returns the columns that the table then has.
func (s *Store) runOnShard(ctx context.Context, server shardServer, table, statement string) ([]tableColumn, error) {
	options := s.db().Options()
	options.Addr, options.Auth.Database = []string{net.JoinHostPort(server.Host, strconv.Itoa(int(server.Port)))}, s.db().Name()+shardSuffix
	shard, err := connect(ctx, options, "")
	if err != nil {
		return nil, err
	}
	defer func() { _ = shard.Close() }()
	replicated, err := shard.prepareDatabase(ctx)
	if err != nil {
		return nil, err
	}
	if server.Replicas > 1 && !replicated {
		return nil, fmt.Errorf("it has %d replicas, and database %q at %s would not copy rows between them; create that database with the Replicated engine",
			server.Replicas, shard.db().Name(), shard.db().Address())
	}
	if err := shard.define(ctx, statement, replicated); err != nil {
		return nil, shard.db().Failed("migrate "+table, err)
	}
	return shard.columnsOf(ctx, table)
}
