package replay_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const everyKind = `
endpoints:
  search: {route: GET /search, cost: 3}
  chat: {route: POST /chat}
plans:
  pro:
    currency: USD
    fee: 10
    limits:
      bucket: {rate: 8/minute, burst: 3, precision: exact, per: [app]}
      sliding: {rate: 4/30s, algorithm: sliding, precision: exact, per: [phone]}
      fixed: {rate: 3/minute, algorithm: fixed, precision: exact, match: {endpoint: search}}
      slots: {concurrency: 1, precision: exact, match: {endpoint: chat}}
      daily: {quota: 150/day, overage: {max: 100, price: 0.01}, precision: exact}
      tokens: {quota: 300/minute, meter: tokens, precision: exact, match: {endpoint: chat}}
shared:
  all: {rate: 35/minute, algorithm: sliding, precision: exact}
private: [phone]
tenants: {t0: {plan: pro}, t1: {plan: pro}, t2: {plan: pro, timezone: Asia/Tokyo}}
`

// traffic sends the same calls each time, over midnight, and returns which were allowed.
func (w *world) traffic(n int, chats bool) (allowed []bool) {
	random := rand.New(rand.NewPCG(6, 1))
	var tickets []string
	for range n {
		w.now = w.now.Add(time.Duration(random.IntN(800)) * time.Millisecond)
		c := enforcer.Check{Request: policy.Request{
			Tenant: fmt.Sprint("t", random.IntN(4)), App: fmt.Sprint("app", random.IntN(2)), Method: "GET", Path: []string{"/search", "/"}[random.IntN(2)],
			Attributes: map[string]string{"phone": fmt.Sprint(random.IntN(3))},
		}}
		if random.IntN(3) == 0 && chats {
			c.Method, c.Path, c.Reserve, c.Usage = "POST", "/chat", true, map[string]int64{"tokens": 100}
		}
		answer := w.check(c)
		if allowed = append(allowed, answer.Allowed); answer.Ticket != "" {
			tickets = append(tickets, answer.Ticket)
		}
		if used := random.Int64N(200); random.IntN(4) == 0 && len(tickets) > 0 {
			ended := enforcer.Outcome{Usage: map[string]int64{"tokens": used}}
			if used%3 == 0 {
				ended = enforcer.Outcome{Failed: true}
			}
			_, err := w.enforcer.SettleOutcome(w.t.Context(), tickets[0], ended)
			must(w.t, err)
			tickets = tickets[1:]
		}
	}
	return allowed
}

func TestTheReleaseInForceReproducesItsHistory(t *testing.T) {
	w := newWorld(t, historyOf(t, everyKind))
	w.traffic(4000, true)
	denials := map[string]int{}
	for _, e := range w.entries {
		denials[e.GetDecision().GetDeniedBy()]++
	}
	if len(denials) != 8 {
		t.Errorf("the traffic should meet each of 7 limits, and met %v", denials)
	}
	expect(t, w.replay(w.record(), everyKind, start), "4000 calls")
}

func TestAReplayAnswersAsAnEnforcerUnderThatPolicyDoes(t *testing.T) {
	changed := strings.NewReplacer("cost: 3", "cost: 2", "150/day", "90/day", "4/30s", "6/30s", "t2: {plan: pro", "t3: {plan: pro}, t2: {plan: pro").Replace(everyKind)
	w := newWorld(t, historyOf(t, everyKind))
	before, after := w.traffic(3000, false), newWorld(t, historyOf(t, changed)).traffic(3000, false)
	var denied, allowed int64
	for i := range before {
		if before[i] && !after[i] {
			denied++
		} else if after[i] && !before[i] {
			allowed++
		}
	}
	r := w.replay(w.record(), changed, start)
	if r.NewlyDenied != denied || r.NewlyAllowed != allowed || denied == 0 || allowed == 0 {
		t.Errorf("the replay newly denies %d and allows %d; an enforcer, %d and %d", r.NewlyDenied, r.NewlyAllowed, denied, allowed)
	}
}

const metered = `
plans:
  pro:
    currency: USD
    fee: 31.00
    limits:
      daily: {quota: 10/day, overage: {max: 10, price: {graduated: [{up_to: 8, unit: 1.00}, {unit: 0.10}]}}}
      hourly: {rate: 3/hour, algorithm: sliding, match: {app: slow}}
tenants: {acme: {plan: pro}, idle: {plan: pro}}
`

