package clickhouse_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func TestOutagesSayWhatTheyCostAndWhenTheyWereRepaired(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	s, acme, zeta := newStream("one"), daily("acme", 1), daily("zeta", 1)
	at := func(seconds int) int64 { return int64(march.Add(time.Duration(seconds) * time.Second)) }
	entries := []*ledgerv1.Entry{s.spend(acme, 120)}
	degrade := func(seconds int, to ledger.AccountWindow, units int64) {
		s.epoch, s.now = 0, march.Add(time.Duration(seconds)*time.Second)-1000
		entries = append(entries, s.spend(to, units))
	}
	// Redis restarts, and the cap of 130 is passed by 5.
	degrade(100, acme, 8)
	degrade(125, acme, 7)
	degrade(126, zeta, 1)
	refusal := s.spend(zeta, 0)
	refusal.Charges, refusal.TimeUs = nil, at(127)
	refusal.Body = &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{Reason: "unavailable", Degraded: true, Calls: 3}}
	entries = append(entries, refusal)
	// Redis is slow and keeps its data. Then it goes away again.
	degrade(500, zeta, 2)
	degrade(900, zeta, 4)
	b.record(entries...)
	b.record(entries...)
	repair := func(seconds int, of ledger.AccountWindow) *ledgerv1.Operation {
		return &ledgerv1.Operation{Id: fmt.Sprint(seconds), TimeUs: at(seconds), Region: "default", Body: &ledgerv1.Operation_Repair{
			Repair: &ledgerv1.Repair{Tenant: of.Tenant, Limit: of.Limit, WindowStartUs: int64(of.Window.Start)},
		}}
	}
	must(t, b.RecordOperations(t.Context(), []*ledgerv1.Operation{
		repair(128, acme), repair(129, zeta), repair(503, zeta), repair(600, zeta),
		{Id: "p", TimeUs: at(130), Region: "default", Body: &ledgerv1.Operation_Proof{Proof: &ledgerv1.Proof{StartedUs: at(124)}}},
	}))

	outages, err := b.reader.Outages(t.Context(), 0)
	must(t, err)
	var got []string
	for _, o := range outages {
		repaired := "not yet"
		if o.RepairedAt != nil {
			repaired = o.RepairedAt.Sub(march.Time()).String()
		}
		got = append(got, fmt.Sprint(o.StartedAt.Sub(march.Time()), o.EndedAt.Sub(o.StartedAt), o.Enforcers, o.Tenants,
			o.DegradedDecisions, o.Admitted, o.Refused, o.Approximate, o.Excess, " "+repaired))
	}
	want := []string{"1m40s 27s [e-one] [acme zeta] 6 3 3 16 5 2m10s", "8m20s 0s [e-one] [zeta] 1 1 0 2 0 8m23s", "15m0s 0s [e-one] [zeta] 1 1 0 4 0 not yet"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAnOutageThatSpentNothingEndsByItsOwnRegionsWatermark(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	for _, region := range []string{"ap", "eu", "us"} {
		s := newStream(region)
		s.region = region
		refusal := s.next()
		refusal.Body = &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{Reason: "unavailable", Degraded: true}}
		b.record(refusal)
	}
	must(t, b.RaiseWatermark(t.Context(), "eu", march.Add(10*time.Second)))
	must(t, b.RaiseWatermark(t.Context(), "us", march.Add(time.Minute)))
	b.want("SELECT region, ifNull(repaired_at = ended_at, 0) FROM outages ORDER BY region", "ap 0; eu 0; us 1")
}

func TestADecisionComesWithItsSettlementAndStatement(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	s, acme := newStream("one"), daily("o'brien", 1)
	other, reserved := s.spend(acme, 1), s.spend(acme, 120)
	reserved.GetDecision().Reserved = true
	settlement := s.named(ledger.ByTicket, "t", acme, -15)
	settlement.Body = &ledgerv1.Entry_Settlement{Settlement: &ledgerv1.Settlement{DecisionId: "one-2"}}
	b.record(other, reserved, settlement)

	d, err := b.Decision(t.Context(), ledger.EntryID{Stream: "one", Seq: 2})
	must(t, err)
	statement := clickhouse.Statement{Quota: 100, Used: 106, Included: 100, Borrowed: 6}
	if d.Usage["requests"] != 120 || len(d.Charges) != 2 || d.Charges[0].Units != 120 || d.Charges[1].Units != -15 || d.Charges[1].Statement != statement {
		t.Errorf("got %+v", d)
	}
	for _, seq := range []uint64{3, 4} {
		if _, err := b.Decision(t.Context(), ledger.EntryID{Stream: "one", Seq: seq}); !errors.Is(err, clickhouse.ErrNotRecorded) {
			t.Errorf("entry %d: %v", seq, err)
		}
	}
}

