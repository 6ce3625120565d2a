package clickhouse_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"quotaledger/billing/books"
	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/storetest"
)

var views = []string{"decisions", "usage_entries", "statements", "daily_usage", "streams", "repairs"}

func (b testLedger) allViews() map[string]string {
	all := map[string]string{}
	for _, view := range views {
		all[view] = b.sql("SELECT * FROM " + view + " ORDER BY toString(tuple(*))")
	}
	return all
}

func TestProcessesThatStartTogetherAllMigrate(t *testing.T) {
	t.Parallel()
	server := storetest.ClickHouse(t)
	first := open(t, server.URL)
	must(t, first.Conn().Exec(t.Context(), "DROP DATABASE "+server.Database))
	var group errgroup.Group
	for range 3 {
		store := open(t, server.URL)
		group.Go(func() error { return store.Migrate(t.Context()) })
	}
	must(t, group.Wait())

	must(t, first.Insert(t.Context(), "migrations (name)", [][]any{{"999_future.sql"}}))
	if err := first.Migrate(t.Context()); err == nil || !strings.Contains(err.Error(), "upgrade quotaledger") {
		t.Errorf("migrating a newer database: %v", err)
	}
	if rows, err := first.Query(t.Context(), "TRUNCATE TABLE entries"); err == nil && rows.Close() == nil {
		t.Error("Query let a write through")
	}
}

func TestABadURLIsNamedWithoutItsPassword(t *testing.T) {
	t.Parallel()
	_, err := clickhouse.Open(t.Context(), clickhouse.Config{URL: "clickhouse://user:hunter2@127.0.0.1:port"})
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestRedeliveryChangesNoView(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	for _, table := range []string{"entries", "entry_charges", "tallies", "stream_runs", "stream_states", "repair_records"} {
		b.exec("SYSTEM STOP MERGES " + table)
	}
	one, two := newStream("one"), newStream("two")
	two.now += 500
	acme, shadow := daily("acme", 1), daily("acme", 1)
	shadow.Shadow = true
	entries := []*ledgerv1.Entry{
		one.mark(ledgerv1.MarkerKind_MARKER_KIND_OPEN), one.spend(acme, 60), one.spend(acme, 50), one.spend(acme, -5), one.spend(shadow, 1000),
		two.named(ledger.ByTicket, "t", acme, 7), one.named(ledger.ByTicket, "t", acme, 9),
		two.spend(daily("", 1), 3), one.mark(ledgerv1.MarkerKind_MARKER_KIND_CLOSE),
	}
	repair := []*ledgerv1.Operation{{Id: "r", TimeUs: int64(march), Body: &ledgerv1.Operation_Repair{Repair: &ledgerv1.Repair{
		Kind: ledgerv1.RepairKind_REPAIR_KIND_RAISE, Tenant: "acme", UsedAfter: 4,
	}}}}
	b.record(entries...)
	must(t, b.RecordOperations(t.Context(), repair))
	b.want("SELECT count(), any(allowed), any(degraded), min(decision_id) FROM decisions", "7 true false one-2")
	b.want("SELECT tenant, sum(units) FROM usage_entries GROUP BY 1 ORDER BY 1", " 3; acme 112")
	b.want("SELECT used, included, borrowed, overage, final, revision FROM statements WHERE tenant = 'acme'", "112 100 10 2 false 0")
	b.want("SELECT day, used FROM daily_usage WHERE tenant = 'acme'", "2024-03-01 112")
	b.want("SELECT stream, state, last_seq, missing FROM streams ORDER BY 1", "one closed 7 0; two open 2 0")
	b.want("SELECT kind, difference FROM repairs", "raise 4")
	once := b.allViews()

	again := slices.Concat(entries, entries)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(again), func(i, j int) { again[i], again[j] = again[j], again[i] })
	for batch := range slices.Chunk(again, 5) {
		b.record(batch...)
		must(t, b.RecordOperations(t.Context(), repair))
	}
	if diff := cmp.Diff(once, b.allViews()); diff != "" {
		t.Errorf("with merges stopped: %s", diff)
	}
	for _, table := range []string{"entries", "entry_charges", "tallies", "stream_runs", "stream_states"} {
		b.exec("SYSTEM START MERGES " + table)
		b.exec("OPTIMIZE TABLE " + table + " FINAL")
	}
	if diff := cmp.Diff(once, b.allViews()); diff != "" {
		t.Errorf("after merging: %s", diff)
	}
}

