package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/reconcile"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

var (
	acme  = ledger.AccountWindow{Account: ledger.Account{Tenant: "acme", Limit: "total"}, Window: policy.Window{End: policy.Forever}}
	terms = policy.Terms{Quota: 100}
)

// region is a Redis and a ClickHouse. The test plays the enforcers, the recorder and the watermark.
type region struct {
	*testing.T
	server   *storetest.RedisStore
	counters *counter.Redis
	store    *clickhouse.Store
	main     *reconcile.Reconciler
	seq      uint64
	// stalled holds the watermark and refuses operations, as a Kafka outage does.
	stalled    bool
	operations []*ledgerv1.Operation
	// sealEvery is that of the reconcilers that are made from now on.
	sealEvery time.Duration
	// degraded marks what is recorded as admitted without Redis.
	degraded bool
}

func newRegion(t *testing.T) *region {
	t.Helper()
	t.Parallel()
	r := &region{T: t, server: storetest.Redis(t), sealEvery: time.Millisecond}
	var err error
	r.counters, err = counter.Open(t.Context(), counter.Config{URL: r.server.URL})
	r.check(err)
	r.store = ledgertest.Store(t)
	t.Cleanup(func() { r.check(r.counters.Close()) })
	// An empty Redis agrees with an empty ledger.
	begun, err := r.counters.BeginProof(t.Context(), "assumed")
	r.check(err)
	_, err = r.counters.FinishProof(t.Context(), begun)
	r.check(err)
	r.main = r.reconciler(r.counters)
	return r
}

func (r *region) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

var errStalled = errors.New("no Kafka")

func (r *region) reconciler(counters reconcile.Counters) *reconcile.Reconciler {
	return reconcile.New(reconcile.Config{
		Counters: counters, Ledger: r.store, Log: slog.New(slog.DiscardHandler), SealEvery: r.sealEvery, RegisterWait: time.Millisecond,
		Publish: func(_ context.Context, operations ...*ledgerv1.Operation) error {
			if r.stalled {
				return errStalled
			}
			r.operations = append(r.operations, operations...)
			return nil
		},
	})
}

func (r *region) now() policy.Instant {
	now, err := r.counters.Time(r.Context())
	r.check(err)
	return now
}

func (r *region) take(of ledger.AccountWindow, under policy.Terms, units int64) counter.Result {
	r.Helper()
	o, err := r.counters.Take(r.Context(), counter.Take{Claims: []counter.Claim{{AccountWindow: of, Terms: under, Need: units}}})
	r.check(err)
	return o.Results[0]
}

func (r *region) record(of ledger.AccountWindow, under policy.Terms, epoch ledger.Epoch, units, granted int64) {
	r.Helper()
	r.seq++
	now := r.now()
	charge := ledger.NewCharge(of, policy.DayOf(now.Time()), "requests", under)
	charge.Units, charge.Granted, charge.Epoch, charge.Approximate = units, granted, uint64(epoch), r.degraded
	charge.Tally = ledger.NamedTally(ledger.ByAdjustment, fmt.Sprint(r.seq), units)
	r.check(r.store.Record(r.Context(), []clickhouse.Delivery{{SentAt: now.Time(), Entry: &ledgerv1.Entry{
		Format: ledger.Format, Stream: "s", Seq: r.seq, TimeUs: int64(now), Region: "default", Tenant: of.Tenant,
		Charges: []*ledgerv1.Charge{charge}, Body: &ledgerv1.Entry_Adjustment{Adjustment: &ledgerv1.Adjustment{Id: fmt.Sprint(r.seq)}},
	}}}))
}

// spend takes units and records them.
func (r *region) spend(units int64) {
	r.record(acme, terms, r.take(acme, terms, units).Epoch, units, 0)
}

func (r *region) state(of ledger.AccountWindow) counter.State {
	states, err := r.counters.Read(r.Context(), []ledger.AccountWindow{of})
	r.check(err)
	return states[0]
}

