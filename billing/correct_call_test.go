package billing_test

import (
	"testing"

	"quotaledger/billing"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
)

func TestACallIsCorrectedByItsDecisionID(t *testing.T) {
	t.Parallel()
	const limits = `      project: {quota: 100000000/day, meter: tokens, per: [app]}
      chats: {quota: 100/month, match: {path: /chat}}
`
	l := onStarter(t, tokensAt("4")+limits)
	l.Release("2026-03-15", tokensAt("2")+limits)
	call := func(at, key string) (*bt.Stream, ledger.EntryID) {
		s := l.Enforcer().Call(bt.Call{Tenant: "acme", App: "web", Path: "/chat", At: bt.At(at), Units: 1, Tokens: 15e6, Reserved: true, Key: key})
		return s, ledger.EntryID{Stream: s.Name(), Seq: 1}
	}
	correct := func(id ledger.EntryID, used map[string]int64, admitted bool) (billing.Correction, error) {
		return l.NewBiller().CorrectCall(t.Context(), billing.CallCorrection{
			Tenant: "acme", Decision: id, Used: used, Actor: "ada", Reason: "the real count", Admit: func(billing.Correction) (bool, error) { return admitted, nil },
		})
	}
	wantCorrected := func(id ledger.EntryID, tokens int64, admitted bool, effects string) {
		t.Helper()
		done, err := correct(id, map[string]int64{"tokens": tokens}, admitted)
		wantEffects(t, done, err, effects)
	}
	const used = `SELECT limit_name, toString(day), sum(used) FROM daily_usage GROUP BY ALL ORDER BY ALL`

	killed, unsettled := call("2026-03-10 09:00", "")
	// This one has a key, and is settled in the next day's window.
	dropped, guessed := call("2026-03-11 23:59", "k")
	l.Record(killed, dropped.SettleTokens("2026-03-12 00:01", 5e6))
	l.Close("2026-04-02")
	wantPostings(l, "80")

	for _, admitted := range []bool{false, true} {
		wantCorrected(unsettled, 1e6, admitted, "acme 2026-03 closed=true 80.00 to 24.00")
	}
	wantCorrected(guessed, 20e6, true, "acme 2026-03 closed=true 24.00 to 84.00")
	wantCorrected(guessed, 3e6, true, "acme 2026-03 closed=true 84.00 to 16.00")
	wantExplained(t, l, guessed, `corrected to its real usage`, `3000000 of "tokens"`, `by "ada"`)

	// The killed enforcer's journal turns up, with a settlement that must not count.
	killed.SettleTokens("2026-03-10 11:00", 7e6).Record()
	l.Close("2026-04-03")
	wantPostings(l, "80; -64")
	l.Want(used, "chats 2026-03-10 1; chats 2026-03-11 1; project 2026-03-10 1000000; project 2026-03-11 3000000; spend 2026-03-10 4000000000; spend 2026-03-11 12000000000")
	l.Want(`SELECT outcome, estimated, usage['tokens'] FROM reservations ORDER BY time`, "corrected false 1000000; corrected false 3000000")
	l.Want(`SELECT sum(quantity) FROM term_entries`, "4000000")

	done, err := l.NewBiller().Restate(t.Context(), restatement(l, "2026-03-01", 2))
	wantEffects(t, done, err, "acme 2026-03 closed=true 16.00 to 8.00")
	wantCorrected(guessed, 0, true, "acme 2026-03 closed=true 8.00 to 2.00")

	// A biller finishes a correction whose command was killed before it restated anything.
	decision, err := tables.Restating(tables.Of(l.Store)).Call(t.Context(), "acme", bt.At("2026-03-10 09:00"), unsettled)
	bt.Must(t, err)
	l.Close("2026-04-04")
	l.Enforcer().Add(restate.Resettlement{Call: decision, At: decision.At + 1, Usage: map[string]int64{"requests": 1, "tokens": 5e6}}.Entry()).Record()
	l.Close("2026-04-05")
	wantPostings(l, "80; -64; -14; 8")
	l.Verified()

	for words, used := range map[string]map[string]int64{
		`had no "tokns"`: {"tokns": 1}, "requests cannot": {"requests": 0}, "worked out from": {"cost": 1}, "must be from 0": {"tokens": -1}, "at least one": nil,
	} {
		_, err = correct(guessed, used, true)
		wantRefusal(t, err, words)
	}
	plain := l.Enforcer().Use("acme", "2026-03-20", 1)
	plain.Record()
	l.Import("2026-03-10", "2026-03-11").Call(bt.Call{Tenant: "acme", At: bt.At("2026-03-10"), Tokens: 1, Row: unsettled.String()}).Close()
	for words, id := range map[string]ledger.EntryID{
		"reserved nothing": {Stream: plain.Name(), Seq: 1}, "has no decision": {Stream: plain.Name(), Seq: 2}, "first `void` the row": unsettled,
	} {
		_, err = correct(id, map[string]int64{"tokens": 1}, true)
		wantRefusal(t, err, words)
	}
}

func TestACallIsNotCorrectedIfAQuotaNeedsItsPath(t *testing.T) {
	t.Parallel()
	l := onStarter(t, tokensAt("4")+"      chats: {quota: 1000/month, meter: tokens, match: {path: /chat}}\n")
	s := l.Enforcer().Call(bt.Call{Tenant: "acme", Path: "/chat", At: bt.At("2026-03-10"), Units: 1, Tokens: 100, Reserved: true})
	s.Record()
	l.SetClock("2026-03-11")
	_, err := l.NewBiller().CorrectCall(t.Context(), billing.CallCorrection{
		Tenant: "acme", Decision: ledger.EntryID{Stream: s.Name(), Seq: 1}, Used: map[string]int64{"tokens": 5}, Actor: "ada", Reason: "the real count",
	})
	wantRefusal(t, err, `the quota "chats" of plan "starter" needs it`)
	l.Want(`SELECT outcome FROM reservations`, "unsettled")
}
