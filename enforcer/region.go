package enforcer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// home is the way to another region's Redis, for the accounts of `scope: home` that it counts. The
// decision is still made and recorded here, so a lost reply cannot record it twice.
type home struct {
	link
	name     string
	counters counter.Counters
	// away is the detail of a refusal for want of it.
	away error
}

// homeWait is Config.RedisWait for the Redis of another region. A grant lives for a second, so a
// longer wait gains nothing.
const homeWait = 750 * time.Millisecond

// nowhere stands for a region that the policy names and the config does not. It is never asked.
var nowhere = &home{away: errors.New("its home in a region that this enforcer's config does not list")}

func newHomes(config *Config) map[string]*home {
	homes := map[string]*home{}
	for name, counters := range config.Peers {
		h := &home{
			link: link{clock: config.Clock, wait: homeWait, log: config.Logger.With("home", name)},
			name: name, counters: counters, away: fmt.Errorf("no answer from its home, region %q", name),
		}
		h.registered.Store(true)
		homes[name] = h
	}
	return homes
}

// homeNamed returns nil for the enforcer's own region, and for none.
func (e *Enforcer) homeNamed(region string) *home {
	if region == "" || region == e.config.Region {
		return nil
	}
	if h := e.homes[region]; h != nil {
		return h
	}
	return nowhere
}

func (e *Enforcer) wayTo(h *home) (*link, counter.Counters) {
	if h == nil {
		return e.redis, e.config.Counters
	}
	return &h.link, h.counters
}

func (e *Enforcer) checkRegion(p *policy.Policy) error {
	if e.config.Region == "" {
		return nil
	}
	return p.CheckRegion(e.config.Region)
}

// place says where a claim is counted, under a policy with regions.
func (c *call) place(cl *claim, m *policy.Match) {
	e, a := c.enforcer, cl.applied
	switch {
	case a.Limit.Scope == policy.ScopeHome:
		tenant := a.Tenant
		if a.Limit.Pool != nil {
			tenant = "" // It goes where its pool does.
		}
		// A lease in one region would be refused to the others.
		cl.home, cl.pinned, cl.leasable = e.homeNamed(m.Regions.Home(tenant, m.Home, a.Subject)), true, false
	case a.Limit.Scope != policy.ScopeGlobal:
	case cl.Kind != counter.Quota:
		cl.Split, cl.Share = true, m.Regions.Share(e.config.Region)
	case cl.Terms.OverageMax < policy.Unbounded:
		cl.Split, cl.Share = true, e.config.History.Opening(cl.Window.Start).Share(e.config.Region)
	}
}

// forward is launch for claims whose home is another region. That it fails says nothing of this one's Redis.
func (c *call) forward(ctx context.Context, stage []*claim, take counter.Take) *flight {
	e, h := c.enforcer, stage[0].home
	var p patience
	if h == nowhere || errors.Is(c.away, errSkewed) || h.admits(ctx, &p) != nil {
		return nil
	}
	take.Claims = c.claimsOf(stage)
	f := &flight{take: take, stakes: make([]stake, len(stage))}
	for i, cl := range stage {
		f.board(i, cl, e)
	}
	h.calls.Add(1)
	err := h.call(ctx, &p, func(ctx context.Context) (err error) {
		f.outcome, err = h.counters.Take(ctx, f.take)
		f.land(e, err == nil)
		return err
	}, func() { h.strand(ctx, f) })
	if err != nil {
		return nil
	}
	return f
}

// strand gives back what was taken for a check that could not wait for it.
func (h *home) strand(ctx context.Context, f *flight) {
	var back []counter.Change
	for i, r := range f.outcome.Results {
		if r.Taken > 0 && f.take.Key == "" {
			back = append(back, counter.Change{Claim: f.take.Claims[i], Units: r.Taken, Epoch: r.Epoch, At: f.outcome.Now, Slot: f.take.Slot})
		}
	}
	h.giveBack(ctx, back)
}

func (c *call) returnHome(ctx context.Context, cl *claim, g grant) {
	cl.home.giveBack(ctx, []counter.Change{{Claim: cl.Claim, Units: g.units, Epoch: g.epoch, At: g.at, Slot: c.slot}})
}

func (h *home) giveBack(ctx context.Context, back []counter.Change) {
	if len(back) > 0 {
		// What the home does not get back drains, expires or is trued up.
		_ = h.run(ctx, h.wait, func(ctx context.Context) error { return h.counters.GiveBack(ctx, back) })
	}
}

// partAlone is how much of a limit this region's enforcers divide among them in an outage.
func (c *call) partAlone(cl *claim) policy.Share {
	switch {
	case cl.Split:
		return cl.account.shareSeen()
	case cl.pinned && cl.Kind != counter.Quota:
		return c.principal().Regions.Share(c.enforcer.config.Region)
	}
	return policy.Whole
}

func (a *account) shareSeen() policy.Share {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	return a.view.share
}

// locate tells a ticket which Redis to settle in. A region's own quota is left out: the ledger
// counts its settlement where that is made, and that region's counter is repaired accordingly.
func (c *call) locate(cl *claim, r *ledgerv1.Reservation) {
	if cl.Split {
		r.Share = new(int64(cl.Share))
	}
	switch {
	case cl.source == fromLocal || cl.source == fromAllowance || len(c.principal().Regions) == 0:
	case cl.home != nil:
		r.Region = cl.home.name
	case cl.pinned || cl.Kind != counter.Quota:
		r.Region = c.enforcer.config.Region
	}
}

// homesOf lists where a ticket is settled, starting with nil for this region.
func (e *Enforcer) homesOf(t *ledgerv1.Ticket) []*home {
	homes := []*home{nil}
	for _, r := range t.GetReservations() {
		if h := e.homeNamed(r.GetRegion()); h != nowhere && !slices.Contains(homes, h) {
			homes = append(homes, h)
		}
	}
	return homes
}
