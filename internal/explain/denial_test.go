package explain_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"quotaledger/internal/explain"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
)

func TestADenialIsToldWithTheNumbersThatItRecorded(t *testing.T) {
	store := ledgertest.Store(t)
	const today = " window_start_us: 1773100800000000 window_end_us: 1773187200000000 "
	cases := []struct {
		reason, denial string
		says           []string
	}{
		{"quota", `meter: "tokens" subject: "user=ann" asked: 7 remaining: 3 cap: 140 used: 137 size: 100 granted: 20 credited: 15 repaid: 5 borrow_max: 4 overage_max: 6` + today, []string{
			`tenant "acme", limit "l", subject "user=ann", in the window from 2026-03-10T00:00:00Z to 2026-03-11T00:00:00Z`,
			"asked for 7 tokens, with 3 left; the enforcer saw 137 of 140 used",
			"140, from a quota of 100, 20 of top-ups, 15 of credit, less 5 repaid, up to 4 borrowed, up to 6 of overage",
		}},
		{"quota", `meter: "cost" currency: "USD" asked: 250000000 cap: 5000000000 used: 5000000000 size: 5000000000` + today, []string{"asked for 0.25 USD, with 0.00 USD left; the enforcer saw 5.00 USD of 5.00 USD used"}},
		{"rate", `scope: DENIAL_SCOPE_REGION meter: "tokens" asked: 9 remaining: 4 cap: 4 size: 2 period_us: 60000000`, []string{"a rate of 2 tokens in 1m0s", "0 of 4 used in this region, so the call would not have fitted"}},
		{"concurrency", `shared: true asked: 1 cap: 777 used: 777 size: 777`, []string{`shared limit "l", with 777 slots`, "asked for 1 slot, with 0 left"}},
		{"unavailable", `cause: DENIAL_CAUSE_ALLOWANCE meter: "requests" asked: 1 cap: 3 used: 3 size: 3 seen_us: 1773144000000000` + today, []string{
			"with 0 left of that allowance; Redis last said 3 of 3 used, at 2026-03-10T12:00:00Z, and what was used after that is not known",
		}},
		{"unavailable", `cause: DENIAL_CAUSE_RISK meter: "requests" asked: 1 uncounted: true size: 3` + today, []string{"risk was high", "1 requests; how much of the limit was used is not known"}},
		{"unavailable", "", []string{"not recorded: an enforcer or a recorder of an earlier release"}},
	}
	stream, at := ledger.NewStreamName(), policy.InstantOf(time.Date(2026, 3, 10, 13, 0, 0, 0, time.UTC))
	var deliveries []clickhouse.Delivery
	for i, c := range cases {
		d := &ledgerv1.Decision{Reason: c.reason, DeniedBy: "l", Limits: []string{"l", "secret"}, ShadowDeniedBy: []string{"secret"}}
		if c.denial != "" {
			d.Denial = new(ledgerv1.Denial)
			must(t, prototext.Unmarshal([]byte(c.denial), d.Denial))
		}
		deliveries = append(deliveries, clickhouse.Delivery{SentAt: at.Time(), Entry: &ledgerv1.Entry{
			Format: ledger.Format, Stream: stream, Seq: uint64(i + 1), TimeUs: int64(at), Tenant: "acme", Body: &ledgerv1.Entry_Decision{Decision: d},
		}})
	}
	must(t, store.Record(t.Context(), deliveries))

	for i, c := range cases {
		story, err := explain.Read(t.Context(), store, ledger.EntryID{Stream: stream, Seq: uint64(i + 1)})
		must(t, err)
		told := fmt.Sprint(story.Lines())
		for _, says := range c.says {
			if !strings.Contains(told, says) || strings.Contains(told, "not over") {
				t.Errorf("got %s, want %q", told, says)
			}
		}
	}

	shared, err := explain.ReadForTenant(t.Context(), store, nil, ledger.EntryID{Stream: stream, Seq: 4}, "acme")
	must(t, err)
	record, err := json.Marshal(shared)
	must(t, err)
	// A stream's random name may hold any digits.
	told := strings.ReplaceAll(fmt.Sprint(shared.Lines(), string(record)), stream, "")
	if strings.Contains(told, "777") || strings.Contains(told, "secret") || !strings.Contains(told, "shared with other tenants") {
		t.Errorf("a tenant is told %s", told)
	}
}

func TestAnIDIsReadHoweverItWasPasted(t *testing.T) {
	want := ledger.EntryID{Stream: "3k7qv2m4xw6zt5a2", Seq: 42}
	for _, text := range []string{
		"3k7qv2m4xw6zt5a2-42", " 3K7QV2M4XW6ZT5A2-42\n", "3k7qv2m4xw6zt5a2–42", "3k7qv2m4xw6zt5a2 - 42", "3k7qv2m4xw6zt5a242",
		"3k7q-v2m4-xw6z-t5a2-42", "`3k7qv2m4xw6zt5a2\u2011\u200b42`.",
	} {
		if got, err := explain.ParseID(text); got != want {
			t.Errorf("%q: got %v and %v", text, got, err)
		}
	}
	for _, text := range []string{"", "acme", "3k7qv2m4xw6zt5a2", "3k7qv2m4xw6zt5a2-0", "3k7qv2m4xw6zt5a2-99999999999999999999"} {
		if got, err := explain.ParseID(text); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}
