package explain_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/explain"
	"quotaledger/ledger"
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

func TestADenialShowsTheStatementOfItsQuota(t *testing.T) {
	store := ledgertest.Store(t)

	const day = 24 * time.Hour
	today := policy.InstantOf(time.Date(2026, 3, 10, 0, 0, 0, 0, time.UTC))
	id := ledger.EntryID{Stream: ledger.NewStreamName()}
	record := func(at policy.Instant, d *ledgerv1.Decision, charges ...*ledgerv1.Charge) {
		id.Seq++
		entry := &ledgerv1.Entry{
			Format: ledger.Format, Stream: id.Stream, Seq: id.Seq, TimeUs: int64(at), Tenant: "acme",
			Body: &ledgerv1.Entry_Decision{Decision: d}, Charges: charges,
		}
		must(t, store.Record(t.Context(), []clickhouse.Delivery{{Entry: entry, SentAt: at.Time()}}))
	}
	spend := func(account ledger.Account, start policy.Instant, units int64) {
		window := ledger.AccountWindow{Account: account, Window: policy.Window{Start: start, End: start.Add(day)}}
		charge := ledger.NewCharge(window, policy.DayOf(start.Time()), policy.Requests, policy.Terms{Quota: units})
		charge.Units, charge.Tally = units, &ledgerv1.Tally{FirstSeq: id.Seq + 1, Spent: units}
		record(start, &ledgerv1.Decision{Allowed: true, Reason: "ok"}, charge)
	}
	spend(ledger.Account{Tenant: "acme", Limit: "daily"}, today.Add(-day), 90)
	spend(ledger.Account{Tenant: "acme", Limit: "daily"}, today, 100)
	spend(ledger.Account{Tenant: "acme", Limit: "each", Subject: "app=web,user=ann"}, today, 5)
	spend(ledger.Account{Tenant: "acme", Limit: "each", Subject: "app=web,user=o'hara%2C+bob"}, today, 7)
	spend(ledger.Account{Limit: "pool"}, today, 1000)

	for _, c := range []struct{ reason, limit, user, want string }{
		{"quota", "daily", "ann", "100 used of an allowance of 100"},
		{"quota", "each", "ann", "5 used of an allowance of 5"},
		{"quota", "each", "o'hara,+bob", "7 used of an allowance of 7"},
		{"quota", "pool", "ann", "1000 used of an allowance of 1000"},
		{"quota", "each", "stranger", ""},
		{"rate", "daily", "ann", ""},
	} {
		record(today.Add(time.Hour), &ledgerv1.Decision{
			Reason: c.reason, DeniedBy: c.limit, App: "web", Attributes: []*ledgerv1.Attribute{{Key: "user", Value: c.user}},
		})
		story, err := explain.Read(t.Context(), store, id)
		must(t, err)
		var got string
		for _, line := range story.Lines() {
			if line.Topic == "Statement" {
				got, _, _ = strings.Cut(line.Text, ":")
			}
		}
		if got != c.want {
			t.Errorf("%s by %s for %s: got the statement %q, want %q", c.reason, c.limit, c.user, got, c.want)
		}
	}
}

func TestTheViewAndTheStoryAgreeOnHowAReservedCallEnded(t *testing.T) {
	store := ledgertest.Store(t)
	stream, at := ledger.NewStreamName(), policy.InstantOf(time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC))
	var deliveries []clickhouse.Delivery
	add := func(e *ledgerv1.Entry) ledger.EntryID {
		at = at.Add(time.Second)
		e.Format, e.Stream, e.Seq, e.TimeUs, e.Tenant = ledger.Format, stream, uint64(len(deliveries)+1), int64(at), "acme"
		deliveries = append(deliveries, clickhouse.Delivery{Entry: e, SentAt: at.Time()})
		return ledger.EntryID{Stream: stream, Seq: e.GetSeq()}
	}
	usage := func(input, output int64) []*ledgerv1.Amount {
		return []*ledgerv1.Amount{{Meter: "in", Units: input}, {Meter: "out", Units: output}}
	}
	reserve := func(name string, settlements ...*ledgerv1.Settlement) ledger.EntryID {
		id := add(&ledgerv1.Entry{Name: name, Body: &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{Allowed: true, Reserved: true, Usage: usage(10, 50)}}})
		for _, s := range settlements {
			s.DecisionId = id.String()
			add(&ledgerv1.Entry{Body: &ledgerv1.Entry_Settlement{Settlement: s}})
		}
		return id
	}
	add(&ledgerv1.Entry{Body: &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{Allowed: true}}})
	cases := []struct {
		id        ledger.EntryID
		row, says string
	}{
		{reserve(""), "unsettled true {'in':10,'out':50}", "charged its estimate"},
		{reserve("", &ledgerv1.Settlement{Usage: usage(9, 7)}), "settled false {'in':9,'out':7}", `real usage: 9 of "in", 7 of "out"`},
		{reserve("", &ledgerv1.Settlement{Usage: usage(10, 3), Estimated: true}, &ledgerv1.Settlement{Usage: usage(1, 1)}), "estimated true {'in':10,'out':3}", `not known: 10 of "in", 3 of "out"`},
		{reserve("", &ledgerv1.Settlement{Usage: usage(0, 0), Failed: true}), "failed false {'in':0,'out':0}", "every quota was refunded"},
		{reserve("", &ledgerv1.Settlement{Usage: usage(20, 5), Expired: true}), "expired true {'in':20,'out':50}", "had expired"},
		{reserve("key:a"), "settled false {'in':4,'out':4}", `real usage: 4 of "in"`},
		{reserve("key:b"), "unsettled true {'in':10,'out':50}", "charged its estimate"},
	}
	// The answer to the first check with this key was lost, so its repeat's ticket is the one that is settled.
	reserve("key:a", &ledgerv1.Settlement{Usage: usage(4, 4)})
	for range 2 {
		must(t, store.Record(t.Context(), deliveries))
	}

	rows, err := store.Query(t.Context(), `SELECT concat(decision_id, ' ', outcome, ' ', toString(estimated), ' ', toString(usage)) FROM reservations WHERE tenant = 'acme' ORDER BY time`)
	must(t, err)
	var got, want []string
	for row, ok := rows.Next(); ok; row, ok = rows.Next() {
		got = append(got, fmt.Sprint(row...))
	}
	for _, c := range cases {
		want = append(want, c.id.String()+" "+c.row)
		story, err := explain.Read(t.Context(), store, c.id)
		must(t, err)
		if lines := fmt.Sprint(story.Lines()); !strings.HasPrefix(c.row, story.Settlement.Outcome) || !strings.Contains(lines, c.says) {
			t.Errorf("%s: got %s, want %s", c.row, lines, c.says)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the view has %q, want %q", got, want)
	}
}
