package tenants

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
)

const (
	// recordedWait is how long the recorders have to store what Kafka holds.
	recordedWait = 5 * time.Second
	// ledgerWait bounds that wait and the query together.
	ledgerWait = 10 * time.Second
)

// Ledger tells which tenants have usage or a close, and so must keep their calendar so far.
type Ledger struct {
	Store  *clickhouse.Store
	Kafka  kafka.Config
	Logger *slog.Logger
}

// Unused returns a Changes.Unused for one set of changes. It reads the first tenant that it is asked about
// alone, and all tenants at once if it is asked about another. If it cannot tell, it logs why.
// A nil Ledger can tell of no tenant.
func (l *Ledger) Unused(ctx context.Context) func(tenant string) bool {
	var only string
	var used map[string]bool
	var err error
	return func(tenant string) bool {
		if l == nil {
			return false
		}
		if first := used == nil; err == nil && (first || only != "" && only != tenant) {
			if only = ""; first {
				only = tenant
			}
			if used, err = l.read(ctx, only); err != nil {
				l.Logger.Warn("cannot tell whether a tenant has usage, so a new time zone or billing day waits for the period's end", "cause", err)
			}
		}
		return err == nil && !used[tenant]
	}
}

func (l *Ledger) read(ctx context.Context, only string) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, ledgerWait)
	defer cancel()
	if recorded, err := l.awaitRecorders(ctx); err != nil {
		return nil, err
	} else if !recorded {
		return nil, errors.New("the recorders are behind")
	}
	return tables.Of(l.Store).UsedTenants(ctx, only)
}

// awaitRecorders reports whether the ledger soon has all that was sent before the call.
func (l *Ledger) awaitRecorders(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, ledgerWait)
	defer cancel()
	offsets, err := recorder.NewOffsets(ctx, l.Kafka, l.Store)
	if err != nil {
		return false, err
	}
	defer offsets.Close()
	return offsets.Await(ctx, recordedWait)
}
