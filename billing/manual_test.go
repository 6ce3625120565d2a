package billing_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"quotaledger/billing/books"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/internal/grants"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

var (
	policyBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	queryBlock  = regexp.MustCompile("```sql\n([^`]*)```\n\n((?:\\|.*\n)*)")
	viewRow     = regexp.MustCompile("(?m)^\\| `(\\w+)` \\|[^|]*\\| (`.*`) \\|$")
	// Streams have random names, for which the manual shows one.
	decisionID = regexp.MustCompile(`^\w{10,}-(\d+)$`)
)

func page(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../docs/" + name)
	bt.Must(t, err)
	return string(text)
}

// auditedMarch is the month that the manual's results are for.
func auditedMarch(t *testing.T) *bt.Ledger {
	l := bt.New(t, "2026-03-01", policyBlock.FindStringSubmatch(page(t, "audit.md"))[1])
	l.Exec(`INSERT INTO release_records (version, stage, author, approver, reason) VALUES (1, 'live', 'pricing', 'finance', 'daily quotas')`)
	enforcer := l.Enforcer().Use("acme", "2026-03-02 10:00", 115).
		Use("acme", "2026-03-03 09:00", 80).Use("acme", "2026-03-03 12:00", 30).Use("acme", "2026-03-03 15:00", 10).
		Use("acme", "2026-03-04 10:00", 10).Use("acme", "2026-03-10 10:00", 150)
	for _, at := range []string{"2026-03-10T14:00:00Z", "2026-03-10T14:00:20Z"} {
		enforcer.Call(bt.Call{Tenant: "acme", At: bt.At(at), Units: 15, Degraded: true})
	}
	enforcer.Add(&ledgerv1.Entry{TimeUs: int64(bt.At("2026-03-10 15:00")), Tenant: "acme", Body: &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{
		Reason: "quota", DeniedBy: "daily", Calls: 1, Plan: "pro", PolicyVersion: 1, TraceId: "4bf92f35",
	}}}).Record()
	l.KeepRecording().Grant(grants.Request{Tenant: "lumen", ID: "pack-1", Limit: "spend", Amount: "10.00", Paid: "8.00", At: bt.At("2026-03-01"), Expires: bt.At("2026-03-20")})
	calls := l.Enforcer()
	for _, c := range []struct {
		at            string
		input, output int64
	}{{"2026-03-05 10:00", 2_000_000, 300_000}, {"2026-03-12 10:00", 1_000_000, 150_000}, {"2026-03-25 10:00", 400_000, 100_000}} {
		calls.Call(bt.Call{Tenant: "lumen", At: bt.At(c.at), Units: 1, Usage: map[string]int64{"input_tokens": c.input, "output_tokens": c.output}})
	}
	calls.Pending()[2].GetDecision().Reserved = true
	calls.Record()
	l.Close("2026-04-01 01:00")
	l.SetClock("2026-04-02 09:00")
	l.Import("2026-03-03", "2026-03-04").Call(bt.Call{Tenant: "acme", At: bt.At("2026-03-03 18:00"), Units: 5, Row: "r1"}).Close()
	_, err := l.Adjust(books.Adjustment{Tenant: "acme", ID: "case-78", Amount: amount(t, "-5"), At: bt.At("2026-03-10 15:00")})
	bt.Must(t, err)
	l.Close("2026-04-02 09:01")
	return l
}

func markdown(t *testing.T, l *bt.Ledger, query string) string {
	t.Helper()
	rows, err := l.Store.Query(t.Context(), query)
	if err != nil {
		t.Errorf("%s\n%v", query, err)
		return ""
	}
	table := "| " + strings.Join(rows.Columns(), " | ") + " |\n" + strings.Repeat("|---", len(rows.Columns())) + "|\n"
	for row, ok := rows.Next(); ok; row, ok = rows.Next() {
		for _, value := range row {
			switch v := value.(type) {
			case time.Time:
				value = v.UTC().Format(time.DateTime)
			case string:
				value = decisionID.ReplaceAllString(v, "…-$1")
			case nil:
				value = "null"
			}
			table += fmt.Sprintf("| %v ", value)
		}
		table += "|\n"
	}
	bt.Must(t, rows.Close())
	return table
}