func (r *region) proven() bool {
	proven, err := r.counters.Proven(r.Context())
	r.check(err)
	return proven
}

func (r *region) pass(by *reconcile.Reconciler) {
	r.Helper()
	if !r.stalled {
		r.check(r.store.RaiseWatermark(r.Context(), "default", r.now()))
	}
	if err := by.Pass(r.Context()); !errors.Is(err, errStalled) {
		r.check(err)
	}
}

func (r *region) passUntil(by *reconcile.Reconciler, what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("never %s; the counter is %+v", what, r.state(acme))
		}
		r.pass(by)
	}
}

func (r *region) healsTo(used int64) {
	r.Helper()
	r.passUntil(r.main, fmt.Sprint("healed to ", used), func() bool { s := r.state(acme); return r.proven() && s.Used() == used })
}

// passPastAGrant makes passes for as long as a true up or a proof would need with Kafka up.
func (r *region) passPastAGrant() {
	r.pass(r.main)
	end := r.now().Add(counter.GrantLife)
	r.passUntil(r.main, "passed a grant's life", func() bool { return r.now() > end })
	r.pass(r.main)
}

func (r *region) flush() {
	client := redis.NewClient(&redis.Options{Addr: r.server.Addr})
	r.check(errors.Join(client.FlushAll(r.Context()).Err(), client.Close()))
}

func (r *region) wantOperations(want string) {
	r.Helper()
	var got string
	for _, o := range r.operations {
		if repair := o.GetRepair(); repair != nil {
			got += fmt.Sprintf("%s %d to %d; ", repair.GetKind(), repair.GetUsedBefore(), repair.GetUsedAfter())
		} else {
			got += fmt.Sprintf("proof of %d; ", o.GetProof().GetCounters())
		}
	}
	if got != want {
		r.Errorf("operations are %q, want %q", got, want)
	}
}

func TestLeakedUnitsReturnAndThenAllIsQuiet(t *testing.T) {
	r := newRegion(t)
	r.spend(7)
	r.take(acme, terms, 5)
	r.healsTo(7)
	r.passUntil(r.main, "idle", func() bool {
		before := r.state(acme)
		r.pass(r.main)
		return before.Stage == counter.Idle && r.state(acme) == before
	})
	// This take timed out long ago, and runs only now.
	r.take(acme, terms, 3)
	r.healsTo(7)
	r.wantOperations("REPAIR_KIND_TRUE_UP 12 to 7; REPAIR_KIND_TRUE_UP 10 to 7; ")
}

func TestRaisingNeverWaitsAndFreeingUnspentUnitsAlwaysDoes(t *testing.T) {
	r := newRegion(t)
	r.stalled = true
	r.record(acme, terms, 0, 30, 50)
	r.pass(r.main)
	got := r.take(acme, terms, 10)
	if got.Used != 40 || got.Cap != 150 {
		t.Errorf("after an import of 30 and a top-up of 50, a take of 10 got %+v", got)
	}
	r.passPastAGrant()
	if s := r.state(acme); s.Used() != 40 {
		t.Errorf("units that are still on their way were freed: %+v", s)
	}
	r.record(acme, terms, got.Epoch, 6, 0)
	r.stalled = false
	r.healsTo(36)
	r.wantOperations("REPAIR_KIND_RAISE 0 to 30; REPAIR_KIND_TRUE_UP 40 to 36; ")
}

func TestAWipedRedisIsNotProvenByAStaleLedger(t *testing.T) {
	r := newRegion(t)
	r.spend(20)
	r.pass(r.main)
	r.stalled = true
	unshipped := r.take(acme, terms, 40)
	r.server.Restart()
	r.passPastAGrant()
	if got := r.take(acme, terms, 1); !got.Unproven {
		t.Fatalf("with 40 units unshipped, a take got %+v", got)
	}
	r.record(acme, terms, unshipped.Epoch, 40, 0)
	r.stalled = false
	r.passUntil(r.main, "proven", r.proven)
	if got := r.take(acme, terms, 0); got.Remaining != 40 {
		t.Errorf("after the proof, a take got %+v", got)
	}
	r.wantOperations("REPAIR_KIND_TRUE_UP 0 to 60; proof of 1; ")
}

