package sim

import (
	"cmp"
	"context"
	"slices"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	notHeldBack = "Units are held back for about a second at most"

	spentLate      = "checks from a lease that was over a second old"
	askedForLeased = "checks for units that another enforcer had leased"
	besideOlder    = "denials at an enforcer that makes no recalls"
)

// longSealEvery lets leases last, and is still short enough for several seals in a run.
const longSealEvery = 12 * time.Second

// drawLeases sets the times between seals. In some runs the enforcers expect fewer than there are, so that seals must recall leases.
func (w *world) drawLeases() {
	s := &w.scenario
	switch w.seed % 4 {
	case 1:
		s.sealEvery, s.expectedSealEvery = longSealEvery, longSealEvery
		s.olderEnforcer = s.enforcers > 1 && w.seed%28 == 1
	case 2:
		s.sealEvery, s.expectedSealEvery = pick(w, sealEvery, longSealEvery), time.Minute
	}
}

func (s *scenario) sealsEvery() time.Duration { return cmp.Or(s.sealEvery, sealEvery) }

// leaseEnd is an event that no lease of an account may outlive by more than a second.
type leaseEnd struct {
	at            policy.Instant
	promise, what string
}

func (w *world) endLeases(a *account, promise, what string) {
	if !w.redisClock.unrepaired {
		a.leaseEnds = append(a.leaseEnds, leaseEnd{w.now, promise, what})
	}
}

// noteTaken keeps when each stream was last granted units, and when a take was denied some.
func (w *world) noteTaken(p *process, c *counter.Claim, r *counter.Result) {
	a := w.model.account(c.AccountWindow)
	if r.Taken > 0 {
		a.grantedTo[p.enforcer.stream] = w.now
	} else if !r.Fits {
		if w.endLeases(a, notHeldBack, "a take was denied"); w.isOlder(p) {
			a.deniedToOlder = w.now
			w.reached(besideOlder)
		}
	}
}

// noteSettled has the leases end once settlements have spent an account: a limit with `deny_when_spent` passes checks on a lease.
func (w *world) noteSettled(changes []counter.Change) {
	for _, change := range changes {
		if a := w.model.account(change.Claim.AccountWindow); change.Claim.Kind == counter.Quota && change.Units > 0 && new(w.counter(a.AccountWindow)).Used() >= a.cap() {
			w.endLeases(a, neverOver, "a settlement spent it")
		}
	}
}

// checkLease demands that an admitted use does not spend a lease that should have ended.
func (w *world) checkLease(u *use) {
	a, at := u.account, policy.Instant(u.entry.GetTimeUs())
	granted := a.grantedTo[u.stream]
	if granted == 0 || at.Sub(granted) <= counter.GrantLife || w.redisClock.unrepaired {
		return
	}
	w.reached(spentLate)
	for _, end := range a.leaseEnds {
		if end.at > granted && at.Sub(end.at) > counter.GrantLife {
			w.fail(end.promise, "%s spends a lease of %s from %s, though %s at %s", u.stream.name, a, granted.Sub(w.start), end.what, end.at.Sub(w.start))
		}
	}
}

// probeLeases lets the enforcers lease from a new tenant once the faults are over, and asks for all that it has left.
// If leases make that too much, they must be back a little over a second later.
func (w *world) probeLeases() {
	const tenant, checks = "leasing", 8
	quota := w.tokensAt(tenant, w.now)
	for range checks {
		if d := w.probe(tenant, 1); !d.GetAllowed() {
			return
		}
	}
	w.sleep(w.between(0, 3*time.Second))
	epoch := w.counter(accountOf(quota)).Epoch
	if w.probe(tenant, quota.Terms.Quota-checks).GetDeniedBy() != "tokens" {
		return
	}
	w.reached(askedForLeased)
	w.sleep(counter.GrantLife + 200*time.Millisecond)
	// Units that were leased before a seal come back with its true up.
	if d := w.probe(tenant, quota.Terms.Quota-checks); d.GetDeniedBy() == "tokens" && w.tokensAt(tenant, w.now).Terms == quota.Terms && w.counter(accountOf(quota)).Epoch == epoch {
		w.fail(notHeldBack, "%s is refused what it has left, and was over a second ago", accountOf(quota))
	}
}

// renewAs makes a renewal. An older enforcer's says that it makes no recalls, and nobody hears of those that Memory makes for it.
func (w *world) renewAs(ctx context.Context, p *process, renewal counter.Renewal) (counter.Pulse, error) {
	renewal.Recalls = renewal.Recalls && !w.isOlder(p)
	pulse, err := w.redis.Renew(ctx, renewal)
	if pulse.Recalls != nil && w.scenario.olderEnforcer {
		pulse.Recalls.Accounts = slices.DeleteFunc(pulse.Recalls.Accounts, func(r counter.Ref) bool {
			return r.Kind == counter.Quota && w.now.Sub(w.model.account(r.AccountWindow).deniedToOlder) < 2*counter.GrantLife
		})
	}
	return pulse, err
}

func (w *world) isOlder(p *process) bool {
	return w.scenario.olderEnforcer && p.enforcer != nil && p.enforcer.folder == w.folders[0]
}
