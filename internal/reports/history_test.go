package reports_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/reports"
	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
	"quotaledger/test/ledgertest"
)

func TestHistoryCountsEachCallOnceAndAgreesWithTheStatement(t *testing.T) {
	t.Parallel()
	l, ctx := newLedger(t), t.Context()
	// The last minute of a billing month, and the first of the next.
	redelivered := l.call(call{when: "03-14 23:59", app: "web", model: "large", tokens: 100})
	l.call(call{when: "03-15 00:00", app: "web", model: "small", tokens: 100})
	l.call(call{tenant: "globex", when: "03-15 00:00", app: "web", model: "small", tokens: 7})
	denied := l.entryOf(call{when: "03-15 00:01", app: "web", model: "small", tokens: 9})
	denied.Charges, denied.GetDecision().Allowed = nil, false
	l.add(denied)

	// A reservation is settled on the next day and across a `when`, and then once more.
	reserving := call{when: "03-15 23:59", app: "batch", model: "small", tokens: 50, reserves: true}
	reservation := l.call(reserving)
	l.settle(reservation, reserving, "03-16 00:01", 200, false)
	l.settle(reservation, reserving, "03-16 00:02", 999, false)
	// A keyed reservation is retried, and only the retry is settled. The key had counted in the month before too.
	keyed := call{when: "03-14 10:00", app: "web", model: "large", tokens: 30, key: "k1", reserves: true}
	l.call(keyed)
	keyed.when = "03-16 09:59"
	l.call(keyed)
	keyed.when = "03-16 10:00"
	l.settle(l.call(keyed), keyed, "03-16 10:01", 10, false)
	// An event comes twice, once with another time, and one is voided.
	l.call(call{when: "03-17 08:00", app: "batch", model: "large", tokens: 1000, row: "e1"})
	l.call(call{when: "03-18 08:00", app: "batch", model: "large", tokens: 1000, row: "e1"})
	l.call(call{when: "03-17 09:00", app: "batch", model: "large", tokens: 5000, row: "e2"})
	l.record()
	entries := tables.Restating(tables.Of(l.Store))
	must(t, entries.Rows(ctx, restate.Rows{Tenant: "acme", IDs: []string{"e2"}}, func(row *restate.Entry) error {
		l.add(restate.VoidOf(row, "ann", "a test"))
		return nil
	}))
	l.correct("c1", "03-18 12:00", "spend", "", -25)
	l.deliver(redelivered)
	l.record()

	const byDay = `
03-14 00:00 web large: cost=1.30USD requests=2 tokens=130
03-15 00:00 batch small: cost=0.40USD requests=1 tokens=200
03-15 00:00 web small: cost=0.10USD requests=1 tokens=100
03-16 00:00 web large: cost=0.10USD requests=1 tokens=10
03-17 00:00 batch large: cost=10.00USD requests=1 tokens=1000
03-18 00:00 - -: cost=-0.25USD`
	want(t, "before the copy", l.history(ctx, "2026-03-01", "", "", "app,model"), byDay)
	ledgertest.CopyByTenant(t, l.Store)
	want(t, "after the copy", l.history(ctx, "2026-03-01", "", "day", "app", "model"), byDay)
	want(t, "a span without the settlement", l.history(ctx, "2026-03-15 23:00", "2026-03-16", "hour"), "\n03-15 23:00: cost=0.40USD requests=1 tokens=200")
	want(t, "a span with only repeats", l.history(ctx, "2026-03-16 10:00", "2026-03-17", "hour"), "")

	// These are not in the copy: a redelivery, and a settlement that comes weeks after its ticket expired.
	l.deliver(reservation)
	late := call{when: "03-19 12:00", app: "web", model: "large", tokens: 10, reserves: true}
	l.settle(l.call(late), late, "04-20 12:00", 20, true)
	l.record()
	agree := func(what, wanted string) {
		t.Helper()
		want(t, what, l.history(ctx, "2026-02-15", "", "month"), wanted)
		page, err := l.ListStatements(ctx, &quotaledgerv1.ListStatementsRequest{Tenant: "acme", Limit: "spend"})
		must(t, err)
		for _, s := range page.GetStatements() {
			if line := s.GetWindowStart().AsTime().In(india).Format("01-02 15:04") + ": cost=" + s.GetUsed() + "USD"; !strings.Contains(wanted, line) {
				t.Errorf("%s: the statement has %s", what, line)
			}
		}
	}
	const asCharged = "\n02-15 00:00: cost=1.30USD requests=2 tokens=130\n03-15 00:00: cost=10.55USD requests=5 tokens=1330"
	agree("from both tables", asCharged)

	// The large model should have cost half. That shows only once the ledger has the restatement.
	must(t, tables.Of(l.Store).InsertMoneyMeters(ctx, addRelease(t, l.History, 2, "03-20 00:00", "0.005")))
	span := policy.Window{Start: at("03-15 00:00"), End: at("03-20 00:00")}
	must(t, l.History.AddCorrection(policy.PriceCorrection{Tenant: "acme", Span: span, Version: 2, Reason: "a typo", Made: l.Now()}))
	agree("before the restatement", asCharged)
	span.End = at("05-01 00:00")
	outcome, err := restate.Restater{History: l.History, Ledger: entries}.Run(ctx, restate.Scope{Tenant: "acme", Span: span}, func(e *ledgerv1.Entry) error {
		l.add(e)
		return nil
	})
	if err != nil || outcome.Refused != nil {
		t.Fatal(err, outcome.Refused)
	}
	l.record()
	agree("after the restatement", "\n02-15 00:00: cost=1.30USD requests=2 tokens=130\n03-15 00:00: cost=5.40USD requests=5 tokens=1330")
	want(t, "by model, after the restatement", l.history(ctx, "", "", "month", "model"), `
03-15 00:00 -: cost=-0.25USD
03-15 00:00 large: cost=5.15USD requests=3 tokens=1030
03-15 00:00 small: cost=0.50USD requests=2 tokens=300`)

	// A recorder of the first release keeps no stamp, name or charges with an entry.
	l.exec(`INSERT INTO entries (time, stream, seq, kind, tenant, allowed, repeat, plan, policy_version, usage_meters, usage_units, attribute_keys, attribute_values)
		SELECT '2026-01-20 12:00:00', 'old', number + 1, 'decision', 'acme', true, number = 1, 'team', 1, ['requests', 'tokens'], [1, 300], ['model'], ['small'] FROM numbers(2)`)
	want(t, "the first release's", l.history(ctx, "2026-01-01", "2026-02-01", "day"), "\n01-20 00:00: cost=0.60USD requests=1 tokens=300")
}

