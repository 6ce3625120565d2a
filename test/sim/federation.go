package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// federation is a run with several regions. Each is a world, with its own stores, faults and promises;
// they share the clock, the policy and the log of shares, and are held to the global limits together.
type federation struct {
	// world has no processes. It only provides the clock, the random numbers and the report.
	*world
	sites  []*site
	shares []*ledgerv1.ShareRecord
	// frozen stops every rebalancer, and eager makes them all work at once.
	frozen, eager bool
	// reshaped says that a release adds or drops a region.
	reshaped bool
}

// site is one region of a federation: a world, and what the other regions know of it.
type site struct {
	*world
	federation  *federation
	name        string
	cutOffUntil policy.Instant
	dead        bool
	// retired holds what the ledger says that it used, once it is retired.
	retired map[ledger.AccountWindow]int64
	// steady, if set, takes the place of the random callers.
	steady *steady
}

func newFederation(seed uint64, trace io.Writer) *federation {
	w := newWorld(seed, trace)
	w.scenario = scenario{history: policy.NewHistory(policy.PrivateKey{}), tenants: []string{"acme"}, enforcers: 1, roleCopies: 1}
	return &federation{world: w}
}

// addSite makes a region with an empty Redis. Nothing runs in it until it is opened.
func (f *federation) addSite(name string) *site {
	w := &world{
		Rand: rand.New(rand.NewPCG(f.Uint64(), 0x72)), scheduler: f.scheduler, seed: f.seed, start: f.start, trace: f.trace,
		report: Report{Reached: f.report.Reached}, scenario: f.scenario, quotasOf: f.quotasOf,
	}
	w.site = &site{world: w, federation: f, name: name}
	w.redis = counter.NewMemory(w.redisNow, w.Uint64)
	w.redis.Flush()
	f.sites = append(f.sites, w.site)
	return w.site
}

func (s *site) open() {
	s.faulty, s.busy = s.federation.faulty, true
	s.startProcesses()
	s.processes = append(s.processes, s.startRebalancer())
}

// release puts limits and regions in force at an instant.
func (f *federation) release(at policy.Instant, limits string, regions ...string) error {
	text := creditMeter + fmt.Sprintf("regions: [%s]\ndefault_plan: plan\nplans:\n  plan:\n    currency: USD\n    limits: {%s}\n", strings.Join(regions, ", "), limits)
	p, err := policy.Parse("sim.yaml", []byte(text))
	if err != nil {
		return err
	}
	version := uint32(1)
	if latest := f.scenario.history.Latest(); latest != nil {
		version, f.reshaped = latest.Version+1, true
	}
	f.log("release %d from %s:\n%s", version, at.Sub(f.start), text)
	return f.scenario.history.AddRelease(policy.Release{Version: version, Effective: at, Policy: p})
}

// play runs a script to its end, or to the first broken promise.
func (f *federation) play(script func()) (Report, error) {
	f.spawn(nil, func() {
		script()
		f.stopped = true
	})
	f.run()
	for _, s := range f.sites {
		if f.report.Digest = f.report.Digest*31 + s.report.Digest; s.failure != nil && f.failure == nil {
			f.failure = s.failure
			f.failure.Detail = fmt.Sprintf("in region %s, %s", s.name, s.failure.Detail)
		}
	}
	if f.failure != nil {
		return f.report, f.failure
	}
	return f.report, nil
}

// living returns the regions that have opened and not died.
func (f *federation) living() []*site {
	return slices.DeleteFunc(slices.Clone(f.sites), func(s *site) bool { return s.dead || len(s.processes) == 0 })
}

// cutOff disconnects a region from the others, from the shares topic and from ClickHouse.
func (s *site) cutOff(until policy.Instant) {
	s.cutOffUntil, s.downUntil[clickHouse] = max(s.cutOffUntil, until), max(s.downUntil[clickHouse], until)
	s.disturb(until)
	s.log("the region is cut off until %s", until.Sub(s.start))
}

// die ends a region for good, with whatever it has not shipped.
func (s *site) die() {
	s.log("the region dies")
	s.dead, s.faulty, s.busy, s.cutOffUntil = true, false, false, policy.Forever
	s.downUntil = [stores]policy.Instant{policy.Forever, policy.Forever, policy.Forever}
}

