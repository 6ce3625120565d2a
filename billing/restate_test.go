package billing_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"quotaledger/billing"
	"quotaledger/billing/books"
	"quotaledger/billing/internal/billingtest"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

const starterAndPro = `
plans:
  starter:
    currency: USD
    fee: 30
    limits:
      calls: {quota: 1000/month, overage: {price: 0.05}}
  pro:
    currency: USD
    fee: 300
    limits:
      calls: {quota: 20000/month, overage: {price: 0.02}}
`

// onStarter returns a ledger in which acme has been on the plan starter since 1 March 2026.
func onStarter(t *testing.T, document string) *billingtest.Ledger {
	t.Helper()
	l := billingtest.New(t, "2026-03-01", document).KeepRecording()
	l.SetPlan("acme", "starter", "2026-03-01")
	return l
}

func wantPostings(l *billingtest.Ledger, totals string) {
	l.Want(`SELECT toString(toDecimal64(total, 2)) FROM postings FINAL ORDER BY tenant, period_start, revision`, totals)
}

func spelled(effects []billing.Effect) string {
	var lines []string
	for _, e := range effects {
		line := fmt.Sprintf("%s %s closed=%t %s to %s", e.Tenant, e.PeriodStart.String()[:7], e.Closed, e.Before, e.After)
		if !e.EarnedBefore.Equal(e.EarnedAfter) {
			line += fmt.Sprintf(" earning %s to %s", e.EarnedBefore, e.EarnedAfter)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; ")
}

func wantEffects(t *testing.T, done billing.Correction, err error, want string) {
	t.Helper()
	billingtest.Must(t, err)
	if got := spelled(done.Effects); got != want {
		t.Errorf("effects\n got: %s\nwant: %s", got, want)
	}
}

func wantRefusal(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func restatement(l *billingtest.Ledger, from string, release uint32) billing.Restatement {
	return billing.Restatement{
		Tenant: "acme", Span: policy.Window{Start: billingtest.At(from)}, Actor: "finance", Reason: "agreed", Region: "default",
		Release: release, Publish: l.PublishCorrections,
	}
}

func TestABackDatedPlanRestatesItsUsage(t *testing.T) {
	l := onStarter(t, starterAndPro)
	l.Enforcer().Use("acme", "2026-03-10", 9000).Use("acme", "2026-03-10 17:30", 6000).Record()
	l.Close("2026-04-02")
	wantPostings(l, "730")

	wantMoveTo := func(plan string, repeat uint32, want string) {
		t.Helper()
		change, err := l.NewBiller().NewChange(t.Context())
		billingtest.Must(t, err)
		billingtest.Must(t, change.AddRecords(t.Context(), policy.TenantRecord{Tenant: "acme", Plan: plan, At: billingtest.At("2026-03-01"), Repeat: repeat}))
		effects, err := change.Effects(t.Context())
		wantEffects(t, billing.Correction{Effects: effects}, err, want)
	}
	wantMoveTo("pro", 0, "acme 2026-03 closed=true 730.00 to 300.00; acme 2026-04 closed=false 30.00 to 300.00")

	l.SetPlan("acme", "pro", "2026-03-01")
	// No biller has restated the usage yet, and the next change starts from what this one foretold.
	wantMoveTo("starter", 1, "acme 2026-03 closed=true 300.00 to 730.00; acme 2026-04 closed=false 300.00 to 30.00")
	l.Close("2026-04-03")
	wantPostings(l, "730; -430")
	l.Want(`SELECT plan, quota, used, included, overage FROM statements`, "pro 20000 15000 15000 0")
	l.Want(`SELECT kind, plan, sum(units) FROM usage_entries GROUP BY ALL ORDER BY ALL`, "decision starter 15000; restatement pro 15000; restatement starter -15000")
	l.Want(`SELECT DISTINCT actor, actor_reason FROM entries WHERE kind = 'restatement'`, "biller support entered a tenant record dated 2026-03-01T00:00:00Z")

	// Looking at everything again adds nothing.
	_, _, err := l.NewBiller().CloseWithEffects(t.Context(), billing.Closing{All: true})
	billingtest.Must(t, err)
	l.Want(`SELECT count() FROM entries FINAL WHERE kind = 'restatement'`, "2")
	l.Verified()
}

func TestARestatementNamesTheLatestOfSeveralRecords(t *testing.T) {
	l := onStarter(t, starterAndPro)
	l.Enforcer().Use("acme", "2026-03-10", 9000).Record()
	for i, plan := range []string{"pro", "starter", "pro"} {
		l.SetClock(fmt.Sprintf("2026-03-2%d", i))
		l.SetPlan("acme", plan, fmt.Sprintf("2026-03-0%d", i+2))
		billingtest.Must(t, l.NewBiller().RestateRecords(t.Context(), []string{"acme"}))
	}
	const dated = "support entered a tenant record dated "
	l.Want(`SELECT DISTINCT actor_reason FROM entries WHERE kind = 'restatement' ORDER BY 1`,
		dated+"2026-03-02T00:00:00Z; "+dated+"2026-03-03T00:00:00Z; "+dated+"2026-03-04T00:00:00Z")
}

func TestAPlanThatTheLedgerLacksYetGivesOneAdjustment(t *testing.T) {
	l := onStarter(t, starterAndPro)
	l.SetPlan("other", "starter", "2026-03-01")
	l.Enforcer().Use("acme", "2026-03-10", 15000).Record()
	l.Close("2026-04-02")
	l.Enforcer().Use("acme", "2026-03-11", 100).Use("other", "2026-03-11", 1100).Record()
	l.SetClock("2026-04-03")
	record := policy.TenantRecord{Tenant: "acme", Plan: "pro", At: billingtest.At("2026-03-01")}
	billingtest.Must(t, l.History.AddSignedRecord(record, policy.InstantOf(l.Now())))
	l.Close("2026-04-03")
	const postings = `SELECT tenant, total FROM postings FINAL WHERE period_start = '2026-03-01' ORDER BY tenant, revision`
	l.Want(postings, "acme 730; other 30; other 5")
	l.AddRecord(record, true)
	l.Close("2026-04-03")
	l.Want(postings, "acme 730; acme -430; other 30; other 5")
	l.Verified()
}

func TestUsageThatArrivesUnderStaleTermsIsRestated(t *testing.T) {
	l := onStarter(t, starterAndPro)
	cutOff := l.Enforcer().Use("acme", "2026-03-10", 3000).Settle("2026-03-11 01:00", 21000)
	l.SetPlan("acme", "pro", "2026-03-01")
	l.Close("2026-04-02")
	cutOff.Record()
	l.Close("2026-04-03")
	wantPostings(l, "300; 20")
	l.Verified()
}

func TestRetriesCountOnceUnderTheNewWindows(t *testing.T) {
	l := onStarter(t, `
plans:
  starter: {currency: USD, limits: {daily: {quota: 0/day, overage: {price: 1}}}}
  pro: {currency: USD, limits: {monthly: {quota: 0/month, overage: {price: 2}}}}
`)
	for _, at := range []string{"2026-03-10 23:50", "2026-03-10 23:55", "2026-03-11 00:05"} {
		l.Enforcer().Call(billingtest.Call{Tenant: "acme", At: billingtest.At(at), Units: 400, Key: "k"}).Settle(at, 130).Record()
	}
	l.Close("2026-04-02")
	wantPostings(l, "260")
	l.SetPlan("acme", "pro", "2026-03-01")
	l.Close("2026-04-03")
	l.Want(`SELECT limit_name, sum(used) FROM statements GROUP BY ALL ORDER BY ALL`, "daily 0; monthly 130")

	// A span that holds only the last retry still knows of the first.
	done, err := l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-11", 0))
	if wantEffects(t, done, err, ""); done.Entries != 0 {
		t.Errorf("wrote %d entries", done.Entries)
	}
	l.Verified()
}

func TestAPriceIsCorrectedAndTheCorrectionUndone(t *testing.T) {
	l := onStarter(t, strings.Replace(starterAndPro, "0.05", "0.50", 1))
	l.Enforcer().Use("acme", "2026-03-10", 1100).Record()
	l.Close("2026-04-02")
	l.Release("2026-04-02", starterAndPro)
	l.SetClock("2026-04-03")

	r := restatement(l, "2026-03-01", 2)
	r.DryRun = true
	done, err := l.NewBiller().Restate(t.Context(), r)
	wantEffects(t, done, err, "acme 2026-03 closed=true 80.00 to 35.00")
	l.Want(`SELECT count() FROM price_corrections`, "0")

	for i, release := range []uint32{2, 1, 2} {
		_, err := l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", release))
		billingtest.Must(t, err)
		l.Close(fmt.Sprintf("2026-04-1%d", i))
	}
	// Late usage obeys the correction.
	l.Enforcer().Use("acme", "2026-03-20", 100).Record()
	l.Close("2026-04-20")
	wantPostings(l, "80; -45; 45; -45; 5")
	l.Verified()

	_, err = l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", 9))
	wantRefusal(t, err, "no release 9")
}

func TestACorrectionShowsNothingOfOtherWritesThatAreNotPosted(t *testing.T) {
	l := onStarter(t, strings.Replace(starterAndPro, "0.05", "0.50", 1))
	file := l.Import("2026-03-10", "2026-03-10")
	file.Call(billingtest.Call{Tenant: "acme", At: billingtest.At("2026-03-10"), Units: 20100, Row: "r1"}).Close()
	l.Close("2026-04-02")
	l.Release("2026-04-02", strings.Replace(starterAndPro, "0.02", "0.01", 1))
	l.SetClock("2026-04-03")
	restate := func(release uint32, dryRun bool, want string) {
		t.Helper()
		r := restatement(l, "2026-03-01", release)
		r.DryRun = dryRun
		done, err := l.NewBiller().Restate(t.Context(), r)
		wantEffects(t, done, err, want)
	}
	debit, err := money.Parse("300")
	billingtest.Must(t, err)
	_, err = l.Adjust(books.Adjustment{Tenant: "acme", ID: "debit", At: billingtest.At("2026-03-15"), Amount: debit})
	billingtest.Must(t, err)
	restate(0, true, "")
	restate(2, false, "acme 2026-03 closed=true 9880.00 to 1285.00")
	l.SetClock("2026-04-04")
	restate(1, false, "acme 2026-03 closed=true 1285.00 to 9880.00")

	// No biller has restated the usage for this plan yet.
	l.SetClock("2026-04-05")
	l.SetPlan("acme", "pro", "2026-03-01")
	restate(2, true, "acme 2026-03 closed=true 602.00 to 601.00")
	done, err := l.NewBiller().Void(t.Context(), billing.Void{Tenant: "acme", IDs: []string{"r1"}, Actor: "finance", Reason: "a test", DryRun: true})
	wantEffects(t, done, err, "acme 2026-03 closed=true 602.00 to 600.00")
}

func TestAnUndoneCorrectionLeavesNoGap(t *testing.T) {
	for name, undoneFrom := range map[string]string{"as a whole": "2026-03-01", "since the new release": "2026-04-03"} {
		t.Run(name, func(t *testing.T) {
			l := onStarter(t, strings.Replace(starterAndPro, "0.05", "0.50", 1))
			l.Release("2026-04-02", starterAndPro)
			restate := func(now, from string, release uint32) billing.Correction {
				l.SetClock(now)
				done, err := l.NewBiller().Restate(t.Context(), restatement(l, from, release))
				billingtest.Must(t, err)
				return done
			}
			restate("2026-04-03", "2026-03-01", 2)
			undone := restate("2026-04-10", undoneFrom, 1)
			if undoneFrom == "2026-03-01" && (undone.Span.End != billingtest.At("2026-04-02") || !strings.Contains(fmt.Sprint(undone.Warnings), "replaces the correction to release 2")) {
				t.Errorf("undone: %+v", undone)
			}
			restate("2026-04-11", "2026-03-01", 2)
			restate("2026-04-12", "2026-03-01", 2)
			l.Want(`SELECT policy_version FROM price_corrections ORDER BY signed_at`, "2; 1; 2")
			l.Enforcer().Use("acme", "2026-04-05", 1100).Record()
			l.Close("2026-05-02")
			wantPostings(l, "30; 35")
		})
	}
}

func TestACorrectionForAllCoversATenantThatIsEnteredLater(t *testing.T) {
	l := onStarter(t, strings.Replace(starterAndPro, "0.05", "0.50", 1))
	l.Release("2026-04-02", starterAndPro)
	l.SetClock("2026-04-03")
	r := restatement(l, "2026-03-01", 2)
	r.Tenant = ""
	_, err := l.NewBiller().Restate(t.Context(), r)
	billingtest.Must(t, err)
	l.Release("2026-04-04", starterAndPro)
	l.SetPlan("late", "starter", "2026-03-01")
	l.Enforcer().Use("late", "2026-03-10", 1100).Record()
	l.Close("2026-04-05")
	l.Want(`SELECT tenant, total FROM periods ORDER BY tenant`, "acme 30; late 35")
	l.Verified()
}

func TestUsageThatHadNoPriceIsChargedIfItsFactsWereKept(t *testing.T) {
	const unpriced = "plans: {starter: {currency: USD, limits: {admin: {quota: 0/month, match: {path: /admin}, overage: {price: 1}}%s}}}\n"
	l := onStarter(t, fmt.Sprintf(unpriced, "")+"keep: [model]")
	l.Enforcer().Call(billingtest.Call{
		Tenant: "acme", At: billingtest.At("2026-03-10"), Units: 1, Tokens: 500, Path: "/admin", Attributes: map[string]string{"model": "large", "tier": "batch"},
	}).Record()
	l.Close("2026-04-02")

	l.Release("2026-04-02", fmt.Sprintf(unpriced, ", tokens: {quota: 0/month, meter: tokens, match: {tier: batch}, overage: {price: 0.01}}"))
	_, err := l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", 2))
	wantRefusal(t, err, `lacks the attribute "tier", and the quota "tokens"`)
	l.Want(`SELECT count() FROM price_corrections`, "0")

	// The quota on the path is the same as it was, so it needs no path.
	l.Release("2026-04-02", fmt.Sprintf(unpriced, ", tokens: {quota: 0/month, meter: tokens, match: {model: large}, overage: {price: 0.01}}"))
	done, err := l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", 3))
	wantEffects(t, done, err, "acme 2026-03 closed=true 1.00 to 6.00")
	l.Close("2026-04-03")
	wantPostings(l, "1; 5")
	l.Verified()
}

func TestAnUpgradePostsNothingAndVerifyListsWhatIsWrong(t *testing.T) {
	l := billingtest.New(t, "2026-03-01", starterAndPro).KeepRecording()
	l.AddRecord(policy.TenantRecord{Tenant: "acme", Plan: "starter", At: billingtest.At("2026-03-01")}, false)
	enforcer, file := l.Enforcer(), l.Import("2026-03-10", "2026-03-10")
	enforcer.FirstRelease, file.FirstRelease = true, true
	enforcer.Use("acme", "2026-03-10", 10000).Record()
	file.Call(billingtest.Call{Tenant: "acme", At: billingtest.At("2026-03-10"), Units: 5000, Row: "r1"}).Close()
	l.SetClock("2026-03-20")
	l.AddRecord(policy.TenantRecord{Tenant: "acme", Plan: "pro", At: billingtest.At("2026-03-01")}, false)
	l.Close("2026-04-02")
	_, _, err := l.NewBiller().CloseWithEffects(t.Context(), billing.Closing{All: true})
	billingtest.Must(t, err)
	wantPostings(l, "1000")

	outdated, err := l.NewBiller().Outdated(t.Context())
	if want := "from 1000.00 to 300.00 USD"; err != nil || len(outdated) != 1 || !strings.Contains(outdated[0], want) {
		t.Errorf("got %q, %v; want one period %s", outdated, err, want)
	}
	done, err := l.NewBiller().Restate(t.Context(), billing.Restatement{Actor: "finance", Reason: "the upgrade", Region: "default"})
	wantEffects(t, done, err, "acme 2026-03 closed=true 1000.00 to 300.00")
	l.Close("2026-04-03")
	wantPostings(l, "1000; -700")
	l.Verified()
}

func TestRacingRestatementsCountOnce(t *testing.T) {
	l := onStarter(t, starterAndPro)
	l.Enforcer().Use("acme", "2026-03-10", 9000).Use("acme", "2026-03-12", 6000).Record()
	l.SetClock("2026-03-20")
	l.SetPlan("acme", "pro", "2026-03-01")
	var racing sync.WaitGroup
	for range 3 {
		racing.Go(func() {
			if _, err := l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", 0)); err != nil {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	l.Want(`SELECT plan, sum(units) FROM usage_entries GROUP BY ALL ORDER BY ALL`, "pro 15000; starter 0")
	l.Close("2026-04-02")
	wantPostings(l, "300")
	l.Verified()
}

func TestATopUpMovesWithItsPlan(t *testing.T) {
	l := onStarter(t, starterAndPro)
	l.SetClock("2026-03-05")
	_, err := l.Adjust(books.Adjustment{Tenant: "acme", ID: "pack", Limit: "calls", Grant: 500})
	billingtest.Must(t, err)
	l.Enforcer().Use("acme", "2026-03-10", 21000).Record()
	l.SetPlan("acme", "pro", "2026-03-01")
	l.Close("2026-04-02")
	l.Want(`SELECT plan, granted, overage FROM statements`, "pro 500 500")
	wantPostings(l, "310")
}

func TestExpiredEntriesAreRefused(t *testing.T) {
	l := onStarter(t, starterAndPro)
	l.Enforcer().Use("acme", "2026-03-10", 9000).Record()
	l.Exec(`ALTER TABLE entries DELETE WHERE true SETTINGS mutations_sync = 1`)
	l.Exec(`INSERT INTO stream_runs SELECT * REPLACE (true AS expired) FROM stream_runs`)
	l.Exec(`ALTER TABLE stream_runs DELETE WHERE NOT expired SETTINGS mutations_sync = 1`)
	l.SetClock("2026-03-20")
	_, err := l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", 0))
	wantRefusal(t, err, "2026-03-10T00:00:00Z: entries up to then have expired")
	done, err := l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-11", 0))
	wantEffects(t, done, err, "")
}

func TestVoidedRowsLeaveTheBillWhateverWasRestated(t *testing.T) {
	l := onStarter(t, starterAndPro+"shared: {everyone: {quota: 1000000/month}}")
	file := l.Import("2026-03-10", "2026-03-12")
	for i, units := range []int64{2000, 30000, 4000} {
		file.Call(billingtest.Call{Tenant: "acme", At: billingtest.At(fmt.Sprintf("2026-03-1%d", i)), Units: units, Row: fmt.Sprint("r", i)})
	}
	file.Close()
	l.Close("2026-04-02")
	void := func(v billing.Void) (billing.Correction, error) {
		v.Actor, v.Reason = "finance", "test traffic"
		return l.NewBiller().Void(t.Context(), v)
	}

	_, err := void(billing.Void{Tenant: "acme", IDs: []string{"r0", "r9"}})
	wantRefusal(t, err, `["r9"]`)
	done, err := void(billing.Void{Tenant: "acme", IDs: []string{"r0"}})
	wantEffects(t, done, err, "acme 2026-03 closed=true 1780.00 to 1680.00")
	done, err = void(billing.Void{Tenant: "acme", IDs: []string{"r0"}})
	wantEffects(t, done, err, "")

	l.SetPlan("acme", "pro", "2026-03-01")
	l.Close("2026-04-03")
	for _, dryRun := range []bool{true, false} {
		done, err = void(billing.Void{Imports: []string{file.Name()}, DryRun: dryRun})
		if wantEffects(t, done, err, "acme 2026-03 closed=true 580.00 to 300.00"); done.Rows != 2 {
			t.Errorf("voided %d rows, want 2", done.Rows)
		}
	}
	l.Want(`SELECT limit_name, plan, sum(units) FROM usage_entries GROUP BY ALL ORDER BY ALL`, "calls pro 0; calls starter 0; everyone 0")
	l.Close("2026-04-04")
	wantPostings(l, "1780; -1200; -280")
	l.Verified()
}

func TestARowThatTwoVoidedImportsHoldLeavesOnce(t *testing.T) {
	l := onStarter(t, starterAndPro)
	void := billing.Void{Actor: "finance", Reason: "the wrong file"}
	for _, rows := range [][]string{{"r0"}, {"r0", "r1"}} {
		file := l.Import("2026-03-10", "2026-03-10")
		for _, row := range rows {
			file.Call(billingtest.Call{Tenant: "acme", At: billingtest.At("2026-03-10"), Units: 2000, Row: row})
		}
		file.Close()
		void.Imports = append(void.Imports, file.Name())
	}
	l.Close("2026-04-02")
	done, err := l.NewBiller().Void(t.Context(), void)
	if wantEffects(t, done, err, "acme 2026-03 closed=true 180.00 to 30.00"); done.Rows != 2 {
		t.Errorf("voided %d rows, want 2", done.Rows)
	}
	l.Want(`SELECT sum(used) FROM statements`, "0")
}
