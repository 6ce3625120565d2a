package door

import (
	"context"
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/enforcer/internal/fixture"
	"quotaledger/internal/httpjson"
	"quotaledger/policy"
)

func TestOnlyALastingOverloadSheds(t *testing.T) {
	s, start := &shedder{maxWait: 100 * time.Millisecond}, time.Unix(1000, 0)
	for _, step := range []struct {
		what         string
		atMs, waitMs int
		options      enforcer.Options
		shed         bool
	}{
		{what: "after a long pause", atMs: 0, waitMs: 5000},
		{what: "after another, a second later", atMs: 1000, waitMs: 900},
		{what: "late for a short while", atMs: 1200, waitMs: 150},
		{what: "late for long", atMs: 1400, waitMs: 150, shed: true},
		{what: "a higher priority", atMs: 1401, waitMs: 150, options: enforcer.Options{Priority: 1}},
		{what: "the same, later still", atMs: 1402, waitMs: 210, options: enforcer.Options{Priority: 1}, shed: true},
		{what: "a lower priority", atMs: 1403, waitMs: 60, options: enforcer.Options{Priority: -1}, shed: true},
		{what: "within its longest wait", atMs: 1404, waitMs: 60},
		{what: "usage that has happened", atMs: 1405, waitMs: 5000, options: enforcer.Options{Happened: true}},
		{what: "after a calm", atMs: 2000, waitMs: 150},
		{what: "on time", atMs: 2100},
		{what: "a pause, with calls on time since the last", atMs: 2400, waitMs: 150},
	} {
		now := start.Add(time.Duration(step.atMs) * time.Millisecond)
		ctx := context.WithValue(t.Context(), arrivalKey{}, &arrival{at: now.Add(-time.Duration(step.waitMs) * time.Millisecond)})
		equal(t, step.what, s.lateness(ctx, now, now).sheds(&step.options), step.shed)
	}
}

func TestAFewLateCallsDoNotProlongAnOverload(t *testing.T) {
	s, now := &shedder{maxWait: 100 * time.Millisecond}, time.Unix(1000, 0)
	// second has 10,000 calls, of which one in so many is late. It returns how many are shed.
	second := func(lateEvery int) (shed int) {
		for i := range 10_000 {
			now = now.Add(100 * time.Microsecond)
			arrived := now
			if i%lateEvery == 0 {
				arrived = now.Add(-time.Second)
			}
			if s.latenessBetween(arrived, now, time.Time{}).sheds(&enforcer.Options{}) {
				shed++
			}
		}
		return shed
	}
	second(1)
	equal(t, "in an overload", second(1), 10_000)
	second(10)
	equal(t, "a second after it", second(10), 0)
}

func TestAnHTTPCallIsLateFromItsHandlersStart(t *testing.T) {
	s, start := &shedder{maxWait: 100 * time.Millisecond}, time.Unix(1000, 0)
	s.lateness(t.Context(), start, start.Add(100*time.Millisecond))
	equal(t, "lateness", s.lateness(t.Context(), start, start.Add(500*time.Millisecond)), 5)
}

func TestAShedCheckSpendsNothingAndKeepsItsPlaceInABatch(t *testing.T) {
	e, _ := fixture.Enforcer(t, plans)
	var checks []enforcer.Check
	for _, priority := range []int32{0, 5, 0, 0, 5, 5, 0, 5} {
		checks = append(checks, enforcer.Check{Request: policy.Request{Tenant: "acme"}, Options: enforcer.Options{Priority: priority}})
	}
	answers := make([]enforcer.Answer, len(checks))
	must(t, New(e, Options{}).decideBatch(t.Context(), 1.5, checks, answers))
	var reasons []enforcer.Reason
	for i, a := range answers {
		reasons = append(reasons, a.Reason)
		equal(t, "recorded", a.ID.Seq != 0, checks[i].Priority > 0)
	}
	equal(t, "under a quota of 3", reasons, []enforcer.Reason{"unavailable", "ok", "unavailable", "unavailable", "ok", "ok", "unavailable", "quota"})
}

func TestSheddingDoesNotRenumberAMalformedCheck(t *testing.T) {
	e, _ := fixture.Enforcer(t, plans)
	checks := []enforcer.Check{{}, {Request: policy.Request{Tenant: "a\n"}, Options: enforcer.Options{Priority: 5}}}
	err := New(e, Options{}).decideBatch(t.Context(), 1.5, checks, make([]enforcer.Answer, len(checks)))
	equal(t, "the field", httpjson.Problem(err).Field, "checks[1].tenant")
}
