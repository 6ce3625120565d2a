package billing_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"quotaledger/billing"
	"quotaledger/billing/books"
	bt "quotaledger/billing/internal/billingtest"
	"quotaledger/internal/billingstore"
	"quotaledger/internal/grants"
	"quotaledger/internal/refusal"
	"quotaledger/internal/tables"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

const packs = `
plans:
  starter:
    currency: USD
    limits:
      calls: {quota: 100/month, overage: {price: 1}}
  pro:
    currency: USD
    limits:
      calls: {quota: 200/month, overage: {price: 1}}
  rolling:
    currency: USD
    limits:
      calls: {quota: 100/month, rollover: {max: 60, windows: 1}, overage: {price: 1}}
default_plan: rolling
`

const (
	creditedByMonth = `SELECT argMax(credited, revision), argMax(overage, revision) FROM statement_revisions WHERE tenant = 'acme' GROUP BY window_start ORDER BY window_start`
	earnedByMonth   = `SELECT toFloat64(sum(amount)), toFloat64(sum(earned)) FROM charges WHERE tenant = 'acme' GROUP BY period_start ORDER BY period_start`
	expiriesOfAcme  = `SELECT revision, units FROM expiries WHERE tenant = 'acme' ORDER BY revision`
)

func TestCreditFollowsLateUsageARestatementAndAVoid(t *testing.T) {
	t.Parallel()
	l := onStarter(t, packs)
	done := l.Grant(grants.Request{Tenant: "acme", ID: "pack", Limit: "calls", Amount: "300", Paid: "100", Expires: bt.At("2026-05-01")})
	if got := spelled(done.Effects); got != "acme 2026-03 closed=false 0.00 to 100.00" || len(done.Credits) != 1 || done.Credits[0].After.Left != 300 {
		t.Errorf("%s, with %+v", got, done.Credits)
	}
	// A tenant without a record passes on 60, and never comes back.
	l.Enforcer().Use("acme", "2026-03-10", 200).Use("acme", "2026-04-10", 200).Use("stranger", "2026-03-10", 10).Record()
	l.Close("2026-04-01")
	l.Advance("2026-05-01")
	var billers sync.WaitGroup
	for range 2 {
		billers.Go(func() {
			if _, err := l.NewBiller().Close(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	billers.Wait()
	l.Want(creditedByMonth, "100 0; 100 0")
	l.Want(earnedByMonth, "100 33.33; 0 66.67")
	l.Want(expiriesOfAcme, "1 100")
	l.Want(`SELECT grant_id, units FROM expiries WHERE tenant = 'stranger'`, "rollover:2026-04-01T00:00:00Z 60")
	l.Want(`SELECT subkind, units FROM charges WHERE tenant = 'stranger' AND period_start = '2026-04-01'`, "expiry 60")

	// March takes what expired, and half of what April had drawn.
	l.Enforcer().Use("acme", "2026-03-20", 150).Record()
	l.Close("2026-05-02")
	l.Want(creditedByMonth, "250 0; 50 50")
	l.Want(earnedByMonth, "100 83.33; 50 16.67")
	l.Want(expiriesOfAcme, "1 100; 2 -100")

	l.SetPlan("acme", "pro", "2026-03-05")
	l.Close("2026-05-03")
	l.Want(creditedByMonth, "150 0; 0 0")
	l.Want(earnedByMonth, "100 50; 0 50")
	l.Want(expiriesOfAcme, "1 100; 2 -100; 3 150")

	// A biller that stopped between an event and its entry leaves this, and so does a rebuild after the entry has gone from Kafka.
	l.Exec(`DELETE FROM expiry_entries WHERE revision = 3`)
	unposted, err := l.NewBiller().Unposted(t.Context())
	if want := "300 units were granted, but its statements have used 150, its entries have expired 0, and 0 are left"; err != nil || len(unposted) != 1 || !strings.Contains(unposted[0], want) {
		t.Errorf("got %q, %v", unposted, err)
	}
	if emitted, _, err := l.NewBiller().CloseWithEffects(t.Context(), billing.Closing{All: true}); err != nil || len(emitted) > 0 {
		t.Errorf("emitted %v, %v", emitted, err)
	}
	l.Want(expiriesOfAcme, "1 100; 2 -100; 3 150")

	done, err = l.Grants().Void(t.Context(), grants.Void{Tenant: "acme", IDs: []string{"pack"}, Actor: "finance", Reason: "not paid"})
	if got := spelled(done.Effects); err != nil || got != "acme 2026-03 closed=true 100.00 to 150.00 earning 50.00 to 0.00; acme 2026-04 closed=true 0.00 to 0.00 earning 50.00 to 0.00" {
		t.Errorf("%s, %v", got, err)
	}
	l.Close("2026-05-04")
	l.Want(creditedByMonth, "0 150; 0 0")
	l.Want(earnedByMonth, "150 0; 0 0")
	l.Want(expiriesOfAcme, "1 100; 2 -100; 3 150; 4 -150")
	l.Verified()
	emitted := map[event.Type]int{}
	for _, e := range l.Events() {
		emitted[e.Type()]++
	}
	if emitted[event.GrantMade] != 1 || emitted[event.GrantVoided] != 1 || emitted[event.GrantExpired] != 5 {
		t.Errorf("emitted %v", emitted)
	}

	for _, want := range []int{0, 1} {
		if overearned, err := tables.Of(l.Store).OverearnedGrants(t.Context()); err != nil || len(overearned) != want {
			t.Errorf("got %v, %v", overearned, err)
		}
		l.Exec(`DELETE FROM postings WHERE tenant = 'acme' AND period_start = '2026-03-01' AND revision = 1`)
	}
}

func TestAnIDIsOneGrantOrOneAdjustmentEvenInARace(t *testing.T) {
	t.Parallel()
	l := onStarter(t, packs)
	request := func(id, amount string) grants.Request {
		return grants.Request{Tenant: "acme", ID: id, Limit: "calls", Amount: amount, Expires: policy.Forever, Actor: "ada", Reason: "a pack"}
	}
	// overtaken makes a grant, while another command runs between its checks and its write.
	overtaken := func(r grants.Request, other func()) (grants.Done, error) {
		service, once := l.Grants(), sync.OnceFunc(other)
		publish := service.Publish
		service.Publish = func(ctx context.Context, made ...policy.Grant) error { once(); return publish(ctx, made...) }
		return service.Make(t.Context(), r)
	}
	if done, err := overtaken(request("same", "10"), func() { l.SetClock("2026-03-02"); l.Grant(request("same", "10")) }); err != nil || !done.Repeat {
		t.Errorf("got %+v, %v", done, err)
	}
	if _, err := overtaken(request("other", "10"), func() { l.Grant(request("other", "20")) }); !errors.Is(err, refusal.ErrIDTaken) {
		t.Errorf("got %v", err)
	}
	_, err := overtaken(request("top-up", "10"), func() {
		_, err := l.Adjust(books.Adjustment{Tenant: "acme", ID: "top-up", Limit: "calls", Grant: 5})
		bt.Must(t, err)
	})
	if g, _ := grants.Find(l.History, "acme", "top-up"); !errors.Is(err, refusal.ErrIDTaken) || !g.Voided {
		t.Errorf("got %+v, %v", g, err)
	}
	_, err = l.Adjust(books.Adjustment{Tenant: "acme", ID: "same", Limit: "calls", Grant: 10})
	wantRefusal(t, err, "a lasting grant")

	l.Close("2026-03-02")
	l.Want(`SELECT type, count() FROM billing_events GROUP BY type ORDER BY type`, "quotaledger.grant.made.v1 3; quotaledger.grant.voided.v1 1")

	// The adjustment catches up once before it writes, and finds the grant only afterwards.
	granting, catchUps := l.Grants(), 0
	l.Config.CatchUp = func(ctx context.Context) (err error) {
		if catchUps++; catchUps == 2 {
			err = granting.Publish(ctx, policy.Grant{Tenant: "acme", ID: "credit", Limit: "calls", Units: 1, At: bt.At("2026-03-02"), Expires: policy.Forever})
		}
		return err
	}
	_, err = l.Adjust(books.Adjustment{Tenant: "acme", ID: "credit", Amount: amount(t, "-5")})
	wantRefusal(t, err, "a lasting grant")
	l.Want(`SELECT count(), toFloat64(sum(amount)) FROM adjustments WHERE amount != 0`, "2 0")
}

const reshaping = `
plans:
  starter:
    currency: USD
    negotiable: {discount: 50%}
    limits: {calls: {quota: 0/month, overage: {price: 1}}}
    from:
      2026-03-15: {limits: {calls: {overage: {price: 3}}}}
  weekly:
    currency: USD
    limits: {calls: {quota: 0/week, overage: {price: 7}}}
  turning:
    currency: USD
    limits: {calls: {quota: 0/month, overage: {price: 1}}}
    from:
      2026-03-15: {limits: {calls: {quota: 0/week, overage: {price: 7}}}}
  visited: {extends: starter, fee: 310}
`

func TestAGrantLeavesAnOldQuotaItsPricesAndDiscount(t *testing.T) {
	t.Parallel()
	l := bt.New(t, "2026-03-01", reshaping).KeepRecording()
	for _, tenant := range []string{"price", "discount"} {
		l.SetPlan(tenant, "starter", "2026-03-01")
		l.SetPlan(tenant, "weekly", "2026-03-10")
	}
	l.AddRecord(policy.TenantRecord{Tenant: "discount", At: bt.At("2026-03-12"), Discount: policy.Discount{ID: "deal", Percent: 500_000}}, true)
	l.SetPlan("shape", "turning", "2026-03-01")
	l.SetPlan("visit", "visited", "2026-03-20 08:00")
	l.SetPlan("visit", "weekly", "2026-03-20 09:00")
	enforcer := l.Enforcer()
	for tenant, at := range map[string]string{"price": "2026-03-20", "discount": "2026-03-13", "shape": "2026-03-20", "visit": "2026-03-20 10:00"} {
		l.Grant(grants.Request{Tenant: tenant, ID: "gift", Limit: "calls", Amount: "2", At: bt.At(at), Expires: policy.Forever})
		enforcer.Use(tenant, "2026-03-20 11:00", 12)
	}
	enforcer.Use("shape", "2026-04-02", 10).Record()
	l.Close("2026-05-02")
	l.Want(`SELECT tenant, toFloat64(sum(amount)) FROM charges GROUP BY tenant, period_start HAVING sum(amount) != 0 ORDER BY tenant, period_start`,
		"discount 10; price 10; shape 10; shape 70; visit 40")
	l.Verified()
}

const alerted = `
plans:
  starter: {limits: {calls: {quota: 10/lifetime, alerts: [80]}}}
  monthly: {limits: {calls: {quota: 0/month, alerts: [80]}}}
`

// The biller has no watcher, so each alert is a close's own.
func TestACloseRaisesTheAlertsThatFollowFromCreditAlone(t *testing.T) {
	t.Parallel()
	l := onStarter(t, alerted)
	biller := l.NewBiller()
	billingstore.Replace(biller, func(s billingstore.Stores) billingstore.Stores {
		s.Watched = nil
		return s
	})
	closeAt := func(at, want string) {
		t.Helper()
		l.Advance(at)
		_, err := biller.Close(t.Context())
		bt.Must(t, err)
		l.Age()
		l.Want(`SELECT tenant, used, allowance FROM thresholds ORDER BY tenant`, want)
	}
	enforcer := l.Enforcer()
	for tenant, expires := range map[string]policy.Instant{"acme": policy.Forever, "expiring": bt.At("2026-03-10"), "moved": policy.Forever} {
		l.SetPlan(tenant, "starter", "2026-03-01")
		l.Grant(grants.Request{Tenant: tenant, ID: "pack", Limit: "calls", Amount: "100", At: bt.At("2026-03-01"), Expires: expires})
		enforcer.Use(tenant, "2026-03-02", 9)
	}
	l.SetPlan("moved", "monthly", "2026-03-03")
	enforcer.Use("moved", "2026-03-04", 45).Record()
	closeAt("2026-03-05", "")

	_, err := l.Grants().Void(t.Context(), grants.Void{Tenant: "acme", IDs: []string{"pack"}, Actor: "finance", Reason: "not paid"})
	bt.Must(t, err)
	closeAt("2026-03-06", "acme 9 10")
	closeAt("2026-03-11", "acme 9 10; expiring 9 10")

	// A lifetime never ends, yet its late usage takes credit from the windows after it.
	enforcer.Use("moved", "2026-03-02 12:00", 51).Record()
	closeAt("2026-03-12", "acme 9 10; expiring 9 10; moved 45 50")
	closeAt("2026-04-02", "acme 9 10; expiring 9 10; moved 45 50")
	enforcer.Use("moved", "2026-03-02 13:00", 10).Record()
	closeAt("2026-04-03", "acme 9 10; expiring 9 10; moved 45 50")
	l.Want(`SELECT revision, credited, excess FROM statement_revisions WHERE tenant = 'moved' ORDER BY revision`, "1 45 0; 2 40 5")
}