func TestHistoryTakesARefundOnceAndIsFiltered(t *testing.T) {
	t.Parallel()
	l, ctx := newLedger(t), t.Context()
	l.call(call{when: "03-16 08:00", app: "search", model: "large", tokens: 1000})
	l.call(call{when: "03-16 08:00", app: "chat", model: "small", tokens: 3000})
	cost := func(groupBy string, where ...string) string {
		return l.historyOf(ctx, &quotaledgerv1.UsageHistoryRequest{Step: "month", Meter: "cost", GroupBy: []string{groupBy}, Where: where})
	}
	// The refund is made in two parts on one quota, and whole on the other.
	l.correct("b1", "03-17 08:00", "budget", "search", -100)
	l.deliver(l.correct("b2", "03-17 09:00", "budget", "search", -200))
	l.record()
	want(t, "only the budget is corrected", cost("app"), "\n03-15 00:00 -: cost=3.00USD\n03-15 00:00 chat: cost=6.00USD\n03-15 00:00 search: cost=7.00USD")
	l.correct("s1", "03-18 08:00", "spend", "", -300)
	l.correct("s1", "03-19 08:00", "spend", "", -300)
	l.record()
	want(t, "the total", cost(""), "\n03-15 00:00: cost=13.00USD")
	want(t, "by app", cost("app"), "\n03-15 00:00 chat: cost=6.00USD\n03-15 00:00 search: cost=7.00USD")
	want(t, "one app", cost("", "app=search"), "\n03-15 00:00: cost=7.00USD")
	want(t, "one app by model", cost("model", "app=search"), "\n03-15 00:00 -: cost=-3.00USD\n03-15 00:00 large: cost=10.00USD")
	want(t, "two keys", cost("", "model=small", "method="), "\n03-15 00:00: cost=6.00USD")
	want(t, "a value that is not SQL", cost("", "model=') OR ('$1'='$1"), "")

	page, err := l.UsageHistory(ctx, &quotaledgerv1.UsageHistoryRequest{Tenant: "acme", From: "2026-03-19"})
	must(t, err)
	want(t, "a span with only a repeat, and its zone", fmt.Sprintf("%d %s", len(page.GetRows()), page.GetTimezone()), "0 Asia/Kolkata")
}

func TestHistoryCountsAnEventOnceWhoseCopiesFellInTwoWindows(t *testing.T) {
	t.Parallel()
	l, ctx := newLedger(t), t.Context()
	l.call(call{when: "03-10 08:00", model: "large", tokens: 100, row: "raced"})
	l.call(call{when: "03-17 08:00", model: "large", tokens: 100, row: "raced"})
	l.call(call{when: "03-17 08:00", model: "large", tokens: 7, row: "alone"})
	l.record()
	scope := restate.Scope{Tenant: "acme", Span: policy.Window{Start: at("03-01 00:00"), End: at("04-01 00:00")}}
	_, err := restate.Restater{History: l.History, Ledger: tables.Restating(tables.Of(l.Store))}.Run(ctx, scope, func(e *ledgerv1.Entry) error {
		l.add(e)
		return nil
	})
	must(t, err)
	l.record()
	page, err := l.ListStatements(ctx, &quotaledgerv1.ListStatementsRequest{Tenant: "acme", Limit: "spend"})
	must(t, err)
	want(t, "the second statement", page.GetStatements()[0].GetUsed(), "0.07")

	const first, second = "\n02-15 00:00: cost=1.00USD requests=1 tokens=100", "\n03-15 00:00: cost=0.07USD requests=1 tokens=7"
	want(t, "both months", l.history(ctx, "2026-02-15", "", "month"), first+second)
	want(t, "the second month alone", l.history(ctx, "", "", "month"), second)
}

