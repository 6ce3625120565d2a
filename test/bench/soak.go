package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"quotaledger/internal/bench"
	"quotaledger/internal/config"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/reconcile"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	shortestSoak = 3 * time.Minute
	// soakSpans counts the first, in which leases and heaps grow, and which is left out of the trends.
	soakSpans = 10
	// ticketLife lets the keys of tickets expire within the shortest soak. A ticket lasts at least as long as its slot's hold.
	ticketLife = time.Minute

	// The loads come at fixed rates, so that each span has the same work.
	soakTenants = 1000
	// mostRefused is the share of the checks that may be degraded or refused. With more, the spans are not alike.
	mostRefused = 0.01
	// A keyed check and a settlement each add a tally. They go to a few tenants, on whom any rereading soon shows.
	busyTenants, busyRate, busyPrefix = 10, 200, "busy-"
)

const soakPolicy = reservePolicy + `      rate: {rate: ` + roomyRate + `}
      daily: {quota: 1000000000000/day}
`

// Each figure may grow by a factor, and by so much that small numbers do not fail on noise.
var (
	megabytesBound = bound{1.25, 20}
	countBound     = bound{1.25, 8}
	keysBound      = bound{1.25, 2000}
	millisBound    = bound{2, 20}
	// A read may meet a part in which new rows have just been merged with older ones.
	rowsBound    = bound{1.5, 16_384}
	secondsBound = bound{2, 0.5}
)

// soaker is a soak under way.
type soaker struct {
	*rig
	settled reservations
	// spans holds when the loads ran.
	spans   []policy.Window
	allowed int64
	// irregular counts the checks that were degraded or refused.
	irregular float64
	// reconciler and sums last through the soak, as those of a process do.
	reconciler *reconcile.Reconciler
	sums       *clickhouse.RunningSums
	busy       []clickhouse.CounterEpoch
	trends     trends
}

// soak keeps a steady load of batches, keyed checks and settled reservations on the system. After each span it reads
// what the processes and Redis hold, and what a statement and a repair cost. It fails if any of those has grown.
func soak(ctx context.Context, o options) error {
	if o.soak < shortestSoak {
		return fmt.Errorf("-soak must be at least %s, or nothing settles", shortestSoak)
	}
	span := o.soak / soakSpans
	// Every span has seals and true ups.
	o.tune = func(c *config.Config) {
		c.Reconciler.SealEvery, c.Enforcer.TicketLife = min(sealPeriod, span/2), ticketLife
	}
	return withRig(ctx, o, soakPolicy, func(r *rig) error {
		log, err := r.stores.Kafka(ctx)
		if err != nil {
			return err
		}
		s := &soaker{rig: r, sums: clickhouse.NewRunningSums(r.ledger)}
		s.reconciler = reconcile.New(reconcile.Config{
			Counters: r.counters, Ledger: s.sums, Publish: log.PublishOperations, Log: slog.New(slog.DiscardHandler), SealEvery: time.Hour,
		})
		for i := 0; i < soakSpans && err == nil; i++ {
			err = s.runSpan(ctx, span)
		}
		if s.trends.print(); err != nil {
			return err
		}
		if s.irregular > mostRefused*float64(s.allowed) {
			return fmt.Errorf("%.0f checks were degraded or refused; lower -soak-rate to what this machine can serve", s.irregular)
		}
		for _, figure := range []string{"ms of a statement", "ms of a repair pass"} {
			early, late := s.trends.named(figure).ends()
			o.ratio(fmt.Sprintf("%s at the end of a soak of %s, against its start", strings.TrimPrefix(figure, "ms of "), o.soak), late, early, "ms", 2)
		}
		return errors.Join(s.trends.check(), r.auditUsed(ctx, "spend", s.settled.spent.Load()), r.auditUsed(ctx, "daily", s.allowed))
	})
}

func keyedCheck(ctx context.Context, conn *grpc.ClientConn, _ int, nextTenant func() string) (bench.Counts, error) {
	decision, err := quotaledgerv1.NewEnforcerClient(conn).Check(ctx, &quotaledgerv1.CheckRequest{Tenant: nextTenant(), IdempotencyKey: rand.Text()})
	return bench.CountOf(decision), err
}

func (s *soaker) busyLoad(call bench.Call, length time.Duration) bench.Load {
	load := s.load(bench.Check, busyTenants)
	load.Call, load.Prefix, load.Rate, load.Duration = call, busyPrefix, busyRate, length
	return load
}

// sendAll sends loads side by side, and waits until the ledger has them.
func (s *soaker) sendAll(ctx context.Context, loads ...bench.Load) (heard bench.Counts, err error) {
	results := make([]*bench.Result, len(loads))
	var group errgroup.Group
	for i, load := range loads {
		group.Go(func() (err error) { results[i], err = s.send(ctx, load); return err })
	}
	if err := group.Wait(); err != nil {
		return heard, err
	}
	for _, result := range results {
		heard.Add(result.Counts)
	}
	s.allowed += heard.Allowed
	return heard, s.awaitLedger(ctx)
}

