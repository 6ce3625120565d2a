package sim

import (
	"context"
	"slices"
	"time"

	"quotaledger/enforcer"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/share"
	"quotaledger/policy"
	"quotaledger/reconcile"
	"quotaledger/reconcile/rebalance"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// interRegionDelay is the one-way delay between two regions.
const interRegionDelay = 50 * time.Millisecond

// The situations that the guards of shares exist for.
const (
	usedPastGoal = "interleaving: a region has used more than the share that it is lowered to"
	fencedMove   = "interleaving: a move is logged behind the fence of a region that has lost its Redis"
	doubledMove  = "interleaving: two rebalancers log a move of the same version"
)

// joinEnforcer and joinReconciler do nothing outside a federation.
func (s *site) joinEnforcer(config *enforcer.Config, p *process) {
	if s == nil {
		return
	}
	config.Region = s.name
	config.Report = func(ctx context.Context, demands []counter.Demand) error {
		_, err := reach(s.world, p, redis, 0.5, func() (bool, error) { return true, s.redis.Report(ctx, demands) })
		return err
	}
}

func (s *site) joinReconciler(config *reconcile.Config, p *process) {
	if s == nil {
		return
	}
	divisions := share.NewBook(regionLink{s, s.federation.sites[0], p})
	config.Region = s.name
	config.RestoreShares = func(ctx context.Context) error { return divisions.Restore(ctx, s.name, regionLink{s, s, p}) }
}

func (s *site) startRebalancer() *process {
	f, p := s.federation, &process{name: "rebalancer", reboot: s.startRebalancer}
	regions := map[string]rebalance.Counters{}
	for _, to := range f.sites {
		regions[to.name] = regionLink{s, to, p}
	}
	first := regionLink{s, f.sites[0], p}
	r := rebalance.New(rebalance.Config{
		Regions: regions, History: s.scenario.history, Shares: first, Ledger: first, Log: discard,
		Eager: f.eager, Now: func() policy.Instant { return s.now }, Random: s.Uint64,
		Each: func(n int, do func(int)) {
			for _, i := range s.Perm(n) {
				do(i)
			}
		},
	})
	s.every(p, rebalance.PassEvery, func() {
		if !f.frozen {
			_ = r.Pass(context.Background()) // The next pass tries again.
		}
	})
	return p
}

// regionLink is one process's connection to a region's stores. The first region's Kafka holds the shares.
type regionLink struct {
	from, to *site
	process  *process
}

func callRegion[T any](l regionLink, to store, risk float64, do func() (T, error)) (answer T, err error) {
	if l.from == l.to {
		return reach(l.to.world, l.process, to, risk, do)
	}
	// A region's own Kafka stays in reach of the others, as a replicated one would.
	if l.from.now < l.from.cutOffUntil || to == redis && l.to.now < l.to.cutOffUntil || len(l.to.processes) == 0 {
		l.from.sleep(timeout)
		return answer, errNoAnswer
	}
	l.from.sleep(interRegionDelay)
	answer, err = reach(l.to.world, l.process, to, risk, do)
	l.from.sleep(interRegionDelay)
	return answer, err
}

func (l regionLink) Time(ctx context.Context) (policy.Instant, error) {
	return callRegion(l, redis, 1, func() (policy.Instant, error) { return l.to.redis.Time(ctx) })
}

func (l regionLink) Demands(ctx context.Context, since counter.Cursor) (counter.Demands, error) {
	return callRegion(l, redis, 0.1, func() (counter.Demands, error) { return l.to.redis.Demands(ctx, since) })
}

func (l regionLink) Lead(ctx context.Context, job, who string, life time.Duration) (bool, error) {
	return callRegion(l, redis, 0.1, func() (bool, error) { return l.to.redis.Lead(ctx, job, who, life) })
}

func (l regionLink) Put(ctx context.Context, puts []counter.Put, until policy.Instant) ([]counter.Holding, error) {
	puts, risk := slices.Clone(puts), 0.5
	if slices.ContainsFunc(puts, func(p counter.Put) bool { return p.Lowest < policy.Whole }) {
		risk = 10
	}
	// The moments before and after a share is lowered are too short for a random fault to find.
	injectsFault := func() bool { return risk > 1 && l.to.faulty && l.to.chance(0.06) }
	if injectsFault() {
		l.from.stall(l.process)
	}
	holdings, err := callRegion(l, redis, risk, func() ([]counter.Holding, error) {
		holdings, err := l.to.redis.Put(ctx, puts, until)
		for i, h := range holdings {
			p := &puts[i]
			if h.Current && p.Claim.Kind == counter.Quota && h.Used > p.Lowest.Of(h.Whole) && p.Lowest < p.Share {
				l.to.reached(usedPastGoal)
			}
			if l.to.trace != nil {
				l.to.log("%s/%s puts version %d of %s: %d, lowest %d, holds %+v", l.from.name, l.process.name, p.Version, p.Claim.Limit, p.Share.Of(h.Whole), p.Lowest.Of(h.Whole), h)
			}
			l.to.federation.checkShares(p.Claim)
		}
		return holdings, err
	})
	if injectsFault() {
		// The rebalancer sleeps through the region's restore, and no other overtakes its move.
		f, asleep := l.to.federation, l.to.between(3*time.Second, 8*time.Second)
		l.to.flush()
		f.frozen = true
		f.after(asleep, func() { f.frozen = false })
		l.from.sleep(asleep)
	}
	return holdings, err
}

func (l regionLink) Restored(ctx context.Context, version int64) error {
	_, err := callRegion(l, redis, 5, func() (bool, error) { return true, l.to.redis.Restored(ctx, version) })
	return err
}

func (l regionLink) Append(_ context.Context, records ...*ledgerv1.ShareRecord) error {
	f := l.to.federation
	_, err := callRegion(l, kafka, 5, func() (bool, error) {
		for _, r := range records {
			f.noteRecord(r)
			f.shares = append(f.shares, r)
		}
		return true, nil
	})
	return err
}

func (f *federation) noteRecord(r *ledgerv1.ShareRecord) {
	f.log("share record %d: %v", len(f.shares)+1, r)
	d := r.GetDivision()
	if d == nil {
		return
	}
	f.reached("moves: " + d.GetReason())
	for _, since := range f.shares[d.GetPrior():] {
		if other := since.GetDivision(); other == nil {
			f.reached(fencedMove)
		} else if other.GetPrior() == d.GetPrior() && since.GetId() != r.GetId() && other.GetAccount().GetLimit() == d.GetAccount().GetLimit() {
			f.reached(doubledMove)
		}
	}
}

func (l regionLink) Read(_ context.Context, from int64) ([]*ledgerv1.ShareRecord, bool, error) {
	records, err := callRegion(l, kafka, 0.3, func() ([]*ledgerv1.ShareRecord, error) { return l.to.federation.shares[from:], nil })
	return records, false, err
}

func (l regionLink) Retired(context.Context) ([]string, error) {
	return callRegion(l, clickHouse, 1, func() (names []string, _ error) {
		for _, s := range l.to.federation.sites {
			if s.retired != nil {
				names = append(names, s.name)
			}
		}
		return names, nil
	})
}

func (l regionLink) Totals(_ context.Context, region string, counters []clickhouse.CounterEpoch) ([]clickhouse.Total, error) {
	sites := l.to.federation.sites
	s := sites[slices.IndexFunc(sites, func(s *site) bool { return s.name == region })]
	return callRegion(l, clickHouse, 1, func() (totals []clickhouse.Total, _ error) {
		for _, c := range counters {
			totals = append(totals, clickhouse.Total{Outside: s.usedWhenRetired(c.AccountWindow)})
		}
		return totals, nil
	})
}

func (s *site) usedWhenRetired(a ledger.AccountWindow) int64 {
	if _, known := s.retired[a]; !known {
		s.retired[a] = s.ledger.total(a, 0).Outside
	}
	return s.retired[a]
}

// shareOf is what a take in the region would count against, or 0 while its Redis is unproven or its takes are refused.
func (s *site) shareOf(claim counter.Claim) policy.Share {
	if s.redisClock.offset != 0 {
		return 0
	}
	opening := s.scenario.history.At(s.now).Policy.Regions
	if claim.Kind == counter.Quota {
		opening = s.scenario.history.Opening(claim.Window.Start)
	}
	claim.Split, claim.Share = true, opening.Share(s.name)
	o, _ := s.redis.Take(context.Background(), counter.Take{Claims: []counter.Claim{claim}, Look: true}) // A Memory always answers.
	return o.Results[0].Share
}

// checkShares demands that the shares which could be spent at this instant sum to no more than the limit.
// A rate's fixed split changes with the release, so a region that was out of reach then is not held to it.
func (f *federation) checkShares(claim counter.Claim) {
	if claim.Kind == counter.Quota && claim.Window.End <= f.now || claim.Kind != counter.Quota && f.reshaped && f.faulty {
		return
	}
	var sum policy.Share
	for _, s := range f.living() {
		sum += s.shareOf(claim)
	}
	if sum > policy.Whole {
		f.fail(neverOver, "the shares of %s sum to %.4f of the limit", claim.AccountWindow, float64(sum)/float64(policy.Whole))
	}
}

// checkTogether demands that all regions together admit no more than the cap. The promise leaves out
// what a retired region never shipped.
func (s *site) checkTogether(a *account) {
	if s == nil {
		return
	}
	var admitted int64
	for _, other := range s.federation.sites {
		own := other.model.account(a.AccountWindow).admitted
		if other.retired != nil {
			own = min(own, other.usedWhenRetired(a.AccountWindow))
		}
		admitted += own
	}
	if admitted > a.cap() && (s.scenario.prepaid == nil || a.Limit != "tokens") {
		s.fail(neverOver, "the regions have admitted %d to %s, and its cap is %d", admitted, a, a.cap())
	}
}

// steady is one caller at an even pace, for stories that count what is served.
type steady struct {
	perMinute        int
	priority         int32
	served, degraded int
}

// startSteadyCaller reports whether the region has one.
func (s *site) startSteadyCaller(p *process) bool {
	if s == nil || s.steady == nil {
		return false
	}
	s.spawn(p, func() {
		for next := s.now; s.busy; s.sleep(max(0, next.Sub(s.now))) {
			if s.steady.perMinute == 0 {
				next = s.now.Add(100 * time.Millisecond)
				continue
			}
			next = next.Add(time.Minute / time.Duration(s.steady.perMinute))
			p.enforcer.work(func() {
				switch answer := s.check(p, &request{tenant: "acme", priority: s.steady.priority}, false); {
				case answer.Allowed && answer.Degraded:
					s.steady.degraded++
				case answer.Allowed:
					s.steady.served++
				}
			})
		}
	})
	return true
}
