package reconcile_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"golang.org/x/sync/errgroup"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/reconcile"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

// bulk is a proven Redis and a ledger whose tallies are written by SQL, many at a time.
type bulk struct {
	testing.TB
	counters *counter.Redis
	store    *clickhouse.Store
	written  int
}

func newBulk(tb testing.TB) *bulk {
	tb.Helper()
	b := &bulk{TB: tb, store: ledgertest.Store(tb)}
	var err error
	b.counters, err = counter.Open(tb.Context(), counter.Config{URL: storetest.Redis(tb).URL})
	b.check(err)
	tb.Cleanup(func() { b.check(b.counters.Close()) })
	begun, err := b.counters.BeginProof(tb.Context(), "assumed")
	b.check(err)
	_, err = b.counters.FinishProof(tb.Context(), begun)
	b.check(err)
	return b
}

func (b *bulk) check(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bulk) config() reconcile.Config {
	return reconcile.Config{
		Counters: b.counters, Ledger: clickhouse.NewRunningSums(b.store), Log: slog.New(slog.DiscardHandler), Interval: time.Hour,
		Publish: func(context.Context, ...*ledgerv1.Operation) error { return nil },
	}
}

// settle stores settlements of one unit, under random keys, that were recorded some time ago. tenant is an expression of `number`.
func (b *bulk) settle(count int, tenant string, ago time.Duration) {
	b.Helper()
	b.check(b.store.Conn().Exec(b.Context(), fmt.Sprintf(`
		INSERT INTO tallies (fold_day, day, tenant, limit_name, window_start, window_end, name, precedence, region, spent, quota, inserted_at)
		SELECT today(), today(), %s, 'total', toDateTime64(0, 6, 'UTC'), fromUnixTimestamp64Micro(toInt64(%d)), concat('ticket:', hex(sipHash64(number))),
			1, 'default', 1, 100, now64(6) - %d
		FROM numbers(%d, %d)`, tenant, policy.Forever, int(ago.Seconds()), b.written, count)))
	b.written += count
}

// rowsOfRepairs returns the rows that ClickHouse reads for 20 new settlements on an account that has had some
// number of them: for a reconciler's raise, seal and true up, a writer's repair, and the read for a position.
func rowsOfRepairs(tb testing.TB, settlements int) uint64 {
	tb.Helper()
	b := newBulk(tb)
	b.settle(settlements, "'acme'", time.Hour)
	b.check(b.store.Conn().Exec(b.Context(), "SYSTEM STOP MERGES tallies")) // So that both sizes are measured with the same parts.
	// The database passes to another test.
	defer func() { b.check(b.store.Conn().Exec(b.Context(), "SYSTEM START MERGES tallies")) }()
	config, writers := b.config(), b.config()
	config.SealEvery = time.Microsecond
	r, positions := reconcile.New(config), clickhouse.NewRunningSums(b.store)
	var rows atomic.Uint64
	ctx := ch.Context(b.Context(), ch.WithProgress(func(p *ch.Progress) { rows.Add(p.Rows) }))
	repair := func() {
		b.check(r.Pass(ctx))
		b.check(r.Pass(ctx))
		_, err := reconcile.NewWriteRepair(writers, []ledger.AccountWindow{acme}, false).Step(ctx)
		b.check(err)
		_, err = positions.Recorded(ctx, "default", []ledger.Account{acme.Account})
		b.check(err)
	}
	// With the watermark ahead, a counter's true up follows its seal at once.
	b.check(b.store.RaiseWatermark(ctx, "default", policy.InstantOf(time.Now().Add(25*time.Second))))
	repair()
	repair()
	b.settle(20, "'acme'", 0)
	rows.Store(0)
	seals := r.Stats().Seals
	repair()
	states, err := b.counters.Read(ctx, []ledger.AccountWindow{acme})
	if b.check(err); states[0].Used() != int64(settlements+20) || r.Stats().Seals == seals {
		tb.Fatalf("after %d settlements and 20, the counter is %+v, and the reconciler has %+v", settlements, states[0], r.Stats())
	}
	return rows.Load()
}

func TestARepairReadsOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	if few, many := rowsOfRepairs(t, 1000), rowsOfRepairs(t, 50_000); many > 2*few {
		t.Errorf("repairs read %d rows after 1,000 settlements, and %d after 50,000", few, many)
	}
}

func BenchmarkRowsOfRepairs(b *testing.B) {
	for _, settlements := range []int{1000, 1_000_000} {
		b.Run(fmt.Sprint("settlements=", settlements), func(b *testing.B) {
			var rows uint64
			for b.Loop() {
				rows = rowsOfRepairs(b, settlements)
			}
			b.ReportMetric(float64(rows), "rows")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkReconcilers has each of 20,000 accounts raised once in an operation.
func BenchmarkReconcilers(b *testing.B) {
	const accounts = 20_000
	for _, count := range []int{1, 2} {
		b.Run(fmt.Sprint("reconcilers=", count), func(b *testing.B) {
			stores := newBulk(b)
			var reconcilers []*reconcile.Reconciler
			for range count {
				config := stores.config()
				config.Join, config.SealEvery = stores.counters.Join, time.Hour
				reconcilers = append(reconcilers, reconcile.New(config))
				stores.check(reconcilers[len(reconcilers)-1].Pass(b.Context()))
			}
			var operations uint64
			for b.Loop() {
				b.StopTimer()
				stores.settle(accounts, fmt.Sprintf("toString(number %% %d)", accounts), 0)
				b.StartTimer()
				var passes errgroup.Group
				for _, r := range reconcilers {
					passes.Go(func() error { return r.Pass(b.Context()) })
				}
				stores.check(passes.Wait())
				operations++
			}
			var raises, most uint64
			for _, r := range reconcilers {
				raises, most = raises+r.Stats().Raises, max(most, r.Stats().Raises)
			}
			if raises != operations*accounts {
				b.Fatalf("%d raises in %d operations", raises, operations)
			}
			b.ReportMetric(float64(raises)/b.Elapsed().Seconds(), "accounts/s")
			b.ReportMetric(float64(most)/float64(raises), "largest-share")
		})
	}
}
