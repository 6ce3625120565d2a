// Package ledger defines what the log records and what follows from it: accounts, entries, tallies
// and statements. It does no I/O; the packages below it each hold one store.
package ledger
