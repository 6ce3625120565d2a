package account

import (
	"slices"

	"quotaledger/enforcer/internal/lease"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// Take follows one take from Redis on behalf of its accounts: it asks for their leases, and gives them
// the reply. It may outlive the check that sent it, so it shares no memory with that check.
//
// Call Begin, and Join for each claim, send Request, store the reply in Outcome, and call Finish even if there was
// none. After that it may begin again.
type Take struct {
	Request counter.Take
	Outcome counter.Outcome
	// members has an element for each of Request's claims.
	members []member
}

// member is one account's part in a take.
type member struct {
	account  *State
	leasable bool
	// refundsAtSend is the account's refund count when the take was sent. If the count has moved by the
	// time of the reply, a denial in that reply is out of date and must not be cached.
	refundsAtSend uint32
	// degradedAtSend is what this enforcer had admitted to the account without Redis.
	degradedAtSend int64
	// unspentAtReply is what the enforcer held of the account, and had not spent, when the reply came.
	unspentAtReply int64
	// fetched is the account's, from when it has the outcome until all the accounts do.
	fetched chan struct{}
}

// Begin starts a take that owns the request's claims.
func (t *Take) Begin(request counter.Take) {
	*t = Take{Request: request, members: slices.Grow(t.members[:0], len(request.Claims))[:len(request.Claims)]}
}

// Forget keeps a finished take from holding on to accounts.
func (t *Take) Forget() {
	clear(t.members)
	t.Outcome = counter.Outcome{}
}

// Join ties claim i to its account, and adds the wish for a lease unless another take is fetching one.
// degraded is what this enforcer has admitted to the account without Redis.
func (t *Take) Join(i int, a *State, leasable bool, degraded int64, now policy.Instant, enforcers int) {
	claim := &t.Request.Claims[i]
	// These are the account's own strings. The request's may be reused once its check is answered.
	claim.AccountWindow = a.key.AccountWindow
	leasable = leasable && !t.Request.Look
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	t.members[i] = member{account: a, leasable: leasable, refundsAtSend: a.refunds, degradedAtSend: degraded}
	if leasable && claim.Need > 0 && a.fetching == nil {
		remaining := a.view.cap - a.used()
		a.fetching, claim.Wish = t, a.demand.Wish(now, claim.Need, remaining, enforcers)
		if wish := a.demand.LastingWish(now, claim.Need, remaining, enforcers); wish >= max(1, claim.Wish) && !claim.Split && a.kept().Until > now {
			claim.Wish, claim.Lasting = wish, true
		}
	}
}

// Finish gives the accounts their leases and what Redis said of them, and wakes the checks that wait for it.
func (t *Take) Finish(answered bool) {
	for i := range t.members {
		a := t.members[i].account
		a.shard.mu.Lock()
		if a.fetching == t {
			t.members[i].fetched, a.fetching, a.fetched = a.fetched, nil, nil
		}
		if answered {
			t.deliver(i)
		}
		a.shard.mu.Unlock()
	}
	for i := range t.members {
		if fetched := t.members[i].fetched; fetched != nil {
			close(fetched)
		}
	}
}

func (t *Take) deliver(i int) {
	m, claim, r, now := &t.members[i], &t.Request.Claims[i], &t.Outcome.Results[i], t.Outcome.Now
	a := m.account
	if r.Unproven {
		a.unprovenUntil = now.Add(unprovenLife)
		return
	}
	current := a.numbers == numbersOf(claim)
	if current {
		a.observe(r, now, m.degradedAtSend)
		a.last(now, r.Until)
	}
	leased := r.Taken - max(0, claim.Need)
	a.takeBack(claim, t.grant(i, leased), true, 0)
	m.unspentAtReply = a.lease.Units() + a.view.freed
	if claim.Wish > 0 {
		a.scarce = leased < claim.Need
	}
	switch {
	case !current || !m.leasable:
	case !r.Fits && claim.Need > 0 && m.unspentAtReply == 0 && a.refunds == m.refundsAtSend:
		a.denial = denial{need: claim.Need, until: now.Add(min(DenialLife, r.RetryAfter)), retry: now.Add(r.RetryAfter)}
		if claim.Window.End == policy.Forever {
			a.denial.until = now.Add(DenialLife)
		}
	case r.Fits && claim.Need >= a.denial.need:
		a.denial = denial{}
	}
	if r.Taken < 0 {
		a.refunds, a.denial = a.refunds+1, denial{}
	}
}

// Unspent is what the enforcer held of claim i's account when the reply came. Redis counts those units as used.
func (t *Take) Unspent(i int) int64 { return t.members[i].unspentAtReply }

// KeepOrphaned gives the accounts what was taken for a check that could not wait for the reply.
func (t *Take) KeepOrphaned() {
	for i, m := range t.members {
		claim := &t.Request.Claims[i]
		m.account.shard.mu.Lock()
		m.account.takeBack(claim, t.grant(i, min(t.Outcome.Results[i].Taken, claim.Need)), m.leasable, t.Request.Slot)
		m.account.shard.mu.Unlock()
	}
}

// EndShortLeases ends the leases of the accounts whose claims did not fit, and returns all that the
// enforcer holds of them.
func (t *Take) EndShortLeases() Returns {
	var back Returns
	for i, m := range t.members {
		if a := m.account; !t.Outcome.Results[i].Fits {
			a.shard.mu.Lock()
			a.endLease()
			back.collect(a)
			a.shard.mu.Unlock()
		}
	}
	return back
}

func (t *Take) grant(i int, units int64) lease.Grant {
	r := &t.Outcome.Results[i]
	return lease.Grant{Units: units, Epoch: r.Epoch, At: t.Outcome.Now, Expires: r.Expires}
}

// Taken is the changes that give back all that the take got.
func (t *Take) Taken() []counter.Change {
	var back []counter.Change
	for i, r := range t.Outcome.Results {
		if r.Taken > 0 {
			back = append(back, counter.Change{Claim: t.Request.Claims[i], Units: r.Taken, Epoch: r.Epoch, At: t.Outcome.Now, Slot: t.Request.Slot})
		}
	}
	return back
}
