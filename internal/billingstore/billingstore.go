// Package billingstore lists what a biller's passes, adjustments, restatements and voids need of ClickHouse and Kafka.
// The billing simulator supplies the same from memory, and stops a biller at any of these calls.
package billingstore

import (
	"context"

	"quotaledger/billing/books"
	"quotaledger/internal/alert"
	"quotaledger/internal/balances"
	"quotaledger/internal/restate"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/event"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Replace gives a new *billing.Biller other stores in place of those of its config. Package billing sets it,
// so that it need export nothing for this.
var Replace func(biller any, replace func(configured Stores) Stores)

// Stores is one biller's access to them.
type Stores struct {
	Books  Books
	Ledger Ledger
	Credit balances.Ledger
	// Entries reads what restatements and voids need, and NewLog writes them and expiries.
	Entries restate.Ledger
	NewLog  func() restate.Log
	// OpenAdjusting returns the log for the adjustment that has a tenant and an id.
	OpenAdjusting func(ctx context.Context, log *kafka.Log, tenant, id string) (Adjusting, error)
	// TakeTurn fences every other biller, and returns once Books holds all that they emitted.
	TakeTurn func(context.Context) (Turn, error)
	// Watched is what the biller looks at between closes. Without it, only closes raise alerts.
	Watched *books.Books
	// Now reads ClickHouse's clock.
	Now func(context.Context) (policy.Instant, error)
}

// Books is a part of books.Books, which describes each method.
type Books interface {
	Progress(ctx context.Context) (books.Progress, error)
	Resume(ctx context.Context, last books.Progress) (since, until books.Progress, err error)
	SaveProgress(ctx context.Context, p books.Progress) error

	ChangedWindows(ctx context.Context, since, until books.Progress, visit func(books.ChangedWindow) error) error
	Statements(ctx context.Context, windows []ledger.AccountWindow) (books.Statements, error)
	Overtaken(ctx context.Context, windows []ledger.AccountWindow) (map[ledger.AccountWindow]bool, error)
	Alerts(ctx context.Context, windows []ledger.AccountWindow) (map[ledger.AccountWindow][]alert.Raised, error)
	TopUps(ctx context.Context, windows []ledger.AccountWindow) (map[ledger.AccountWindow][]alert.TopUp, error)

	Changes(ctx context.Context, since policy.Instant, visit func(books.Change)) error
	ActiveTenants(ctx context.Context, since policy.Instant, visit func(tenant string)) error
	Chains(ctx context.Context, tenants []string) (map[string]books.Chain, error)
	PostingsAfter(ctx context.Context, tenants []string, after policy.Instant, visit func(books.Posted) error) error
	Entered(ctx context.Context, tenants []string, since policy.Instant, visit func(books.Adjustment)) error
	Repaid(ctx context.Context, tenants []string, after policy.Instant) (map[books.Opening]int64, error)
	Usage(ctx context.Context, tenants []string, span policy.Window, visit func(books.DayUsage) error) error

	Adjustment(ctx context.Context, tenant, id string) (*books.Adjustment, error)
	AdjustedSubject(ctx context.Context, a books.Adjustment) (subject string, found bool, err error)
}

// Ledger is a part of clickhouse.Store, which describes each method.
type Ledger interface {
	CompleteUpTo(ctx context.Context) (policy.Instant, error)
	Watermarks(ctx context.Context) ([]clickhouse.RegionWatermark, error)
	OpenStreams(ctx context.Context, named ...string) ([]ledger.Stream, error)
	Usage(ctx context.Context, accounts []ledger.AccountWindow) ([][]ledger.Usage, error)
}

// Adjusting is the log, as one adjustment sees it.
type Adjusting interface {
	// Unrecorded returns the tenant's adjustments, voids and restatements that the log has got since the last call.
	// Of those with one id, the one that counts comes first. The first call returns those that Books may lack.
	Unrecorded(ctx context.Context) ([]*ledgerv1.Entry, error)
	// Append writes the entries as a stream of their own, and does not wait for a recorder.
	Append(ctx context.Context, region string, entries ...*ledgerv1.Entry) error
	Close()
}

// Turn is the right to emit events. After any error it is over, and must be closed.
type Turn interface {
	// Emit commits the events together, and returns once Books holds them.
	Emit(ctx context.Context, events []event.Event) error
	Close()
}
