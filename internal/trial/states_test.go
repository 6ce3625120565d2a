package trial

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func TestEachReleaseHasItsTrueState(t *testing.T) {
	canary := &ledgerv1.Trial{CanaryBasisPoints: 100}
	// Each list follows a first release. Version n is published at the time n, and it is now 10.
	for want, later := range map[string][]release.Release{
		"in force; scheduled":                              {{Effective: 20}},
		"superseded 2; in force":                           {{Effective: 9}},
		"superseded 3; cancelled 3; in force":              {{Effective: 9}, {}},
		"in force; cancelled 3; scheduled":                 {{Effective: 30}, {Effective: 20}},
		"in force; scheduled; scheduled":                   {{Effective: 20}, {Effective: 30}},
		"superseded 4; cancelled 4; cancelled 4; in force": {{Effective: 20}, {Effective: 30}, {Restores: 1}},
		"superseded 2; rolled back 3; in force":            {{}, {Restores: 1}},
		"in force; on trial":                               {{Trial: canary}},
		"superseded 3; rolled back 3; in force":            {{Trial: canary}, {Restores: 1, Verdict: release.RolledBack}},
		"superseded 3; promoted 3; in force":               {{Trial: canary}, {Restores: 2, Verdict: release.Promoted}},
		"superseded 3; ended 3; in force":                  {{Trial: &ledgerv1.Trial{}}, {Restores: 1, Verdict: release.Ended}},
	} {
		var releases []*release.Release
		for i, r := range append([]release.Release{{}}, later...) {
			r.Version, r.Published = uint32(i+1), policy.Instant(i+1)
			r.Effective, r.Checksum[0] = max(r.Effective, r.Published), byte(r.Version)
			if r.Restores != 0 {
				r.Checksum[0] = byte(r.Restores)
			}
			releases = append(releases, &r)
		}
		var got []string
		for _, s := range States(releases, 10) {
			got = append(got, strings.TrimSuffix(fmt.Sprint(s.State, " ", s.By), " 0"))
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestCoverageCountsEachEnforcerThatMayRunOnce(t *testing.T) {
	second := func(n int) policy.Instant { return policy.Instant(0).Add(time.Duration(n) * time.Second) }
	stream := func(enforcer string, first, last int, version uint32) ledger.Stream {
		return ledger.Stream{
			Name: fmt.Sprint(enforcer, first), Kind: ledger.EnforcerStream, Enforcer: enforcer,
			HighestSeq: 9, FirstTime: second(first), LastTime: second(last), PolicyVersion: version,
		}
	}
	closed, timedOut, dismissed := stream("restarted", 1, 50, 2), stream("gone", 1, 60, 2), stream("dismissed", 1, 60, 2)
	closed.Closed = true
	timedOut.AbandonedAt, timedOut.AbandonedSeq, dismissed.AbandonedAt, dismissed.AbandonedSeq = second(180), 9, second(180), 9
	streams := []ledger.Stream{
		stream("well", 1, 199, 3), stream("quiet", 1, 100, 2), closed, timedOut, dismissed,
		stream("killed", 1, 70, 1), stream("replaced", 1, 70, 1), stream("replaced", 80, 199, 3),
	}
	renewing := func(enforcer string) tables.UnheardStream {
		return tables.UnheardStream{Stream: enforcer + "90", Enforcer: enforcer, Registered: second(90), Renewed: second(199)}
	}
	unheard := []tables.UnheardStream{renewing("restarted"), renewing("killed"), renewing("new"), {Stream: "gone1"}, {Stream: "an import"}}
	c := Coverage{3, enforcersOf(streams, unheard, second(200))}
	var got []string
	for _, e := range c.Enforcers {
		got = append(got, fmt.Sprintf("%s %d %d %s", e.Name, e.Version, e.Heard.Time().Unix(), e.Contact))
	}
	want := "well 3 199 heard; quiet 2 100 silent; gone 2 60 given up; replaced 3 199 heard; restarted 2 50 cut off; killed 1 70 cut off; new 0 0 cut off"
	if strings.Join(got, "; ") != want || c.Current() != 2 || len(c.Running().Enforcers) != 6 {
		t.Errorf("got %q", got)
	}
}
