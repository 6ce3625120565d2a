package reconcile_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/reconcile"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func (r *region) writeRepair() *reconcile.WriteRepair {
	return reconcile.NewWriteRepair(reconcile.Config{
		Counters: r.counters, Ledger: r.store, Log: slog.New(slog.DiscardHandler),
		Publish: func(context.Context, ...*ledgerv1.Operation) error { return nil },
	}, []ledger.AccountWindow{acme}, false)
}

func (r *region) step(repair *reconcile.WriteRepair) bool {
	r.Helper()
	done, err := repair.Step(r.Context())
	r.check(err)
	return done
}

func TestAWriteHoldsInOneStepWithNoWatermark(t *testing.T) {
	r := newRegion(t)
	r.stalled = true
	r.spend(20)
	// The base holds 40 units that the ledger lacks, so its total says nothing of the writes.
	r.take(acme, terms, 40)
	_, err := r.counters.Repair(t.Context(), []counter.Repair{{Kind: counter.Seal, Read: r.state(acme)}})
	r.check(err)
	for _, c := range []struct{ units, granted, used, cap int64 }{{15, 0, 75, 100}, {-15, 0, 60, 100}, {-12, 0, 48, 100}, {0, 30, 48, 130}} {
		r.record(acme, terms, 0, c.units, c.granted)
		if !r.step(r.writeRepair()) {
			t.Fatalf("%+v took more than a step", c)
		}
		first := r.take(acme, terms, 0)
		r.pass(r.main)
		if again := r.take(acme, terms, 0); first.Used != c.used || first.Cap != c.cap || again.Used != c.used {
			t.Errorf("%+v left %d of %d, and a reconciler's pass then %d", c, first.Used, first.Cap, again.Used)
		}
	}
}

func TestACorrectionIsNoCountError(t *testing.T) {
	r := newRegion(t)
	r.stalled = true
	r.spend(20)
	for _, c := range []struct{ units, used int64 }{{15, 35}, {-12, 23}} {
		r.record(acme, terms, 0, c.units, 0)
		r.passUntil(r.main, "the write", func() bool { return r.take(acme, terms, 0).Used == c.used })
	}
	if stats := r.main.Stats(); stats.Undercounted != 15 || stats.Overcounted != 0 {
		t.Errorf("an import of 15 and a correction of -12 left %+v", stats)
	}
}

// repairAsTheFirstRelease sets the counter's base, raises its version, and copies the end of its string.
func (r *region) repairAsTheFirstRelease(base int64) {
	client := redis.NewClient(&redis.Options{Addr: r.server.Addr})
	key := client.Keys(r.Context(), "*}q*").Val()[0]
	fields := strings.Fields(client.Get(r.Context(), key).Val())
	fields[2], fields[6] = strconv.FormatInt(base, 10), strconv.FormatInt(r.state(acme).Version+1, 10)
	r.check(errors.Join(client.Set(r.Context(), key, strings.Join(fields, " "), 0).Err(), client.Close()))
}

func TestAWriteThatTheFirstReleaseRepairedIsNotTakenOffTwice(t *testing.T) {
	r := newRegion(t)
	r.record(acme, terms, 0, 50, 0)
	r.step(r.writeRepair())
	r.take(acme, terms, 0)
	r.record(acme, terms, 7, 10, 0)
	r.record(acme, terms, 0, -20, 0)
	// It also holds 30 units that are on their way.
	r.repairAsTheFirstRelease(70)
	repair := r.writeRepair()
	if done, s := r.step(repair), r.state(acme); done || s.Used() != 70 || !s.Pending() {
		t.Fatalf("without a watermark, done is %t, and the counter %+v", done, s)
	}
	r.record(acme, terms, 7, 30, 0)
	r.passUntil(r.patient(), "in force", func() bool { return r.step(repair) })
	if s := r.state(acme); s.Used() != 70 || s.WrittenUnknown || s.Written != 30 {
		t.Errorf("the counter is %+v", s)
	}
}