func TestAnOutageRunsFromTheLossOfRedisUntilItIsRepaired(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	at := func(seconds int) int64 {
		if seconds == 0 {
			return 0
		}
		return int64(march.Add(time.Duration(seconds) * time.Second))
	}
	var entries []*ledgerv1.Entry
	// boot adds a stream's heartbeats. Each has its time, when Redis was lost, and when it was regained.
	boot := func(region, name string, beats ...[3]int) {
		s := newStream(region + "-" + name)
		s.region = region
		for _, beat := range beats {
			e := s.next()
			e.TimeUs, e.Body = at(beat[0]), &ledgerv1.Entry_Marker{Marker: &ledgerv1.Marker{
				Kind: ledgerv1.MarkerKind_MARKER_KIND_HEARTBEAT, StreamKind: ledgerv1.StreamKind_STREAM_KIND_ENFORCER, SpanStartUs: at(beat[1]), SpanEndUs: at(beat[2]),
			}}
			entries = append(entries, e)
		}
	}
	// Redis is frozen for 101 s, with a call every 40 s. Later it is away with no call.
	boot("frozen", "a", [3]int{101, 100, 0}, [3]int{200, 100, 200}, [3]int{501, 500, 0}, [3]int{510, 500, 510})
	boot("frozen", "b", [3]int{102, 101, 0}, [3]int{201, 101, 201})
	boot("frozen", "killed", [3]int{102, 101, 0}, [3]int{120, 101, 0})
	calls := newStream("frozen-calls")
	calls.region, calls.epoch = "frozen", 0
	for _, seconds := range []int{110, 150, 190} {
		calls.now = march.Add(time.Duration(seconds)*time.Second) - 1000
		entries = append(entries, calls.spend(daily("acme", 1), 1))
	}
	// The only enforcer is killed, and starts again much later with Redis still away.
	boot("killed", "a", [3]int{101, 100, 0}, [3]int{110, 100, 0})
	boot("killed", "b", [3]int{300, 0, 0}, [3]int{301, 300, 0}, [3]int{320, 300, 320})
	boot("lasting", "a", [3]int{101, 100, 0}, [3]int{160, 100, 0})
	boot("retired", "a", [3]int{101, 100, 0}, [3]int{160, 100, 0})
	// Only one enforcer lost Redis, and it died.
	boot("one", "a", [3]int{101, 100, 0}, [3]int{110, 100, 0})
	boot("one", "b", [3]int{1, 0, 0}, [3]int{900, 0, 0})
	b.record(entries...)
	b.record(entries[:len(entries)/2]...)
	must(t, b.RecordOperations(t.Context(), []*ledgerv1.Operation{
		{Id: "r", TimeUs: at(195), Region: "frozen", Body: &ledgerv1.Operation_Repair{
			Repair: &ledgerv1.Repair{Tenant: "acme", Limit: daily("acme", 1).Limit, WindowStartUs: int64(daily("acme", 1).Window.Start)},
		}},
		{Id: "gone", TimeUs: at(400), Region: "retired", Body: &ledgerv1.Operation_Retirement{Retirement: &ledgerv1.Retirement{}}},
		{Id: "p", TimeUs: at(324), Region: "killed", Body: &ledgerv1.Operation_Proof{Proof: &ledgerv1.Proof{StartedUs: at(322)}}},
	}))
	must(t, b.RaiseWatermark(t.Context(), "frozen", march.Add(time.Hour)))
	must(t, b.RaiseWatermark(t.Context(), "lasting", march.Add(time.Hour)))

	since := func(column string) string {
		return fmt.Sprintf("toUnixTimestamp(%s) - %d", column, march.Time().Unix())
	}
	b.want("SELECT region, "+since("started_at")+", "+since("ended_at")+", ifNull("+since("repaired_at")+", 0), length(enforcers), admitted, toUInt8(ongoing) "+
		"FROM outages ORDER BY region, started_at",
		"frozen 100 201 201 4 3 0; frozen 500 510 510 1 0 0; killed 100 320 324 2 0 0; lasting 100 160 0 1 0 1; one 100 110 0 1 0 0; retired 100 400 0 1 0 0")
	b.want("SELECT toTypeName(region), toTypeName(ended_at), toTypeName(enforcers), toTypeName(admitted), toTypeName(repaired_at) FROM outages LIMIT 1",
		"LowCardinality(String) DateTime64(6, 'UTC') Array(String) UInt64 Nullable(DateTime64(6, 'UTC'))")
	if lasting, err := b.reader.Outages(t.Context(), march.Add(time.Hour)); err != nil || len(lasting) != 1 || !lasting[0].Ongoing {
		t.Errorf("an hour later: %+v, %v", lasting, err)
	}
}
