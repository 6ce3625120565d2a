// Package clickhouse holds the migrations that build quotaledger's tables and views.
//
// A migration is a file NNN_name.sql. Its statements end with a semicolon at the end of a line, and
// each must be safe to run twice, because several processes may start at once. Names are not
// qualified: they belong to the database in the URL. Table engines are of the plain MergeTree
// family, which the migrator swaps for their replicated forms in a Replicated database.
//
// Write a change to `entries`, `entry_charges` or `tenant_entries` as for one server. On a sharded ledger the
// migrator runs it on each shard, and gives the Distributed table the same columns.
package clickhouse

import "embed"

// Migrations are applied in the order of their numbers.
//
//go:embed *.sql
var Migrations embed.FS