// interrupted is real counters, with something else happening just before the reconciler's write.
type interrupted struct {
	*counter.Redis
	kind                       counter.RepairKind
	beforeRepair, beforeFinish func()
}

func (c *interrupted) Repair(ctx context.Context, repairs []counter.Repair) ([]counter.Repaired, error) {
	if event := c.beforeRepair; event != nil && repairs[0].Kind == c.kind {
		c.beforeRepair = nil
		event()
	}
	return c.Redis.Repair(ctx, repairs)
}

func (c *interrupted) FinishProof(ctx context.Context, begun *counter.Markers) (int, error) {
	if event := c.beforeFinish; event != nil {
		c.beforeFinish = nil
		event()
	}
	return c.Redis.FinishProof(ctx, begun)
}

func TestAPausedReconcilerCannotWriteAnOlderTotal(t *testing.T) {
	r := newRegion(t)
	r.spend(39)
	paused := &interrupted{Redis: r.counters, kind: counter.TrueUp, beforeRepair: func() {
		// The other reconciler only raises, so the epoch and the stage stay as the first one read them.
		r.record(acme, terms, 0, 1, 0)
		read := r.state(acme)
		_, err := r.counters.Repair(t.Context(), []counter.Repair{{Kind: counter.Raise, Read: read, Total: 40, RepaidKnown: true}})
		r.check(err)
	}}
	r.passUntil(r.reconciler(paused), "paused", func() bool { return paused.beforeRepair == nil })
	if s := r.state(acme); s.Used() != 40 {
		t.Errorf("the counter is %+v", s)
	}
	r.wantOperations("")
}

func TestAFlushInTheMiddleOfAProofStartsItAgain(t *testing.T) {
	r := newRegion(t)
	r.spend(60)
	r.flush()
	slow := &interrupted{Redis: r.counters, beforeFinish: func() {
		r.flush()
		r.pass(r.main)
	}}
	r.passUntil(r.reconciler(slow), "flushed", func() bool { return slow.beforeFinish == nil })
	if r.proven() {
		t.Error("an empty Redis is proven")
	}
	r.healsTo(60)
}

func TestAProofRestoresCountersThatOnlyRedisKnows(t *testing.T) {
	r := newRegion(t)
	r.take(acme, terms, 9)
	client := redis.NewClient(&redis.Options{Addr: r.server.Addr})
	r.check(errors.Join(client.Del(t.Context(), client.Keys(t.Context(), "*}[ma]").Val()...).Err(), client.Close()))
	r.passUntil(r.main, "proven", r.proven)
	r.wantOperations("REPAIR_KIND_TRUE_UP 9 to 0; proof of 1; ")
}

func TestRepaidReachesTheCounter(t *testing.T) {
	r := newRegion(t)
	borrowing := policy.Terms{Quota: 100, BorrowMax: 10, Repay: true}
	start := r.now().Add(-time.Hour)
	today, yesterday := acme, acme
	yesterday.Window, today.Window = policy.Window{Start: start.Add(-24 * time.Hour), End: start}, policy.Window{Start: start, End: start.Add(24 * time.Hour)}
	r.record(yesterday, borrowing, 0, 104, 0)
	if got := r.take(today, borrowing, 0); got.Cap != 100 {
		t.Errorf("before yesterday is known, a take got %+v", got)
	}
	r.passUntil(r.main, "known", func() bool { return r.state(today).RepaidKnown })
	if got := r.take(today, borrowing, 0); got.Cap != 106 {
		t.Errorf("with 4 to repay, a take got %+v", got)
	}
}