func TestAReplayStartsFromWhatWasUsedAndPricesTheDifference(t *testing.T) {
	w := newWorld(t, historyOf(t, metered))
	acme, slow := policy.Request{Tenant: "acme"}, policy.Request{Tenant: "acme", App: "slow"}
	w.calls(16, acme) // 6 of overage on 10 March.
	w.now = start.Add(72 * time.Hour)
	w.calls(6, acme)
	w.calls(2, slow)
	since := w.now + 1
	w.calls(2, slow) // One is past the rate.
	w.calls(14, acme)
	store := w.record()
	with := func(from, to string) string { return strings.Replace(metered, from, to, 1) }

	expect(t, w.replay(store, metered, since), "16 calls")
	// 16 of overage cost 8 + 0.80. With 5 fewer today, 8 + 0.30.
	expect(t, w.replay(store, with("max: 10", "max: 5"), since), "16 calls", "acme daily: 3 to 8, +5 -0", "acme 2026-03-01: 39.80 to 39.30 USD")
	expect(t, w.replay(store, with("10/day", "30/day"), since), "16 calls", "acme daily: 3 to 0, +0 -3", "acme 2026-03-01: 39.80 to 37.00 USD")
	// The fee doubles for 19 of 31 days, for a tenant without calls too.
	expect(t, w.replay(store, with("31.00", "62.00"), since), "16 calls", "acme 2026-03-01: 39.80 to 58.80 USD", "idle 2026-03-01: 31.00 to 50.00 USD")
	expect(t, w.replay(store, with("31.00", "62.00"), since, "idle"), "0 calls", "idle 2026-03-01: 31.00 to 50.00 USD")

	blind := w.replay(store, with("match: {app: slow}", "per: [user]"), since)
	if len(blind.Caveats) != 1 || !strings.Contains(blind.Caveats[0], `"user" is not recorded`) {
		t.Errorf("the caveats are %q", blind.Caveats)
	}
}

func TestAReplayRepaysWhatItBorrowedAndCountsTopUps(t *testing.T) {
	const plain = "plans: {pro: {limits: {q: {quota: 100/minute}}}}\ntenants: {acme: {plan: pro}}"
	w := newWorld(t, historyOf(t, plain))
	for minute, calls := range []int{12, 20, 0, 20} {
		w.now = start.Add(time.Duration(minute) * time.Minute)
		w.calls(calls, policy.Request{Tenant: "acme"})
	}
	at := start.Add(3 * time.Minute)
	quota, _ := w.history.Quota("acme", "q", at)
	charge := ledger.NewCharge(ledger.AccountWindow{Account: ledger.Account{Tenant: "acme", Limit: "q"}, Window: quota.Window}, quota.Day, policy.Requests, quota.Terms)
	charge.Granted, charge.Tally = 4, ledger.NamedTally(ledger.ByAdjustment, "gift", 0)
	w.entries = append(w.entries, clickhouse.Delivery{SentAt: at.Time(), Entry: &ledgerv1.Entry{
		Format: ledger.Format, Stream: "gift", Seq: 1, TimeUs: int64(at), Tenant: "acme", Charges: []*ledgerv1.Charge{charge},
		Body: &ledgerv1.Entry_Adjustment{Adjustment: &ledgerv1.Adjustment{Id: "gift", Limit: "q", Grant: 4}},
	}})
	// The caps are 15, then 13 after repaying 2, and 19 with the top-up.
	borrowing := strings.Replace(plain, "100/minute", "10/minute, borrow: {max: 5, settle: repay}", 1)
	expect(t, w.replay(w.record(), borrowing, start), "52 calls", "acme q: 0 to 8, +8 -0")
}

func TestAReplayLeavesOutVoidedRows(t *testing.T) {
	const plain = "plans: {pro: {limits: {q: {quota: 100/day}}}}\ntenants: {acme: {plan: pro}}"
	w := newWorld(t, historyOf(t, plain))
	w.calls(5, policy.Request{Tenant: "acme"})
	w.now = start.Add(2 * time.Minute)
	w.calls(5, policy.Request{Tenant: "acme"})
	// The calls come between the start of the rows' minute and the rows.
	at := w.now.Add(30 * time.Second)
	w.importRow("r-1", at, policy.Request{Tenant: "acme", Usage: map[string]int64{policy.Requests: 6}})
	w.now = start.Add(5 * time.Minute)
	smaller, store := strings.Replace(plain, "100/day", "12/day", 1), w.record()
	expect(t, w.replay(store, smaller, start), "10 calls", "acme q: 0 to 4, +4 -0")
	w.void(store, "acme", "r-1")
	expect(t, w.replay(store, smaller, start), "10 calls")
}

const messaging = `
meters:
  eur: {currency: EUR, sum: [{meter: sms, match: {country: DE}, price: 0.09}]}
plans:
  priced: {currency: EUR, fee: 50, negotiable: {discount: 20%}, limits: {spend: {quota: 10.00/month, meter: eur, overage: {}}}}
  monthly: {currency: USD, fee: 120, limits: {msgs: {quota: 30000/month, meter: sms, overage: {price: 0.012}}}}
  quarterly:
    currency: USD
    fee: 300
    period: quarter
    limits: {msgs: {quota: 90000/quarter, meter: sms, rollover: {max: 30000, windows: 1}, overage: {price: 0.01}}}
`

