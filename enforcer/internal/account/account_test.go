package account_test

import (
	"testing"
	"time"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/claimtest"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

var noon = claimtest.Noon

func ask(quota int64) *account.Ask {
	a := &account.Ask{Leasable: true}
	a.Tenant, a.Limit, a.Need, a.Terms.Quota = "acme", "q", 1, quota
	a.Window = policy.Window{Start: noon, End: noon.Add(time.Hour)}
	return a
}

func draw(table *account.Table, a *account.Ask, now policy.Instant) (result account.Result) {
	table.Draw(a, now, &result)
	return result
}

// send starts a take for an ask, and returns the function that answers it.
func send(table *account.Table, a *account.Ask) func(counter.Result) {
	take := new(account.Take)
	take.Begin(counter.Take{Claims: []counter.Claim{a.Claim}})
	take.Join(0, table.Draw(a, noon, new(account.Result)), true, 0, noon, 1)
	return func(r counter.Result) {
		r.Cap, r.Expires = a.Terms.Quota, noon.Add(counter.GrantLife)
		take.Outcome = counter.Outcome{Now: noon, Results: []counter.Result{r}}
		take.Finish(true)
	}
}

func TestALeaseIsSpentAndItsRemainderReturned(t *testing.T) {
	table := account.NewTable(1 << 20)
	send(table, ask(100))(counter.Result{Fits: true, Taken: 6, Used: 6, Epoch: 9})
	result := draw(table, ask(100), noon)
	claimtest.Want(t, "source", result.Source, account.FromLease)
	claimtest.Want(t, "remaining, which counts the lease as unspent", result.Remaining, 98)
	claimtest.Want(t, "returns before the expiry", len(table.Expire(noon, noon).Changes), 0)

	later := noon.Add(counter.GrantLife)
	claimtest.Want(t, "source after the expiry", draw(table, ask(100), later).Source, account.Undecided)
	back := table.Expire(later, later).Changes
	if len(back) != 1 || back[0].Units != 4 || back[0].Epoch != 9 {
		t.Errorf("got %+v, want 4 units of epoch 9", back)
	}
}

func TestNewTermsEndALease(t *testing.T) {
	table := account.NewTable(1 << 20)
	send(table, ask(100))(counter.Result{Fits: true, Taken: 6, Used: 6})
	claimtest.Want(t, "source", draw(table, ask(50), noon).Source, account.Undecided)
	claimtest.Want(t, "units returned", table.Expire(noon, noon).Changes[0].Units, 5)
}

func TestADenialIsCachedUnlessARefundOvertookIt(t *testing.T) {
	for _, refund := range []bool{false, true} {
		table := account.NewTable(1 << 20)
		answer := send(table, ask(100))
		if refund {
			table.Settled(&counter.Change{Claim: ask(100).Claim, Units: -1}, 0)
		}
		answer(counter.Result{Used: 100, RetryAfter: time.Hour})
		claimtest.Want(t, "denied from the cache", draw(table, ask(100), noon).Over, !refund)
		claimtest.Want(t, "denied once it is old", draw(table, ask(100), noon.Add(account.DenialLife)).Over, false)
	}
}

func TestASecondCheckWaitsForTheFirstOnesTake(t *testing.T) {
	table := account.NewTable(1 << 20)
	answer := send(table, ask(100))
	var result account.Result
	state := table.Draw(ask(100), noon, &result)
	fetched := state.Redraw(ask(100), noon, &result)
	if fetched == nil {
		t.Fatal("it has nothing to wait for")
	}
	answer(counter.Result{Fits: true, Taken: 2, Used: 2})
	<-fetched
	state.Redraw(ask(100), noon, &result)
	claimtest.Want(t, "source", result.Source, account.FromLease)
}
