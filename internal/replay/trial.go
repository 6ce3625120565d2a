package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"quotaledger/enforcer"
	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

const (
	// longestTrialWarmUp is short, because a bad canary does harm while it is read.
	longestTrialWarmUp = 5 * time.Minute
	timedCalls         = 1 << 14
	worstTenants       = 10
)

// Trial follows the ledger from the start of a shadow or a canary, and decides each call under both
// releases. All that it holds follows from the ledger. After an error it must be started again.
type Trial struct {
	source      *source
	version     uint32
	canary      bool
	through     policy.Instant
	live, trial candidate
	calls       int64
	// net is each tenant's denials under the trial, less those under the live release.
	net  map[string]int64
	same map[[2]*policy.Limit]bool
}

// candidate is one of a trial's two releases.
type candidate struct {
	*player
	fork   *policy.Fork
	policy *policy.Policy
	denied int64
	// took is a ring of the latest times to decide.
	took  []time.Duration
	timed int
}

// StartTrial needs a history whose running trial is r, and a ledger that is complete up to r's start.
func StartTrial(ctx context.Context, store *clickhouse.Store, history *policy.History, r *release.Release) (*Trial, error) {
	tried, live := history.Release(r.Version), history.Latest()
	if tried == nil || live == nil || live.Version != r.RollbackTo {
		return nil, fmt.Errorf("version %d is no longer on trial", r.Version)
	}
	share := r.Trial.GetCanaryBasisPoints()
	t := &Trial{
		source: &source{store: store, history: history}, version: r.Version, canary: share > 0, through: r.Effective,
		live: candidate{policy: live.Policy}, trial: candidate{policy: tried.Policy},
		net: map[string]int64{}, same: map[[2]*policy.Limit]bool{},
	}
	for _, c := range []*candidate{&t.live, &t.trial} {
		var err error
		if c.fork, err = history.Fork(c.policy, r.Effective); err != nil {
			return nil, err
		}
		c.player = newPlayer(c.fork.History, r.Effective, live.Policy, tried.Policy)
	}
	if err := t.source.load(ctx, r.Effective, t.live.player, t.trial.player); err != nil {
		return nil, err
	}
	before := policy.Window{Start: r.Effective.Add(-warmUp(longestTrialWarmUp, live.Policy, tried.Policy)), End: r.Effective}
	err := t.source.read(ctx, before, nil, func(e event) error {
		if t.canary && !policy.InCanary(e.part.Tenant, share) {
			return nil
		}
		return errors.Join(t.live.warm(ctx, e), t.trial.warm(ctx, e))
	})
	if t.live.redisCalls, t.trial.redisCalls = 0, 0; t.canary {
		t.source.filter.Version = r.Version
	}
	return t, err
}

// Through is the instant up to which the calls are compared.
func (t *Trial) Through() policy.Instant { return t.through }

// Advance compares the calls up to an instant, at which the ledger must be complete.
func (t *Trial) Advance(ctx context.Context, to policy.Instant) error {
	t.live.fork.Refresh()
	t.trial.fork.Refresh()
	span := policy.Window{Start: t.through, End: to}
	t.through = to
	return t.source.read(ctx, span, nil, func(e event) error {
		if e.settles {
			return errors.Join(t.live.settle(ctx, e), t.trial.settle(ctx, e))
		}
		for n := int64(0); n < e.count && !e.unjudged; n++ {
			if err := ignoreInvalid(t.compare(ctx, e)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *Trial) compare(ctx context.Context, e event) error {
	livePart, trialPart := &e.part, &e.other
	if t.canary {
		if t.effectOn(e, e.recorded) == shared {
			t.calls++ // Either release would have denied it, and it consumed nothing.
			return nil
		}
		livePart, trialPart = trialPart, livePart
	}
	live, err := t.live.answer(ctx, e, livePart)
	if err != nil {
		return err
	}
	trial, err := t.trial.answer(ctx, e, trialPart)
	if err != nil {
		return err
	}
	liveDenied, trialDenied := one(live.denied()), one(trial.denied())
	if t.canary {
		// A limit that the canary changes counts by what it really denied. The others count by their
		// replay on both sides, so that whatever a replay gets wrong about them cancels out.
		liveDenied = one(live.denied() && t.effectOn(e, live) != shared)
		trialDenied = one(trial.denied() && t.effectOn(e, trial) == unchanged) + one(e.recorded.denied() && t.effectOn(e, e.recorded) == changed)
	}
	t.calls++
	t.live.denied += liveDenied
	t.trial.denied += trialDenied
	if trialDenied != liveDenied {
		if t.net[e.part.Tenant] += trialDenied - liveDenied; len(t.net) > maxRows {
			return fmt.Errorf("%w: over %d tenants are affected", ErrTooLarge, maxRows)
		}
	}
	return nil
}

func one(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

// effect is what a canary does to the limit behind a denial.
type effect int

const (
	unchanged effect = iota
	changed
	// shared limits stay the live release's, and depend on calls outside the canary.
	shared
)

func (t *Trial) effectOn(e event, o outcome) effect {
	if o.limit == "" {
		return unchanged
	}
	day, _ := t.live.fork.Day(e.part.Tenant, e.at)
	pair := [2]*policy.Limit{t.live.policy.On(day).Limit(e.plan, e.part.Tenant, o.limit), t.trial.policy.On(day).Limit(e.plan, e.part.Tenant, o.limit)}
	if either := cmp.Or(pair[0], pair[1]); either != nil && (either.Shared || either.Pool != nil) {
		return shared
	}
	same, known := t.same[pair]
	if !known {
		same = pair[0].SameAs(pair[1])
		t.same[pair] = same
	}
	if same {
		return unchanged
	}
	return changed
}

func (c *candidate) answer(ctx context.Context, e event, part *enforcer.Part) (outcome, error) {
	began := time.Now()
	o, err := c.decide(ctx, e, part, e.setting)
	if took := time.Since(began); len(c.took) < timedCalls {
		c.took = append(c.took, took)
	} else {
		c.took[c.timed%timedCalls] = took
	}
	c.timed++
	return o, err
}

func (c *candidate) figures() tables.Figures {
	f := tables.Figures{Denied: c.denied, RedisCalls: c.redisCalls}
	if took := slices.Sorted(slices.Values(c.took)); len(took) > 0 {
		f.P50, f.P99 = took[len(took)/2], took[len(took)*99/100]
	}
	return f
}

// Comparison returns the figures so far.
func (t *Trial) Comparison() tables.Comparison {
	c := tables.Comparison{Version: t.version, Through: t.through, Calls: t.calls, Live: t.live.figures(), Trial: t.trial.figures()}
	for _, net := range t.net {
		c.NewlyDenied, c.NewlyAllowed = c.NewlyDenied+max(0, net), c.NewlyAllowed+max(0, -net)
	}
	losers := slices.DeleteFunc(slices.Collect(maps.Keys(t.net)), func(tenant string) bool { return t.net[tenant] <= 0 })
	slices.SortFunc(losers, func(a, b string) int { return cmp.Or(cmp.Compare(t.net[b], t.net[a]), cmp.Compare(a, b)) })
	c.WorstTenants = losers[:min(len(losers), worstTenants)]
	return c
}