func TestSQLSplitsAsTheLedgerDoes(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	random := rand.New(rand.NewPCG(2, 2))
	s := newStream("one")
	var entries []*ledgerv1.Entry
	var revisions []clickhouse.Revision
	var want []string
	var withCredit []credit.Balance
	for i := range 2000 {
		of := daily(fmt.Sprintf("t%04d", i), 2)
		var usage []ledger.Usage
		for _, since := range random.Perm(1 + random.IntN(4)) {
			u := ledger.Usage{Used: random.Int64N(160) - 40, Terms: policy.Terms{
				Since: policy.Instant(since / 2), PolicyVersion: uint32(since % 2), Quota: random.Int64N(100), BorrowMax: random.Int64N(3) * 10,
				OverageMax: []int64{0, 25, policy.Unbounded}[random.IntN(3)],
			}}
			if s.epoch = random.Uint64N(3); s.epoch == 0 {
				u.Approximate = u.Used
			}
			e := s.spendUnder(u.Terms, of, u.Used)
			u.Granted = random.Int64N(2) * random.Int64N(30)
			e.Charges[0].Granted = u.Granted
			u.Credit = int64(i%2) * random.Int64N(3) * random.Int64N(40)
			entries, usage = append(entries, e), append(usage, u)
		}
		repaid := random.Int64N(2) * (random.Int64N(130) - 10)
		revisions = append(revisions, clickhouse.Revision{
			Statement: ledger.Statement{AccountWindow: daily(of.Tenant, 1)}, Number: 1, RepayUnits: repaid, RepayWindowStart: of.Window.Start,
		})
		if i%2 == 1 {
			withCredit = append(withCredit, credit.Balance{Account: of.Account, Windows: []credit.Window{{Window: of.Window, Usage: usage}}})
		}
		st := ledger.NewStatement(of, usage, repaid)
		var start int64
		var ranges [][]int64
		for _, p := range st.Parts {
			if start += p.Included + p.Borrowed; p.Overage > 0 {
				ranges = append(ranges, []int64{start, start + p.Overage})
			}
			start += p.Overage + p.Excess
		}
		want = append(want, fmt.Sprint(of.Tenant, " ", st.Quota, st.Granted, st.Repaid, st.Used, st.Included, st.Borrowed, st.Overage, st.Excess, st.Approximate, st.Credited, ranges))
	}
	b.record(entries...)
	must(t, b.InsertRevisions(t.Context(), slices.Concat(revisions, revisions)))
	must(t, books.New(b.Store).SaveCredit(t.Context(), withCredit))
	got := b.sql("SELECT tenant, quota, granted, repaid, used, included, borrowed, overage, excess, approximate, credited, overage_ranges FROM statements ORDER BY tenant")
	if diff := cmp.Diff(want, strings.Split(got, "; ")); diff != "" {
		t.Error(diff)
	}
}

func TestAStatementIsFinalWhileItsRevisionIsCurrent(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	s, acme := newStream("one"), daily("acme", 1)
	b.record(s.spend(acme, 50))
	revise := func(number uint32, used int64) {
		statement := ledger.NewStatement(acme, []ledger.Usage{{Terms: terms, Used: used}}, 0)
		must(t, b.InsertRevisions(t.Context(), []clickhouse.Revision{{Statement: statement, Number: number}}))
	}
	const query = "SELECT used, final, revision FROM statements"
	revise(1, 50)
	b.want(query, "50 true 1")
	b.record(s.spend(acme, 5))
	b.want(query, "55 false 1")
	revise(2, 55)
	b.want(query, "55 true 2")
}

func TestStreamsNameTheirGaps(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	s := newStream("one")
	var entries []*ledgerv1.Entry
	for range 9 {
		entries = append(entries, s.spend(daily("acme", 1), 1))
	}
	b.record(entries[0], entries[1], entries[4], entries[5], entries[8])
	b.record(entries[0], entries[5], entries[6])
	streams, err := b.OpenStreams(t.Context())
	must(t, err)
	want := []ledger.Stream{{
		Name: "one", Kind: ledger.EnforcerStream, Region: "default", Enforcer: "e-one", HighestSeq: 9,
		FirstTime: march + 1000, LastTime: march + 9000, CompleteTime: march + 2000, Gaps: []ledger.Gap{{First: 3, Last: 4}, {First: 8, Last: 8}},
	}}
	if diff := cmp.Diff(want, streams); diff != "" {
		t.Error(diff)
	}
	b.want("SELECT state, complete_seq, missing FROM streams", "incomplete 2 3")

	abandon := func(stream string, highest uint64) *ledgerv1.Operation {
		return &ledgerv1.Operation{Id: stream, TimeUs: int64(march + 9500), Region: "default", Body: &ledgerv1.Operation_Abandonment{
			Abandonment: &ledgerv1.Abandonment{Stream: stream, LastTimeUs: int64(march + 2000), HighestSeq: highest},
		}}
	}
	must(t, b.RecordOperations(t.Context(), []*ledgerv1.Operation{abandon("one", 9), abandon("unseen", 0)}))
	b.want("SELECT stream, state, last_seq FROM streams ORDER BY 1", "one abandoned 9; unseen abandoned 0")
	b.want("SELECT abandoned_streams FROM statements", "[one unseen]")
	if streams, err = b.OpenStreams(t.Context()); err != nil || len(streams) != 0 {
		t.Errorf("open after abandoning: %v, %v", streams, err)
	}

	b.record(entries[2], entries[3], entries[7], s.mark(ledgerv1.MarkerKind_MARKER_KIND_CLOSE))
	b.want("SELECT state, missing FROM streams WHERE stream = 'one'", "closed 0")
	b.want("SELECT abandoned_streams FROM statements", "[unseen]")
	want[0].HighestSeq, want[0].LastTime, want[0].CompleteTime, want[0].Gaps = 10, march+10000, march+10000, nil
	want[0].Closed, want[0].PolicyVersion, want[0].AbandonedAt, want[0].AbandonedSeq = true, 1, march+9500, 9
	want = append(want, ledger.Stream{
		Name: "unseen", Kind: ledger.EnforcerStream, Region: "default",
		FirstTime: march + 2000, LastTime: march + 2000, CompleteTime: march + 2000, AbandonedAt: march + 9500,
	})
	streams, err = b.OpenStreams(t.Context(), "one", "unseen")
	must(t, err)
	if diff := cmp.Diff(want, streams); diff != "" {
		t.Error(diff)
	}
}