func (s *soaker) runSpan(ctx context.Context, length time.Duration) error {
	batches := s.load(bench.Batch, soakTenants)
	batches.BatchSize, batches.Rate, batches.Duration = 500, s.soakRate, length
	began := time.Now()
	s.spans = append(s.spans, policy.Window{Start: policy.InstantOf(began), End: policy.InstantOf(began.Add(length))})
	before, err := s.cpu()
	if err != nil {
		return err
	}
	heard, err := s.sendAll(ctx, batches, s.busyLoad(keyedCheck, length), s.busyLoad(s.settled.call, length))
	if err != nil {
		return err
	}
	after, err := s.cpu()
	if err != nil {
		return err
	}
	s.trends.add("checks so far", float64(s.allowed), unbounded)
	for _, name := range slices.DeleteFunc(slices.Clone(processNames), func(name string) bool { return name == "api" }) {
		s.trends.add("CPU seconds of "+name, after.since(before)[name].Seconds(), secondsBound)
	}
	if err := errors.Join(s.readHeld(), s.readKeys()); err != nil {
		return err
	}
	degraded, err := s.audit(ctx, began, heard)
	irregular := float64(degraded) + float64(heard.Unavailable)
	s.irregular += irregular
	s.trends.add("checks degraded or refused", irregular, unbounded)
	return errors.Join(err, s.readCosts(ctx))
}

func (s *soaker) readHeld() error {
	for _, process := range []struct {
		name string
		*server
	}{{"the enforcer", s.enforcers[0]}, {"the other roles", s.back}} {
		f, err := process.footprint()
		if err != nil {
			return err
		}
		s.trends.add("MB of "+process.name, f.megabytes, megabytesBound)
		s.trends.add("goroutines of "+process.name, f.goroutines, countBound)
		s.trends.add("files of "+process.name, f.files, countBound)
	}
	return nil
}

// readKeys leaves out the keys that Redis must still have for recent calls, since those last longer than a span.
// A key that is kept past its time still shows.
func (s *soaker) readKeys() error {
	_, err := s.redisBytes()
	keys, keysErr := s.redisFigure("keyspace", "keys=")
	expiring, expiringErr := s.redisFigure("keyspace", "expires=")
	recent := s.callsWithin(counter.KeyLife) + s.callsWithin(ticketLife+counter.Linger)
	s.trends.add("Redis keys, less those of recent idempotency keys and tickets", max(0, float64(keys)-recent), keysBound)
	s.trends.add("Redis keys that never expire", float64(keys-expiring), keysBound)
	return errors.Join(err, keysErr, expiringErr)
}

// callsWithin returns how many calls each of the busy loads has made lately.
func (s *soaker) callsWithin(life time.Duration) (calls float64) {
	since := policy.InstantOf(time.Now().Add(-life))
	for _, span := range s.spans {
		calls += busyRate * max(0, span.End.Sub(max(span.Start, since)).Seconds())
	}
	return calls
}

func (s *soaker) readCosts(ctx context.Context) error {
	statement := func(ctx context.Context) error {
		var used int64
		return s.ledger.Conn().QueryRow(ctx, `SELECT used FROM statements WHERE tenant = 'bench-500'`).Scan(&used)
	}
	if err := s.cheapest(ctx, "a statement", func() error { return nil }, statement); err != nil {
		return err
	}
	open, err := s.ledger.OpenWindows(ctx, policy.InstantOf(time.Now()))
	if err != nil {
		return err
	}
	s.busy = nil
	for _, a := range slices.DeleteFunc(open, func(a ledger.AccountWindow) bool { return !strings.HasPrefix(a.Tenant, busyPrefix) }) {
		s.busy = append(s.busy, clickhouse.CounterEpoch{AccountWindow: a})
	}
	// A reconciler reads every few seconds, so this one first catches up with the span.
	return s.cheapest(ctx, "a repair pass", func() error {
		if err := s.repair(ctx); err != nil {
			return err
		}
		_, err := s.sendAll(ctx, s.busyLoad(s.settled.call, 100*time.Millisecond))
		return err
	}, s.repair)
}

// repair is a pass, and the reads for a true up of every busy account.
func (s *soaker) repair(ctx context.Context) error {
	if err := s.reconciler.Pass(ctx); err != nil {
		return err
	}
	_, err := s.sums.Totals(ctx, s.stores.Config.Region, s.busy)
	return err
}

// cheapest notes the least time and rows of several runs of a read, since merges and repairs go on beside them.
func (s *soaker) cheapest(ctx context.Context, name string, prepare func() error, read func(context.Context) error) error {
	var times []float64
	var rows []uint64
	for range 3 {
		if err := prepare(); err != nil {
			return err
		}
		var count atomic.Uint64
		began := time.Now()
		if err := read(ch.Context(ctx, ch.WithProgress(func(p *ch.Progress) { count.Add(p.Rows) }))); err != nil {
			return err
		}
		times, rows = append(times, millis(time.Since(began))), append(rows, count.Load())
	}
	s.trends.add("ms of "+name, slices.Min(times), millisBound)
	s.trends.add("rows of "+name, float64(slices.Min(rows)), rowsBound)
	return nil
}
