package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestFinanceVoidsARowOnceAndSeesWhatARequestIsFor(t *testing.T) {
	t.Parallel()
	s := startActions(t)
	usage, at := filepath.Join(s.dir, "open.csv"), time.Now().Add(-time.Minute).Format(time.RFC3339)
	importTokens := func(tokens int) {
		t.Helper()
		must(t, os.WriteFile(usage, fmt.Appendf(nil, "id,time,tenant,app,meter,units\nopen-1,%s,acme,web,tokens,%d\n", at, tokens), 0o600))
		s.run("import", usage).expect(0)
		s.awaitRows("SELECT toInt64(sum(amount) * 100) FROM usage_entries WHERE limit_name = 'spend'", fmt.Sprintf("(%d)", tokens))
	}
	statement := func() screen { return s.open("fay", "statement?tenant=acme&limit=spend").expect(200, "row open-1") }

	// The row counts 60.00 on both spend and budget, and gives that away once.
	importTokens(6000)
	statement().follow("Void").press("review", "reason", "a test").expect(200, "Nothing has changed yet", "55.00 USD 0.00 USD").confirmTwice()
	equal(t, "the forms of a voided row", statement().offers(), "")
	importTokens(8000)
	equal(t, "the forms once a corrected row has its id", statement().offers(), "Void, Void a whole import")
	statement().follow("Void").press("review", "reason", "a test").expect(200, "It gives away 80.00 USD")

	month := time.Date(noon.Year(), noon.Month()-2, 1, 0, 0, 0, 0, noon.Location())
	named := fmt.Sprintf("for the period from %s to %s", month.Format("2 Jan 2006"), month.AddDate(0, 1, -1).Format("2 Jan 2006"))
	period, belowZero := s.open("fay", "period?tenant=acme&at="+monthsAgo(2).Format(time.DateOnly)), "a total below 0, of -50.00 USD, "+named
	period.follow("Credit the bill").press("review", "amount", "250", "reason", "an outage").expect(200, belowZero).press("confirm").expect(200, "Waiting for approval")
	s.open("fin", "approvals").expect(200, "a credit of 250.00 USD, "+named).follow("Approve").press("review", "reason", "agreed").expect(200, named).
		press("confirm").expect(200, "Recorded", belowZero)

	run(t, []string{"QUOTALEDGER_TOKEN=fay"}, "adjust", "acme", "--id", "more", "--reason", "why", "--limit", "calls", "--grant", "2000", "--at", month.Format(time.DateOnly), "--api", s.dev.grpc).
		expect(0, "a total below 0, of -150.00 USD")
	s.open("fin", "approvals").expect(200, "at "+month.Format(time.DateTime)+" "+noon.Location().String())
}