func (s *site) retire() {
	s.retired = map[ledger.AccountWindow]int64{}
	s.reached("regions retired")
}

// runRegions plays a seed that has three regions, of which one may join or die.
func runRegions(seed uint64, trace io.Writer) (Report, error) {
	f := newFederation(seed, trace)
	sc := &f.scenario
	sc.length, sc.faultGap = f.between(15*time.Second, 35*time.Second), pick(f.world, time.Second, 3*time.Second, 10*time.Second)
	sc.enforcers, sc.roleCopies, sc.callFaultRate = 1+f.IntN(2), 1+f.IntN(2), pick(f.world, 0, 0.002, 0.02)
	f.faulty, f.eager = true, f.chance(0.5)
	for len(sc.faults) == 0 {
		for _, fault := range slices.Concat(faults, regionFaults) {
			// A top-up would reach only one of these ledgers.
			if f.chance(0.4) && fault.name != importFault {
				sc.faults = append(sc.faults, fault)
			}
		}
	}
	demand := 0
	for _, name := range []string{"us", "eu", "ap"} {
		s := f.addSite(name)
		s.scenario.callGap = pick(f.world, 100*time.Millisecond, 300*time.Millisecond, 2*time.Second)
		demand += int(sc.length/s.scenario.callGap) * sc.enforcers
	}
	tokens := f.drawTokens(demand, pick(f.world, "day", "lifetime"), func() int { return 60 + f.IntN(20*demand) })
	limits := fmt.Sprintf("rps: {rate: %d/second, algorithm: %s}, calls: {quota: %d/minute, overage: {max: %d, price: 1}}, tokens: {%s",
		9+f.IntN(30), pick(f.world, "bucket", "bucket", "sliding"), 5+f.IntN(demand), 1+f.IntN(20), tokens())
	change := -1
	if sc.prepaid == nil {
		limits, change = fmt.Sprintf("%s, floor: %d", limits, 1+f.IntN(20)), f.IntN(4)
	}
	limits += "}"
	all, changeAt, last := []string{"us", "eu", "ap"}, f.start.Add(f.between(5*time.Second, sc.length)), f.sites[2]
	before, after := all, all
	switch change {
	case 0:
		before = all[:2]
		f.after(changeAt.Sub(f.now), func() { last.open(); f.reached("regions added") })
	case 1:
		after = all[:2]
		f.after(changeAt.Sub(f.now)-2*time.Second, last.die)
		f.after(changeAt.Sub(f.now)+2*time.Second, last.retire)
	}
	err := f.release(f.start, limits, before...)
	if err == nil && len(before) != len(after) {
		err = f.release(changeAt, limits, after...)
	}
	if err != nil {
		return f.report, err
	}
	for _, s := range f.sites {
		s.scenario.prepaid = sc.prepaid
	}
	for _, s := range f.sites[:len(before)] {
		s.open()
	}
	f.spawn(nil, f.sellCredit)
	return f.play(f.playFaults)
}

var regionFaults = []fault{
	{"cut a region off", func(w *world) { w.site.cutOff(w.lasting()) }},
	{"kill a rebalancer", func(w *world) { w.kill(w.processes[len(w.processes)-1], w.span()) }},
	{"stop every rebalancer", func(w *world) {
		f := w.site.federation
		f.frozen = true
		w.after(w.span(), func() { f.frozen = false })
	}},
}

// playFaults does what world.playFaults does for one region, in all of them at once.
func (f *federation) playFaults() {
	end := f.now.Add(f.scenario.length)
	for f.sleep(f.scenario.faultGap); f.now < end; f.sleep(f.between(0, 2*f.scenario.faultGap)) {
		pick(f.world, f.living()...).inject()
	}
	f.faulty = false
	for _, s := range f.sites {
		s.faulty = false
	}
	f.log("faults end")
	f.sleep(f.between(0, 8*time.Second))
	f.conclude()
}

// conclude ends the traffic, waits for every region to heal, and audits each.
func (f *federation) conclude() {
	for _, s := range f.living() {
		s.busy = false
		s.disturb(f.now)
	}
	for _, s := range f.living() {
		s.awaitHealing()
		s.audit()
	}
}