func TestTheManualsQueriesGiveItsResults(t *testing.T) {
	t.Parallel()
	l := auditedMarch(t)
	for _, name := range []string{"audit.md", "sql.md"} {
		text := page(t, name)
		queries := queryBlock.FindAllStringSubmatch(text, -1)
		if len(queries) == 0 || len(queries) != strings.Count(text, "```sql") {
			t.Errorf("%s: found only %d of its queries", name, len(queries))
		}
		for _, block := range queries {
			if got := markdown(t, l, block[1]); got != block[2] {
				t.Errorf("%s:\n%s\ngives:\n%s\nbut the page shows:\n%s", name, block[1], got, block[2])
			}
		}
	}
	views := viewRow.FindAllStringSubmatch(page(t, "sql.md"), -1)
	if len(views) < 20 {
		t.Errorf("sql.md lists only %d views", len(views))
	}
	for _, view := range views {
		l.Want(`SELECT `+view[2]+` FROM `+view[1]+` LIMIT 0`, "")
	}
}

// auditQuery returns the first of audit.md's queries that has a phrase.
func auditQuery(t *testing.T, phrase string) string {
	t.Helper()
	queries := queryBlock.FindAllStringSubmatch(page(t, "audit.md"), -1)
	return queries[slices.IndexFunc(queries, func(block []string) bool { return strings.Contains(block[1], phrase) })][1]
}

func TestTheManualsQueriesFollowASplitWindow(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-02-01", `
plans:
  old: {currency: USD, limits: {daily: {quota: 31/month, borrow: {max: 2, settle: repay}, overage: {price: 1}}}}
  new: {extends: old, on_change: prorate}
tenants:
  acme: {plan: old}
`).KeepRecording()
	l.Enforcer().Use("acme", "2026-02-10", 33).Use("acme", "2026-03-03 09:10", 12).Record()
	l.Import("2026-03-03", "2026-03-04").Call(bt.Call{Tenant: "acme", At: bt.At("2026-03-03 09:20"), Units: 8, Row: "r1"}).Close()
	l.Close("2026-03-05")
	l.SetPlan("acme", "new", "2026-03-11")
	l.Close("2026-03-12")
	l.Want(`SELECT used, overage FROM statements WHERE window_start = '2026-03-01' ORDER BY window_end`, "20 10; 0 0")

	inMarch := strings.NewReplacer("window_start = '2026-03-03'", "window_start = '2026-03-01'").Replace
	l.Want(`SELECT kind, units, overage_units FROM (`+inMarch(auditQuery(t, "AS overage_units"))+`)`, "restatement 20 10")
	l.Want(`SELECT units, assumeNotNull(allowance_then) FROM (`+auditQuery(t, "AS allowance_then")+`) WHERE borrowed_on = '2026-02-01'`, "2 8")
	l.Want(`SELECT usage['requests'], concat(file, ':', toString(line), ':', actor) FROM (`+inMarch(auditQuery(t, "FROM imported_usage"))+`) ORDER BY time`,
		"12 :0:; 8 usage.csv:2:ada")
}

func TestTheManualNamesTheCallsBehindAnOverageAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	text := page(t, "audit.md")
	starter := "plans:\n  starter: {currency: USD, limits: {daily: {quota: 10/day, overage: {price: 1}}}}\n"
	l := bt.New(t, "2026-03-01", strings.Replace(policyBlock.FindStringSubmatch(text)[1], "plans:\n", starter, 1))
	l.SetPlan("acme", "starter", "2026-03-02")
	l.SetPlan("acme", "pro", "2026-03-03 12:00")
	l.Enforcer().Use("acme", "2026-03-03 09:00", 8).Use("acme", "2026-03-03 10:00", 7).Use("acme", "2026-03-03 11:00", 4).
		Use("acme", "2026-03-03 13:00", 60).Use("acme", "2026-03-03 14:00", 50).Use("acme", "2026-03-03 15:00", 3).Record()
	calls := auditQuery(t, "AS overage_units")
	// Starter's 10 run out at 10:00. Pro has 90 left and lends 20, which run out at 15:00.
	l.Want(`SELECT toHour(time), overage_units FROM (`+calls+`) ORDER BY 1`, "9 0; 10 5; 11 4; 13 0; 14 0; 15 3")
}
