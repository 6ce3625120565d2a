package inforce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"quotaledger/billing"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/reconcile"
)

const (
	// longestWait bounds the whole step. Of that, Redis has redisWait for its first answer, and the recorder recorderWait.
	longestWait  = 10 * time.Second
	redisWait    = 2 * time.Second
	recorderWait = 5 * time.Second
	// stepEvery is the pause between two tries of a repair that has to wait.
	stepEvery = 200 * time.Millisecond
	// writeSpan is how far back a write's entries are looked for. A reconciler has had the time for any earlier ones.
	writeSpan = 5 * time.Minute
)

var (
	errUnrecorded = errors.New("no recorder has stored it")
	errBehind     = errors.New("its counters wait for a proof of Redis, or for the watermark")
)

// Repairer waits until the ledger has a write, and then repairs the region's counters as a reconciler would.
// It is safe for concurrent use.
type Repairer struct {
	Kafka  *kafka.Log
	Store  *clickhouse.Store
	Biller *billing.Biller
	// Reconcile must have a History, its CatchUp and a Log.
	Reconcile reconcile.Config
}

// Await is a Hook.
func (r *Repairer) Await(ctx context.Context, w Write) (warning string) {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	if err := r.await(ctx, w); err != nil {
		return fmt.Sprintf("%s at enforcers, and will be without another write: %v", NotYet, err)
	}
	return ""
}

func (r *Repairer) await(ctx context.Context, w Write) error {
	if err := r.awaitRecorder(ctx); err != nil {
		return err
	}
	if err := r.Reconcile.CatchUp(ctx); err != nil {
		return err
	}
	var tenants []string
	if len(w.Tenants) > 0 {
		tenants = append([]string{""}, w.Tenants...) // Limits across tenants are those of the tenant "".
	}
	if w.Backdated {
		if err := r.Biller.RestateRecords(ctx, w.Tenants); err != nil {
			return fmt.Errorf("earlier usage is left for a biller to restate: %w", err)
		}
	}
	accounts, err := tables.Of(r.Store).Written(ctx, writeSpan, tenants)
	if err != nil {
		return err
	}
	if w.Backdated {
		accounts = append(accounts, r.granted(w.Tenants)...)
	}
	for repair := reconcile.NewWriteRepair(r.Reconcile, accounts, w.Backdated); ; {
		if done, err := repair.Step(ctx); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return errBehind
		case <-time.After(stepEvery):
		}
	}
}

// granted lists the accounts whose lasting grants were made or voided lately. Their credit changes even if no usage was restated.
func (r *Repairer) granted(tenants []string) (accounts []ledger.AccountWindow) {
	for _, tenant := range tenants {
		for _, g := range r.Reconcile.History.Grants(tenant) {
			if g.Voided || time.Since(g.Made.Time()) < writeSpan {
				accounts = append(accounts, ledger.AccountWindow{Account: ledger.Account{Tenant: tenant, Limit: g.Limit, Subject: g.Subject}})
			}
		}
	}
	return accounts
}

// awaitRecorder returns once the ledger has all that the log has now. It asks Redis first, since without that the wait is of no use.
func (r *Repairer) awaitRecorder(ctx context.Context) error {
	asking, cancel := context.WithTimeout(ctx, redisWait)
	defer cancel()
	if _, err := r.Reconcile.Counters.Time(asking); err != nil {
		return err
	}
	offsets, err := recorder.OffsetsOn(ctx, r.Kafka, r.Store)
	if err != nil {
		return err
	}
	defer offsets.Close()
	recorded, err := offsets.Await(ctx, recorderWait)
	if err == nil && !recorded {
		return errUnrecorded
	}
	return err
}