func TestHistoryIsPagedByWholeStepsAndBoundsItsGroups(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	insert := func(day string, calls, apps int) {
		l.exec(fmt.Sprintf(`INSERT INTO entries (time, stream, seq, kind, tenant, allowed, app, charged_version, usage_meters, usage_units)
			SELECT toDateTime64('%s 12:00:00', 6, 'UTC') + INTERVAL intDiv(number, %d) DAY, 'stream', number + 1, 'decision', 'acme', true, toString(number %% %[2]d), 1, ['requests'], [1]
			FROM numbers(%d)`, day, apps, calls))
	}
	insert("2026-02-01", 7000, 1000)
	insert("2026-03-01", 1001, 1001)
	r := &quotaledgerv1.UsageHistoryRequest{Tenant: "acme", From: "2026-02-01", To: "2026-03-01", GroupBy: []string{"app"}}
	var pages []string
	for {
		page, err := l.UsageHistory(t.Context(), r)
		must(t, err)
		pages = append(pages, fmt.Sprint(len(page.GetRows()), " from ", page.GetRows()[0].GetStart().AsTime().In(india).Day()))
		if r.After = page.GetNext(); r.GetAfter() == "" {
			break
		}
	}
	want(t, "pages", strings.Join(pages, ", "), "5000 from 1, 2000 from 6")

	r.From, r.To = "2026-03-01", ""
	_, err := l.UsageHistory(t.Context(), r)
	if fault, ok := errors.AsType[*policy.FieldError](err); !ok || fault.Field != "group_by" {
		t.Errorf("1,001 groups gave %v", err)
	}
	l.Bounds.Memory = 1
	if _, err = l.UsageHistory(t.Context(), r); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a read past its memory gave %v", err)
	}
	l.Bounds = reports.DefaultBounds()
	l.Bounds.Time = 0
	if _, err = l.UsageHistory(t.Context(), r); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a read past its time gave %v", err)
	}
}

func TestAWrongFieldOfAHistoryIsNamed(t *testing.T) {
	s := &reports.Service{History: newHistory(t), Now: func() policy.Instant { return at("03-20 12:00") }}
	for _, c := range []struct {
		field string
		*quotaledgerv1.UsageHistoryRequest
	}{
		{"from", &quotaledgerv1.UsageHistoryRequest{From: "yesterday"}},
		{"from", &quotaledgerv1.UsageHistoryRequest{From: "2026-04-01"}},
		{"from", &quotaledgerv1.UsageHistoryRequest{From: "2025-01-01", To: "2026-02-06"}},
		{"to", &quotaledgerv1.UsageHistoryRequest{From: "2026-03-02", To: "2026-03-02"}},
		{"step", &quotaledgerv1.UsageHistoryRequest{Step: "week"}},
		{"step", &quotaledgerv1.UsageHistoryRequest{From: "2026-01-01", To: "2026-02-12", Step: "hour"}},
		{"group_by", &quotaledgerv1.UsageHistoryRequest{GroupBy: []string{"colour"}}},
		{"group_by", &quotaledgerv1.UsageHistoryRequest{GroupBy: []string{"app,endpoint", "method", "model"}}},
		{"where", &quotaledgerv1.UsageHistoryRequest{Where: []string{"app"}}},
		{"where", &quotaledgerv1.UsageHistoryRequest{Where: []string{"colour=red"}}},
		{"where", &quotaledgerv1.UsageHistoryRequest{Where: []string{"app=a", "app=b"}}},
		{"where", &quotaledgerv1.UsageHistoryRequest{Where: []string{"model=" + strings.Repeat("x", 5000)}}},
		{"meter", &quotaledgerv1.UsageHistoryRequest{Meter: " "}},
		{"after", &quotaledgerv1.UsageHistoryRequest{After: "LjE"}},
	} {
		c.Tenant = "acme"
		_, err := s.UsageHistory(t.Context(), c.UsageHistoryRequest)
		if fault, ok := errors.AsType[*policy.FieldError](err); !ok || fault.Field != c.field {
			t.Errorf("%v gave %v, and not a fault of %s", c.UsageHistoryRequest, err, c.field)
		}
	}
	if _, err := s.UsageHistory(t.Context(), &quotaledgerv1.UsageHistoryRequest{Tenant: "nobody"}); status.Code(err) != codes.NotFound {
		t.Errorf("an unknown tenant gave %v", err)
	}
}
