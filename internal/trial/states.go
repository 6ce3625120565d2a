package trial

import (
	"slices"

	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// State is what has become of a release.
type State string

// The states of a release.
const (
	Scheduled State = "scheduled"
	InForce   State = "in force"
	OnTrial   State = "on trial"
	// Cancelled is a scheduled release that a later one overtook, so that it never takes effect.
	Cancelled  State = "cancelled"
	Superseded State = "superseded"
	RolledBack State = "rolled back"
	Promoted   State = "promoted"
	// Ended is a shadow whose time was up.
	Ended State = "ended"
)

// Stated is a release with its state.
type Stated struct {
	*release.Release
	State State
	// By is the release that cancelled or ended it, or 0.
	By uint32
	// Ended is when it stopped governing, or 0.
	Ended policy.Instant
	// UndoneBy is the next version, if that is this release's rollback. Otherwise it is 0.
	UndoneBy uint32
}

// WithoutPolicy returns a copy of a release that is small enough to keep for a list.
func WithoutPolicy(r *release.Release) *release.Release {
	return &release.Release{
		Version: r.Version, Checksum: r.Checksum, Author: r.Author, Approver: r.Approver, Reason: r.Reason, Impact: r.Impact,
		Published: r.Published, Effective: r.Effective, TTL: r.TTL, RollbackTo: r.RollbackTo, Restores: r.Restores,
		Trial: r.Trial, Verdict: r.Verdict, Bytes: r.Bytes, Delta: r.Delta,
	}
}

// Waits reports whether a release's effective time is still to come. The first release never waits.
func Waits(r *release.Release, now policy.Instant) bool {
	return r.Version > 1 && r.Effective > max(now, r.Published)
}

// WentBack reports whether a release returned to an earlier policy.
func WentBack(r *release.Release) bool { return r.Restores != 0 && r.Verdict != release.Promoted }

// States takes all the releases of a log, oldest first.
func States(releases []*release.Release, now policy.Instant) []Stated {
	all := make([]Stated, len(releases))
	// next is the release after the one in hand, and successor the live one after it that starts first.
	var next, successor *release.Release
	for i, r := range slices.Backward(releases) {
		if r.Trial != nil {
			all[i] = trialState(r, next)
		} else {
			all[i] = liveState(r, successor, i == 0, now)
			if successor == nil || r.Effective < successor.Effective || !Waits(r, r.Published) {
				successor = r
			}
		}
		if next != nil && WentBack(next) && next.Restores == r.RollbackTo {
			all[i].UndoneBy = next.Version
		}
		next = r
	}
	return all
}

func liveState(r, successor *release.Release, first bool, now policy.Instant) Stated {
	switch {
	case !first && successor != nil && Waits(r, r.Published) && successor.Effective <= r.Effective:
		return Stated{Release: r, State: Cancelled, By: successor.Version}
	case !first && Waits(r, now):
		return Stated{Release: r, State: Scheduled}
	case successor == nil || Waits(successor, now):
		return Stated{Release: r, State: InForce}
	}
	s := Stated{Release: r, State: Superseded, By: successor.Version, Ended: successor.Effective}
	if WentBack(successor) && successor.Checksum != r.Checksum {
		s.State = RolledBack
	}
	return s
}

func trialState(r, next *release.Release) Stated {
	if next == nil {
		return Stated{Release: r, State: OnTrial}
	}
	s := Stated{Release: r, State: Superseded, By: next.Version, Ended: next.Effective}
	switch {
	case next.Verdict == release.Promoted:
		s.State = Promoted
	case next.Verdict == release.Ended:
		s.State = Ended
	case WentBack(next):
		s.State = RolledBack
	}
	return s
}
