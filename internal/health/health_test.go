package health_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/health"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAStreamInTheFutureAndARegionWithNoRecorderAreNamed(t *testing.T) {
	ctx, now := t.Context(), policy.InstantOf(time.Now())
	store := ledgertest.Store(t)
	must(t, store.RaiseWatermark(ctx, "default", now))
	open := func(stream, region string, at policy.Instant) {
		marker := &ledgerv1.Marker{Kind: ledgerv1.MarkerKind_MARKER_KIND_OPEN, StreamKind: ledgerv1.StreamKind_STREAM_KIND_ENFORCER}
		entry := &ledgerv1.Entry{Stream: stream, Seq: 1, TimeUs: int64(at), Region: region, Enforcer: stream, Body: &ledgerv1.Entry_Marker{Marker: marker}}
		must(t, store.Record(ctx, []clickhouse.Delivery{{Entry: entry, SentAt: now.Time()}}))
	}
	want := func(words ...string) {
		t.Helper()
		faults, err := health.OfLedger(ctx, store, time.Now)
		must(t, err)
		if !slices.EqualFunc(faults, words, func(f health.Fault, w string) bool { return strings.Contains(f.Message, w) }) {
			t.Errorf("got %+v, want %q", faults, words)
		}
	}
	open("sound", "default", now)
	open("joining", "new", now.Add(20*time.Second))
	want()
	must(t, store.RaiseWatermark(ctx, "new", now))
	open("ahead", "default", now.Add(time.Hour))
	want("enforcer ahead stamps")
	open("misspelt", "deflt", now.Add(-time.Hour))
	want("regions retire deflt", "enforcer ahead stamps")
	call := &ledgerv1.Entry{Stream: "ahead", Seq: 2, TimeUs: int64(now.Add(time.Hour)), Region: "default", Enforcer: "ahead"}
	call.Body = &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{Allowed: true}}
	must(t, store.Record(ctx, []clickhouse.Delivery{{Entry: call, SentAt: now.Time()}}))
	want("regions retire deflt", "enforcer ahead stamps", "allowed calls in the future (1)")
}