func TestAReplayChargesImportedRowsUnderThePolicy(t *testing.T) {
	w := newWorld(t, historyOf(t, messaging))
	on := func(month time.Month, day, minute int) policy.Instant {
		return policy.InstantOf(time.Date(2025, month, day, 12, minute, 0, 0, time.UTC))
	}
	january := on(1, 1, -12*60)
	sms := func(tenant string, units int64) policy.Request {
		return policy.Request{Tenant: tenant, Attributes: map[string]string{"country": "DE"}, Usage: map[string]int64{policy.Requests: 0, "sms": units}}
	}
	for tenant, plan := range map[string]string{"plain": "monthly", "moved": "monthly", "deal": "priced", "fixed": "priced", "old": "priced"} {
		must(t, w.history.AddRecord(policy.TenantRecord{Tenant: tenant, At: january, Plan: plan}))
	}
	w.importRow("a", on(1, 20, 0), sms("plain", 40_000))
	w.importRow("a", on(1, 20, 0), sms("plain", 40_000))
	w.importRow("wrong", on(1, 21, 0), sms("plain", 7000))
	w.importRow("b", on(1, 20, 0), sms("moved", 40_000))
	w.importRow("c", on(3, 20, 10), sms("moved", 55_000))
	w.importRow("d", on(3, 20, 50), sms("moved", 5000))
	w.importRow("e", on(1, 20, 0), sms("deal", 1000))
	w.importRow("f", on(1, 20, 0), sms("fixed", 1000))
	// The first release kept neither a row's attributes nor its release.
	old := w.importRow("g", on(1, 20, 0), sms("old", 1000))
	old.Basis, old.Body = 0, &ledgerv1.Entry_Imported{Imported: &ledgerv1.ImportedUsage{Id: "g", Usage: old.GetImported().GetUsage()}}
	store := w.record()
	expect(t, w.replay(store, messaging, january), "0 calls")

	live := strings.Replace(messaging, "0.09", "0.08", 1)
	must(t, w.history.AddRelease(policy.Release{Version: 2, Effective: start, Policy: parse(t, live)}))
	for _, tenant := range []string{"deal", "fixed"} {
		must(t, w.history.AddCorrection(policy.PriceCorrection{Tenant: tenant, Span: policy.Window{Start: january, End: start}, Version: 2}))
	}
	must(t, w.history.AddRecord(policy.TenantRecord{Tenant: "moved", At: january, Plan: "quarterly"}))
	must(t, w.history.AddRecord(policy.TenantRecord{Tenant: "deal", At: on(1, 1, 0), Discount: policy.Discount{ID: "deal", Percent: 100_000}}))
	must(t, w.history.AddGrant(policy.Grant{
		Tenant: "deal", ID: "pack", Limit: "spend", Meter: "eur", Currency: "EUR", Units: 20 * policy.Billionths, At: on(1, 10, 0), Expires: policy.Forever,
	}))
	w.void(store, "plain", "wrong")
	w.restate(store, "moved", "deal", "fixed")

	same := w.replay(store, live, january)
	expect(t, same, "0 calls")
	if want := `1 imported rows cannot be matched under the policy, and stay as they are billed: the row of "old"`; !strings.Contains(fmt.Sprint(same.Caveats), want) {
		t.Errorf("the caveats are %q", same.Caveats)
	}
	dearer := strings.NewReplacer("0.08", "0.10", "0.012", "0.02", "0.01}", "0.03}").Replace(live)
	expect(t, w.replay(store, dearer, january), "0 calls",
		"fixed 2025-01-01: 120.00 to 140.00 EUR", // 50 + 80 - 10, and then 50 + 100 - 10.
		"deal 2025-01-01: 90.00 to 108.00 EUR",   // The same less the grant's 20, and less 10%.
		"moved 2025-01-01: 400.00 to 600.00 USD", // Each has 10,000 of overage.
		"plain 2025-01-01: 240.00 to 320.00 USD")

	// A span may begin or end between two rows of an hour that was restated.
	between := on(3, 20, 30)
	expect(t, w.replay(store, dearer, between, "moved"), "0 calls", "moved 2025-01-01: 400.00 to 500.00 USD")
	w.now = between
	expect(t, w.replay(store, dearer, january, "moved"), "0 calls", "moved 2025-01-01: 350.00 to 450.00 USD")
}

// BenchmarkRecorded replays 500,000 checks of 1,000 tenants, each against a rate and a priced quota.
func BenchmarkRecorded(b *testing.B) {
	const calls = 500_000
	const text = "default_plan: pro\nplans: {pro: {currency: USD, limits: {r: {rate: 100/second}, q: {quota: 400/day, overage: {price: 0.01}}}}}"
	w := newWorld(b, historyOf(b, text))
	for i := range calls {
		w.calls(1, policy.Request{Tenant: fmt.Sprint("tenant-", i%1000), App: "web", Method: "GET"})
	}
	store := w.record()
	w.entries = nil
	for b.Loop() {
		expect(b, w.replay(store, text, start), fmt.Sprint(calls, " calls"))
	}
	b.ReportMetric(float64(calls*b.N)/b.Elapsed().Seconds(), "calls/s")
}
