package sim

import (
	"fmt"
	"time"

	"quotaledger/policy"
)

// scenario is what a seed fixes at the start. Each run enables only some kinds of fault, which tests
// each of them harder than enabling all would.
type scenario struct {
	history   *policy.History
	tenants   []string
	enforcers int
	// roleCopies is how many recorders, and how many reconcilers, run.
	roleCopies int
	// length is how long faults go on, and faultGap the mean time between two.
	length, faultGap time.Duration
	faults           []fault
	// callGap is a caller's mean pause, and skew the furthest that a machine's clock is off.
	callGap, skew time.Duration
	// callFaultRate is the chance that a call to a store meets a fault.
	callFaultRate float64
	// touchOverlap is how long the ledger lists an account again as touched.
	touchOverlap time.Duration
	// slowQuery is the longest that ClickHouse takes to answer a reconciler during the faults, so that passes overlap.
	slowQuery time.Duration
	// firstRelease makes the first reconciler repair as the first release does.
	firstRelease bool
	// sealEvery is the reconcilers' setting, and expectedSealEvery the enforcers'. For 0 they are that of `dev`.
	sealEvery, expectedSealEvery time.Duration
	// olderEnforcer makes the first enforcer one of the first release, as far as leases go.
	olderEnforcer bool
	// prepaid is nil if there are no lasting grants.
	prepaid *prepaid
}

const policyText = `
plans:
  plan:
    currency: USD
    limits:
      rps: {rate: 60/second}
      calls:
        quota: %d/minute
        borrow: {max: %d, settle: repay}
        overage: {max: %d, price: 1}
      tokens: {%s, precision: %s}
default_plan: plan
`

func (w *world) drawScenario() error {
	s := &w.scenario
	*s = scenario{
		history: policy.NewHistory(policy.PrivateKey{}), tenants: []string{"acme", "globex"}[:1+w.IntN(2)],
		enforcers: 1 + w.IntN(3), roleCopies: 1 + w.IntN(2),
		length: w.between(15*time.Second, 45*time.Second), faultGap: pick(w, 1500*time.Millisecond, 4*time.Second, 10*time.Second),
		callGap: pick(w, 60*time.Millisecond, 200*time.Millisecond, 200*time.Millisecond, time.Second), skew: pick(w, 0, 50*time.Millisecond, 10*time.Second),
		callFaultRate: pick(w, 0, 0.002, 0.02), touchOverlap: pick(w, 0, 4*time.Second),
		slowQuery: pick(w, 0, 0, 3*time.Second),
	}
	w.drawLeases()
	for len(s.faults) == 0 {
		for _, f := range faults {
			if w.chance(0.4) {
				s.faults = append(s.faults, f)
			}
		}
	}
	// The quotas are near the demand, so that some run out and others are leased from to the end.
	demand := int(s.length/s.callGap) * s.enforcers
	window, precision := pick(w, "day", "month", "lifetime"), pick(w, "leased", "exact")
	tokens := w.drawTokens(demand, window, func() int { return 50 + w.IntN(30*demand) })
	s.firstRelease = hasWrites(w.seed) && s.prepaid == nil && w.chance(0.25)
	for version := range uint32(1 + w.IntN(2)) {
		text := creditMeter + fmt.Sprintf(policyText, 5+w.IntN(demand), 1+w.IntN(20), 1+w.IntN(20), tokens(), precision)
		p, err := policy.Parse("sim.yaml", []byte(text))
		if err != nil {
			return err
		}
		effective := w.start.Add(time.Duration(version) * w.between(time.Second, s.length))
		if err := s.history.AddRelease(policy.Release{Version: version + 1, Effective: effective, Policy: p}); err != nil {
			return err
		}
		w.log("release %d from %s:%s", version+1, effective.Sub(w.start), text)
	}
	w.log("%d enforcers, %d of each other role, skew %s, call fault rate %g", s.enforcers, s.roleCopies, s.skew, s.callFaultRate)
	return nil
}
