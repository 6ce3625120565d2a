package credit_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/policy"
)

var (
	march = policy.InstantOf(time.Date(2030, time.March, 1, 0, 0, 0, 0, time.UTC))
	acme  = ledger.Account{Tenant: "acme", Limit: "calls"}
)

func day(n float64) policy.Instant { return march.Add(time.Duration(n * float64(24*time.Hour))) }

// account is a history, and the usage that has been recorded under it.
type account struct {
	*testing.T
	history *policy.History
	credit.Recorded
}

func newAccount(t *testing.T, limit string) *account {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte("plans: {p: {limits: {calls: "+limit+"}}, tokens: {limits: {calls: {quota: 0/day, meter: tokens}}}}\ntenants: {acme: {plan: p}}"))
	a := &account{T: t, history: policy.NewHistory(policy.PrivateKey{})}
	a.check(err)
	a.check(a.history.AddRelease(policy.Release{Version: 1, Effective: march, Policy: p}))
	return a
}

func (a *account) check(err error) {
	a.Helper()
	if err != nil {
		a.Fatal(err)
	}
}

func (a *account) grant(id string, units int64, at, expires policy.Instant) {
	a.check(a.history.AddGrant(policy.Grant{Tenant: "acme", ID: id, Limit: "calls", Meter: policy.Requests, Units: units, At: at, Expires: expires}))
}

func (a *account) quota(at policy.Instant) credit.Quota {
	q, _ := a.history.Quota("acme", "calls", at)
	return credit.Quota{AccountWindow: ledger.AccountWindow{Account: acme, Window: q.Window}, Terms: q.Terms, Credit: policy.Credit{History: a.history}}
}

func (a *account) use(at policy.Instant, units int64) {
	q := a.quota(at)
	a.Days = append(a.Days, credit.Day{Window: q.Window, Day: policy.DayOf(at.Time()), Usage: ledger.Usage{Terms: q.Terms, Used: units}})
}

func (a *account) expect(at policy.Instant, want string) {
	a.Helper()
	var windows []credit.Window
	for _, d := range a.Days {
		if len(windows) == 0 || windows[len(windows)-1].Window != d.Window {
			windows = append(windows, credit.Window{Window: d.Window})
		}
		last := &windows[len(windows)-1]
		last.Usage = append(last.Usage, d.Usage)
	}
	b, got := credit.Draw(a.history, acme, windows, at), ""
	for _, g := range b.Grants {
		got += fmt.Sprintf("%d=%d+%d+%d ", g.Units, g.Used, g.Expired, g.Left)
	}
	for _, w := range windows {
		got += fmt.Sprint(b.Statement(w.Window).Split)
	}
	if got != want {
		a.Errorf("granted=used+expired+left, and each window's split:\n got %s\nwant %s", got, want)
	}
}

func TestAGrantCoversOnlyItsOwnTimeAndComesBeforeOverage(t *testing.T) {
	a := newAccount(t, "{quota: 10/month, overage: {max: 8}}")
	a.grant("late", 20, day(5), policy.Forever)
	a.grant("soon", 30, day(10), day(40))
	a.use(day(1), 15)
	a.use(day(6), 4)
	a.use(day(11), 12)
	a.use(day(35), 13)
	a.use(day(41), 30)
	a.expect(day(50), "30=15+15+0 20=20+0+0 {26 0 5 0}{29 0 8 6}")
}

func TestAGrantDoesNotCoverAnotherMeter(t *testing.T) {
	a := newAccount(t, "{quota: 0/day}")
	a.grant("calls", 20, day(0), policy.Forever)
	a.check(a.history.AddRecord(policy.TenantRecord{Tenant: "acme", At: day(1), Plan: "tokens"}))
	a.use(day(0.5), 3)
	a.use(day(1.5), 4)
	a.expect(day(2), "20=3+0+17 {3 0 0 0}{0 0 0 4}")
}

func TestRolloverIsOfTheAllowanceAndLastsForItsWindows(t *testing.T) {
	a := newAccount(t, "{quota: 10/day, rollover: {max: 6, windows: 2}}")
	a.use(day(0.5), 7)
	a.use(day(2.5), 14)
	a.expect(day(4), "3=3+0+0 6=1+5+0 6=0+0+6 {7 0 0 0}{14 0 0 0}")
}

// With no lease or refund in the way, an enforcer's estimate is the ledger's answer.
func TestAdvancingAgreesWithTheLedger(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 1))
		a := newAccount(t, []string{"{quota: 9/day, overage: {max: 5}}", "{quota: 9/day, rollover: {max: 7, windows: 2}}", "{quota: 4/lifetime}"}[seed%3])
		var position credit.Position
		var used int64
		var window policy.Window
		for now := march; now < day(12); {
			if now = now.Add(time.Duration(1+r.IntN(30)) * time.Hour); r.IntN(3) == 0 {
				a.grant(fmt.Sprint(now), 1+r.Int64N(30), now, min(policy.Forever, now.Add(time.Duration(1+r.IntN(100))*time.Hour)))
			}
			q, next := a.quota(now), position
			if q.Since() != position.Since() {
				next = position.Advance(q, credit.Count{Used: used}, now)
			}
			if q.Window != window {
				window, used = q.Window, 0
			}
			exact := a.Position(&q)
			_, got := next.Fill(credit.Count{Used: used})
			_, want := exact.Fill(credit.Count{Used: used})
			if got != want || next.Credit != exact.Credit {
				t.Fatalf("seed %d at %s:\nadvanced to %+v\nthe ledger has %+v", seed, now, next, exact)
			}
			units := r.Int64N(20)
			a.use(now, units)
			position, used = next, used+units
		}
	}
}

func TestAWindowRollsOverIfItsQuotaComesOnItsLastDay(t *testing.T) {
	a := newAccount(t, "{quota: 10/day, rollover: {max: 4}}")
	a.check(a.history.AddRecord(policy.TenantRecord{Tenant: "acme", At: day(0), Plan: "unknown"}))
	a.check(a.history.AddRecord(policy.TenantRecord{Tenant: "acme", At: day(1.5), Plan: "p"}))
	a.expect(day(2.5), "4=0+0+4 ")
}

func TestAQuotaWithSubjectsPassesNothingToTheTenantItself(t *testing.T) {
	newAccount(t, "{quota: 10/day, per: [app], rollover: {max: 4}}").expect(day(2.5), "")
}
