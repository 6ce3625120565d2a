package account

import (
	"time"

	"quotaledger/enforcer/internal/lease"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Where a claim's answer came from. An entry records the highest of its claims'.
const (
	Undecided     = ledgerv1.CounterSource_COUNTER_SOURCE_UNSPECIFIED
	FromLocal     = ledgerv1.CounterSource_COUNTER_SOURCE_LOCAL
	FromCache     = ledgerv1.CounterSource_COUNTER_SOURCE_CACHE
	FromLease     = ledgerv1.CounterSource_COUNTER_SOURCE_LEASE
	FromRedis     = ledgerv1.CounterSource_COUNTER_SOURCE_REDIS
	FromAllowance = ledgerv1.CounterSource_COUNTER_SOURCE_ALLOWANCE
)

// Ask is what one check wants of one account.
type Ask struct {
	counter.Claim
	// Leasable says that a lease or a cached answer may decide it.
	Leasable bool
	// Gate marks a Need of 0 that is refused if nothing remains: a look, a reservation without an estimate,
	// or any check of a limit with `deny_when_spent`.
	Gate bool
}

// Result is what came of an Ask. The zero value is undecided.
type Result struct {
	Source ledgerv1.CounterSource
	// Grant is what the check holds. It must be recorded in an entry, or given back.
	Grant lease.Grant
	// Over says that the need did not fit, and RetryAfter how long until it would.
	Over       bool
	RetryAfter time.Duration
	Status
}

// Draw counts an ask as demand, and decides it from the lease or a cached answer if it can. The
// result's Status is filled either way. It returns the account, which is new if need be.
func (t *Table) Draw(ask *Ask, now policy.Instant, result *Result) *State {
	a := t.lock(&key{ask.AccountWindow, ask.Kind})
	a.demand.Add(now, max(0, ask.Need))
	a.draw(ask, now, result)
	a.shard.mu.Unlock()
	return a
}

// Redraw tries an ask again that Draw left undecided. If it still is, and another check's take is
// likely to bring a lease that covers it, Redraw returns a channel that is closed when that take ends.
func (a *State) Redraw(ask *Ask, now policy.Instant, result *Result) (fetched <-chan struct{}) {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	a.draw(ask, now, result)
	if result.Source == Undecided && ask.Leasable && !a.scarce && a.fetching != nil {
		if a.fetched == nil {
			a.fetched = make(chan struct{})
		}
		return a.fetched
	}
	return nil
}

// Describe returns a claim's account and its status, and decides nothing.
func (t *Table) Describe(claim *counter.Claim, now policy.Instant) (*State, Status) {
	a := t.lock(&key{claim.AccountWindow, claim.Kind})
	defer a.shard.mu.Unlock()
	a.setNumbers(claim)
	return a, a.status(now)
}

func (a *State) draw(ask *Ask, now policy.Instant, result *Result) {
	a.setNumbers(&ask.Claim)
	// Usage that has happened can take an account past its cap while a lease still has units.
	overdrawn := ask.Gate && a.lease.Units() > 0 && a.used() >= a.view.cap
	if ask.Leasable && !overdrawn {
		switch grant, spent := a.lease.Spend(ask.Need, now, a.kept()); {
		case spent:
			result.Source, result.Grant = FromLease, grant
			a.spent(ask.Need, now)
		case ask.Need == 0 && !ask.Gate && a.fresh(now):
			result.Source = FromCache
		case now < a.denial.until && max(1, ask.Need) >= a.denial.need && ask.Mode != counter.Force:
			result.Source, result.Over, result.RetryAfter = FromCache, true, a.denial.retry.Sub(now)
		}
	}
	result.Status = a.status(now)
}
