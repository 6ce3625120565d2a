package billing_test

import (
	"strings"
	"testing"

	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/internal/explain"
	"quotaledger/ledger"
)

func TestARestatedRowIsExplainedAsItCountsNow(t *testing.T) {
	t.Parallel()
	l := onStarter(t, starterAndPro)
	l.Import("2026-03-03", "2026-03-04").Call(bt.Call{Tenant: "acme", At: bt.At("2026-03-03 09:20"), Units: 8, Row: "r1"}).Close()
	l.Close("2026-03-05")
	l.SetPlan("acme", "pro", "2026-03-01")
	l.Close("2026-03-06")
	// A second biller that raced the first leaves the same restatement in a stream of its own.
	for _, table := range []string{"entries", "entry_charges"} {
		l.Exec(`INSERT INTO ` + table + ` SELECT * REPLACE ('zzzzzzzzzzzzzzzz' AS stream) FROM ` + table + ` WHERE kind = 'restatement'`)
	}
	l.Want(`SELECT count() FROM entry_sources WHERE kind = 'restatement'`, "2")

	id, err := ledger.ParseEntryID(l.SQL(`SELECT entry_id FROM imported_usage`))
	bt.Must(t, err)
	story, err := explain.Entry(t.Context(), l.Store, id)
	bt.Must(t, err)
	told := map[string]string{}
	for _, line := range story.Lines() {
		told[line.Topic] += line.Text
	}
	for topic, want := range map[string]string{
		"Charged":   `under plan "starter"`,
		"Statement": `the allowance is that of plan "pro"`,
		"Restated":  l.SQL(`SELECT DISTINCT decision_id FROM usage_entries WHERE kind = 'restatement'`),
		"Now":       `counts under plan "pro" at the prices of release 1`,
	} {
		if !strings.Contains(told[topic], want) {
			t.Errorf("%s: got %q, want it to have %q", topic, told[topic], want)
		}
	}
	if strings.Contains(told["Restated"], "zzzz") || strings.Contains(told["Now"], "starter") {
		t.Errorf("it tells of what does not count: %q", told)
	}
}
