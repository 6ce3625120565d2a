package billing_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"quotaledger/billing"
	"quotaledger/billing/books"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// pricedBy is a policy whose money meter has the given terms.
func pricedBy(terms ...string) string {
	return `
meters: {cost: {currency: USD, sum: [` + strings.Join(terms, ", ") + `]}}
plans: {starter: {currency: USD, limits: {spend: {quota: 5.00/month, meter: cost, overage: {}}}}}`
}

func term(meter, model, price string) string {
	return fmt.Sprintf("{meter: %s, match: {model: %s}, price: %s}", meter, model, price)
}

func modelCall(model, row string, input, output int64) bt.Call {
	return bt.Call{
		Tenant: "acme", At: bt.At("2026-03-10"), Units: 1, Row: row,
		Attributes: map[string]string{"model": model}, Usage: map[string]int64{"input": input, "output": output},
	}
}

// keptCheckpoint is a clickhouse.CheckpointWriter.
type keptCheckpoint []*ledgerv1.Checkpoint

func (k *keptCheckpoint) Add(_ context.Context, _ string, record *ledgerv1.Checkpoint) error {
	*k = append(*k, proto.CloneOf(record))
	return nil
}

func (*keptCheckpoint) Flush(context.Context) error { return nil }

func TestEachTermsQuantityIsBilledOnceAndFollowsCorrections(t *testing.T) {
	t.Parallel()
	l := onStarter(t, pricedBy(term("input", "large", "0.01"), term("output", "large", "0.03")))
	calls := l.Enforcer().Call(modelCall("large", "", 300, 100))
	first := calls.Pending()[0]
	calls.Record()
	calls.Call(modelCall("large", "", 300, 100)).Record()
	bt.Must(t, l.Store.Record(t.Context(), []clickhouse.Delivery{{Entry: first, SentAt: l.Now()}}))
	for range 2 {
		l.Import("2026-03-10", "2026-03-11").Call(modelCall("small", "r1", 500, 0)).Close()
	}
	rows := l.Import("2026-03-10", "2026-03-11").Call(modelCall("large", "r2", 100, 0))
	rows.Close()
	l.SetClock("2026-03-20")
	_, err := l.Adjust(books.Adjustment{Tenant: "acme", ID: "by-hand", Limit: "spend", Usage: policy.Billionths / 2})
	bt.Must(t, err)
	l.Close("2026-04-02")
	const lines = `SELECT item, subkind, reference, toString(unit_price), sum(units) AS n, toString(sum(amount)) AS a FROM charges
		GROUP BY ALL HAVING n != 0 OR a != '0' ORDER BY ALL`
	l.Want(lines, "credit allowance 0 0 -5; overage term 0 0 0.5; overage term input (model: large) 0.01 700 7; "+
		"overage term output (model: large) 0.03 200 6; overage term unpriced: input 0 500 0")
	l.Want(`SELECT toString(day), tenant, limit_name, meter, quantity FROM unpriced_usage`, "2026-03-10 acme spend input 500")
	const spend = `SELECT toDayOfMonth(day), term, toString(unit_price), quantity, toString(amount), currency FROM daily_spend ORDER BY ALL`
	l.Want(spend, "10 input (model: large) 0.01 700 7 USD; 10 output (model: large) 0.03 200 6 USD; 10 unpriced: input 0 500 0 USD; 20 0 0 0.5 USD")

	// The enforcer's calls cost the same under these prices, so only their breakdown changes.
	l.Release("2026-04-02", pricedBy(term("input", "large", "0.02"), term("output", "large", "0"), term("input", "small", "0.001")))
	l.SetClock("2026-04-03")
	done, err := l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", 2))
	wantEffects(t, done, err, "acme 2026-03 closed=true 8.50 to 10.00")
	l.Close("2026-04-03")
	l.Want(`SELECT count() FROM unpriced_usage`, "0")

	done, err = l.NewBiller().Void(t.Context(), billing.Void{Imports: []string{rows.Name()}, Actor: "finance", Reason: "a test run"})
	wantEffects(t, done, err, "acme 2026-03 closed=true 10.00 to 8.00")
	l.Close("2026-04-04")
	wantPostings(l, "8.5; 1.5; -2")
	l.Want(lines, "credit allowance 0 0 -5; overage term 0 0 0.5; overage term input (model: large) 0.02 600 12; "+
		"overage term input (model: small) 0.001 500 0.5; overage term output (model: large) 0 200 0")
	l.Want(spend, "10 input (model: large) 0.02 600 12 USD; 10 input (model: small) 0.001 500 0.5 USD; 10 output (model: large) 0 200 0 USD; 20 0 0 0.5 USD")
	l.Verified()

	const quantities = `SELECT term, price, sum(quantity) FROM tallies FINAL
		ARRAY JOIN priced_terms AS term, priced_prices AS price, priced_quantities AS quantity GROUP BY ALL ORDER BY ALL`
	want := l.SQL(quantities)
	var kept keptCheckpoint
	bt.Must(t, l.Store.Checkpoint(t.Context(), &kept))
	l.Exec(`TRUNCATE TABLE tallies`)
	bt.Must(t, l.Store.Restore(t.Context(), kept))
	l.Want(quantities, want)

	l.Exec(`TRUNCATE TABLE stream_runs`)
	differences := func() int {
		audit, err := l.Store.Audit(t.Context())
		bt.Must(t, err)
		found, err := audit.Tallies(t.Context())
		bt.Must(t, err)
		return len(found)
	}
	before := differences()
	l.Exec(`ALTER TABLE entry_charges UPDATE priced_quantities = [600, 0] WHERE kind = 'decision' AND seq = 1 SETTINGS mutations_sync = 1`)
	edited, err := billing.Verify(t.Context(), l.Store)
	if after := differences(); before != 0 || after != 1 || len(edited) != 3 || err != nil {
		t.Errorf("%d tallies differed, and %d after an edit of quantities; postings: %q, error %v", before, after, edited, err)
	}

	// A float would lose the last billionth.
	l.Exec(`ALTER TABLE tallies UPDATE spent = 100000000000000001 WHERE name = 'adjustment:by-hand' SETTINGS mutations_sync = 1`)
	l.Want(`SELECT toString(amount) FROM daily_spend WHERE term = ''`, "100000000.000000001")
}
