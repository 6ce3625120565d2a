package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// creditMeter lets the quota `tokens` count money. A token costs a billionth, so the model need not multiply.
const creditMeter = "meters: {cost: {currency: USD, sum: [{meter: tokens, price: {amount: 1, per: 1000000000}}]}}\n"

// prepaid is the part of a scenario in which the quota `tokens` has lasting grants.
type prepaid struct {
	// quota and rollover are the same in every release. rollover is the most that a window passes on to the next.
	quota, rollover int64
	// topUp is the mean size of a grant.
	topUp int
}

// hasCredit picks the seeds with lasting grants: one in five, of one region or several.
func hasCredit(seed uint64) bool { return seed%5 == 0 }

// drawTokens returns a function that writes the quota `tokens` of each release.
// Callers make about so many checks. Without credit, quota draws that number.
func (w *world) drawTokens(checks int, window string, quota func() int) func() string {
	if !hasCredit(w.seed) {
		return func() string { return fmt.Sprintf("quota: %d/%s, meter: tokens", quota(), window) }
	}
	p := &prepaid{quota: pick(w, 0, w.Int64N(int64(4*checks))), topUp: 20 + checks*pick(w, 1, 3, 6)}
	limit := fmt.Sprintf("quota: %s/%s, meter: cost", money.OfBillionths(p.quota, "USD"), window)
	if window != "lifetime" && w.chance(0.5) {
		p.rollover = 1 + w.Int64N(1+p.quota)
		limit += fmt.Sprintf(", rollover: {max: %s, windows: 1}", money.OfBillionths(p.rollover, "USD"))
	}
	w.scenario.prepaid = p
	return func() string { return limit }
}

// sellCredit makes grants while faults go on. Most expire before the run ends.
func (w *world) sellCredit() {
	s := &w.scenario
	for n, end := 0, w.now.Add(s.length); s.prepaid != nil && w.now < end; n++ {
		g := policy.Grant{
			Tenant: pick(w, s.tenants...), ID: fmt.Sprint("grant", n), Limit: "tokens", Meter: "cost", Currency: "USD",
			Units: 1 + w.Int64N(int64(2*s.prepaid.topUp)), At: w.now, Expires: min(end, w.now.Add(w.between(time.Second, 15*time.Second))),
		}
		if w.chance(0.3) {
			g.Expires = policy.Forever
		}
		if err := s.history.AddGrant(g); err != nil {
			w.fail(recorded, "a sound grant is refused: %v", err)
		}
		w.log("%s gets %s of %d, until %s", g.Tenant, g.ID, g.Units, min(g.Expires, end.Add(time.Hour)).Sub(w.start))
		w.reached("lasting grants")
		w.sleep(w.between(0, 7*time.Second))
	}
}

// follow returns a process's own history, which hears of each grant a little late, and of none while Kafka is away.
func (w *world) follow(p *process) (_ *policy.History, catchUp func(context.Context) error) {
	if w.scenario.prepaid == nil {
		return w.scenario.history, nil
	}
	own := w.scenario.history.Clone()
	catchUp = func(context.Context) error {
		if w.now < w.downUntil[kafka] {
			return errNoAnswer
		}
		for _, tenant := range w.scenario.tenants {
			for _, g := range w.scenario.history.Grants(tenant)[len(own.Grants(tenant)):] {
				if err := own.AddGrant(g); err != nil {
					return err
				}
			}
		}
		return nil
	}
	w.every(p, pick(w, 100*time.Millisecond, time.Second), func() { _ = catchUp(context.Background()) }) // The next try may work.
	return own, catchUp
}

// worlds returns all regions, or this world if it is the only one.
func (w *world) worlds() (all []*world) {
	if w.site == nil {
		return []*world{w}
	}
	for _, s := range w.site.federation.sites {
		all = append(all, s.world)
	}
	return all
}

func (l redisLink) ReadPositions(ctx context.Context, accounts []ledger.Account) ([]counter.StoredPosition, error) {
	accounts = slices.Clone(accounts)
	return reach(l.world, l.process, redis, 1, func() ([]counter.StoredPosition, error) { return l.redis.ReadPositions(ctx, accounts) })
}

func (l redisLink) PutPositions(ctx context.Context, puts []counter.PositionPut) ([]bool, error) {
	puts = slices.Clone(puts)
	return reach(l.world, l.process, redis, 5, func() ([]bool, error) {
		done, err := l.redis.PutPositions(ctx, puts)
		for i := range done {
			l.log("%s writes the position of %s (%t): %+v", l.process.name, puts[i].Read.Tenant, done[i], puts[i].Next)
		}
		return done, err
	})
}

func (l redisLink) PositionsRestoredIn(ctx context.Context, buckets counter.BucketSet) error {
	_, err := reach(l.world, l.process, redis, 1, func() (bool, error) { return true, l.redis.PositionsRestoredIn(ctx, buckets) })
	return err
}

func (l ledgerLink) CompleteUpTo(context.Context) (policy.Instant, error) {
	return query(l, 0.5, func() policy.Instant {
		complete := policy.Forever
		for _, w := range l.worlds() {
			if w.site == nil || w.site.retired == nil {
				complete = min(complete, w.ledger.watermark)
			}
		}
		return complete
	})
}

func (l ledgerLink) Recorded(_ context.Context, _ string, accounts []ledger.Account) ([]credit.Recorded, error) {
	defer l.maybeAnswerSlowly()
	return query(l, 3, func() []credit.Recorded {
		recorded := make([]credit.Recorded, len(accounts))
		for _, w := range l.worlds() {
			for _, b := range w.ledger.windows {
				i := slices.Index(accounts, b.Account)
				for _, u := range w.ledger.usage(b.AccountWindow) {
					day := credit.Day{Window: b.Window, Usage: u}
					if w == l.world {
						day.UsedHere = u.Used
					}
					if i >= 0 {
						recorded[i].Days = append(recorded[i].Days, day)
					}
				}
			}
		}
		return recorded
	})
}

func (l ledgerLink) AccountsOf(_ context.Context, limits []string) ([]ledger.Account, error) {
	return query(l, 1, func() (accounts []ledger.Account) {
		for _, w := range l.worlds() {
			for _, a := range w.ledger.accounts(0, 0) {
				if slices.Contains(limits, a.Limit) {
					accounts = append(accounts, a.Account)
				}
			}
		}
		return accounts
	})
}
