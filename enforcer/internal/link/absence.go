package link

import "quotaledger/policy"

// State is what one renewal found Redis to be.
type State int

// The states of Redis.
const (
	Usable State = iota
	// Away is a Redis that did not answer, or whose clock is not believed.
	Away
	// Unproven is one that answered, but counts no quota until a reconciler has proven it.
	Unproven
)

// longestProof is how long, in microseconds, a proof may take before Redis counts as lost meanwhile.
const longestProof policy.Instant = 30e6

// Absence follows the renewals, and works out when the enforcer lost Redis and when it regained it.
// The zero value is ready for use.
type Absence struct {
	state State
	// since is when the first of the renewals in a row that found that state was sent.
	since policy.Instant
	// renewals is how many have found it.
	renewals int
	// unreported is what the next heartbeat is to say.
	unreported policy.Window
	// cause is the state that began the latest absence. One that began for want of a proof lasts until Redis is usable.
	cause State
}

// Observe takes the result of a renewal, and reports whether that ended an absence.
// It takes failuresToOpen failures in a row to start one, so a slow renewal does not.
func (a *Absence) Observe(state State, sent, answered policy.Instant) (regained bool) {
	if state != a.state {
		a.state, a.since, a.renewals = state, sent, 0
	}
	a.renewals++
	if a.unreported.Start != 0 && a.unreported.End == 0 {
		if regained = state == Usable || state == Unproven && a.cause == Away; regained {
			a.unreported.End = max(answered, a.unreported.Start)
		}
	} else if state == Away && a.renewals >= failuresToOpen || state == Unproven && answered-a.since > longestProof {
		a.unreported, a.cause = policy.Window{Start: a.since}, state
	}
	return regained
}

// Unreported returns the absence that lasts, whose End is 0, or the one whose end no heartbeat has told. Otherwise it is zero.
func (a *Absence) Unreported() policy.Window { return a.unreported }

// Reported notes that a heartbeat has told what Unreported returns.
func (a *Absence) Reported() {
	if a.unreported.End != 0 {
		a.unreported = policy.Window{}
	}
}
