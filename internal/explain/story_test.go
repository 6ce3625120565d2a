package explain_test

import (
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
