package reconcile

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// creditCounters is Counters that keep positions. With any others, no lasting grant can be drawn at a gateway.
type creditCounters interface {
	ReadPositions(ctx context.Context, accounts []ledger.Account) ([]counter.StoredPosition, error)
	PutPositions(ctx context.Context, puts []counter.PositionPut) ([]bool, error)
	PositionsRestoredIn(ctx context.Context, buckets counter.BucketSet) error
}

// creditLedger is a Ledger that has what positions are worked out from.
type creditLedger interface {
	CompleteUpTo(ctx context.Context) (policy.Instant, error)
	Recorded(ctx context.Context, region string, accounts []ledger.Account) ([]credit.Recorded, error)
	AccountsOf(ctx context.Context, limits []string) ([]ledger.Account, error)
}

var (
	_ creditCounters = (*counter.Redis)(nil)
	_ creditLedger   = (*clickhouse.Store)(nil)
)

// withholding, in due, marks an account whose position has less credit than the ledger's, and is written again at each pass.
const withholding policy.Instant = -1

// positions keeps each account's position in Redis equal to the ledger's. A nil one does nothing.
type positions struct {
	counters creditCounters
	ledger   creditLedger
	history  *policy.History
	catchUp  func(context.Context) error
	time     func(context.Context) (policy.Instant, error)
	lacking  func(context.Context, *pass, []ledger.AccountWindow) (map[ledger.AccountWindow]int64, error)
	region   string
	early    *earlySeals
	own      *counter.BucketSet

	// due holds the accounts to look at, each with the instant that the ledger must first be complete up to.
	due map[ledger.Account]policy.Instant
	// listed holds the buckets whose accounts have all been put in due since this reconciler took them over.
	listed counter.BucketSet
}

func newPositions(r *Reconciler) *positions {
	config := &r.config
	counters, keeps := config.Counters.(creditCounters)
	source, reads := config.Ledger.(creditLedger)
	if !keeps || !reads || config.History == nil {
		return nil
	}
	return &positions{
		counters: counters, ledger: source, history: config.History, catchUp: config.CatchUp, region: config.Region, early: &r.early, own: &r.own,
		time: config.Counters.Time, lacking: r.lacking, due: map[ledger.Account]policy.Instant{},
	}
}

func (c *positions) inUse() bool { return c != nil && c.history.HasCredit() }

func (c *positions) has(a ledger.Account, now policy.Instant) bool {
	if !c.inUse() {
		return false
	}
	_, has := c.quota(a, now)
	return has
}

// keep forgets the accounts of the buckets that the reconciler no longer has.
func (c *positions) keep() {
	if c != nil {
		c.listed = c.own.Without(c.unlisted())
		maps.DeleteFunc(c.due, func(a ledger.Account, _ policy.Instant) bool { return !c.own.Has(a.Tenant) })
	}
}

func (c *positions) unlisted() counter.BucketSet { return c.own.Without(c.listed) }

// done reports that no position waits to be written.
func (c *positions) done() bool {
	return c == nil || len(c.due) == 0 && c.unlisted() == counter.BucketSet{}
}

// accounts lists every account that may have a position. A history that cannot catch up is an error only
// where there is known to be credit, so that it holds up the repair of no other counter.
func (c *positions) accounts(ctx context.Context) (accounts []ledger.Account, complete bool, err error) {
	if c.catchUp != nil {
		if err := c.catchUp(ctx); err != nil && c.inUse() {
			return nil, false, err
		} else if err != nil {
			return nil, false, nil
		}
	}
	if limits := credit.RolloverLimits(c.history); len(limits) > 0 {
		if accounts, err = c.ledger.AccountsOf(ctx, limits); err != nil {
			return nil, false, err
		}
	}
	for _, tenant := range c.history.Grantees() {
		for _, g := range c.history.Grants(tenant) {
			accounts = append(accounts, ledger.Account{Tenant: tenant, Limit: g.Limit, Subject: g.Subject})
		}
	}
	slices.SortFunc(accounts, balances.Compare)
	return slices.Compact(accounts), true, nil
}

// restore writes every position of the buckets that are about to be proven.
func (c *positions) restore(ctx context.Context, p *pass, ready *counter.Markers) error {
	if c == nil {
		return nil
	}
	accounts, complete, err := c.accounts(ctx)
	if !complete {
		c.listed = counter.BucketSet{}
		return err
	}
	var restored counter.BucketSet
	for b := range ready {
		restored[b] = ready[b].Token != ""
	}
	accounts = slices.DeleteFunc(accounts, func(a ledger.Account) bool { return !restored.Has(a.Tenant) })
	for try := 0; len(accounts) > 0; try++ {
		if try == restoreTries {
			return errOvertaken
		}
		if accounts, err = c.write(ctx, p, accounts, counter.Restore); err != nil {
			return err
		}
	}
	return c.counters.PositionsRestoredIn(ctx, restored)
}

// note makes an account due if its new tallies are from before its latest boundary, or are top-ups. It does so
// too if the counter has yet to pass that boundary, since an enforcer would take all that it holds to be from before.
func (c *positions) note(p *pass, t *clickhouse.Touch, held *counter.Credit) {
	if !c.inUse() {
		return
	}
	if q, has := c.quota(t.Account, p.now); has && (t.From < q.Since() || held.Since != q.Since()) {
		c.due[q.Account] = 0
	}
}

// rewrite writes the positions of counters that are about to be trued up, and returns the true ups that may go
// ahead. A refund from before an expiry lowers both a counter and its credit, and the credit must fall first.
func (c *positions) rewrite(ctx context.Context, p *pass, trueUps []counter.Repair) ([]counter.Repair, error) {
	if !c.inUse() {
		return trueUps, nil
	}
	accounts := make([]ledger.Account, len(trueUps))
	for i := range trueUps {
		accounts[i] = trueUps[i].Read.Account
	}
	slices.SortFunc(accounts, balances.Compare)
	left, err := c.write(ctx, p, slices.Compact(accounts), counter.TrueUp)
	return slices.DeleteFunc(trueUps, func(r counter.Repair) bool {
		_, waits := slices.BinarySearchFunc(left, r.Read.Account, balances.Compare)
		return waits
	}), err
}

// fallFirst is rewrite for raises that lower their counters. Where a position cannot be written yet, it takes
// the lowering out of the raise, and returns the account.
func (c *positions) fallFirst(ctx context.Context, p *pass, repairs []counter.Repair) (waiting []ledger.AccountWindow, err error) {
	var lowering []*counter.Repair
	var accounts []ledger.Account
	for i := range repairs {
		if r := &repairs[i]; r.Kind == counter.Raise && r.WrittenChange() < 0 && c.has(r.Read.Account, p.now) {
			lowering, accounts = append(lowering, r), append(accounts, r.Read.Account)
		}
	}
	if len(lowering) == 0 {
		return nil, nil
	}
	left, err := c.overwrite(ctx, p, accounts)
	for _, r := range lowering {
		if _, waits := slices.BinarySearchFunc(left, r.Read.Account, balances.Compare); waits {
			r.Written, waiting = r.Read.Written, append(waiting, r.Read.AccountWindow)
		}
	}
	return waiting, err
}

// overwrite writes positions as a true up does, and returns those that it leaves due, sorted. Their counters may
// still hold refunds that the credit no longer covers, so it asks for early seals.
func (c *positions) overwrite(ctx context.Context, p *pass, accounts []ledger.Account) ([]ledger.Account, error) {
	slices.SortFunc(accounts, balances.Compare)
	accounts = slices.Compact(accounts)
	for _, a := range accounts {
		if q, has := c.quota(a, p.now); has {
			c.early.ask(q.AccountWindow, p.now)
		}
	}
	return c.write(ctx, p, accounts, counter.TrueUp)
}

// writeDue writes the positions whose time has come. It writes all those of a bucket that the reconciler has just taken over.
func (c *positions) writeDue(ctx context.Context, p *pass) error {
	if c.done() {
		return nil
	}
	unlisted := c.unlisted()
	listing := unlisted != counter.BucketSet{}
	if listing {
		accounts, complete, err := c.accounts(ctx)
		if !complete {
			return err
		}
		for _, a := range accounts {
			if unlisted.Has(a.Tenant) {
				c.due[a] = 0
			}
		}
	}
	ready := slices.DeleteFunc(slices.Collect(maps.Keys(c.due)), func(a ledger.Account) bool { return c.due[a] >= p.watermark })
	slices.SortFunc(ready, balances.Compare)
	if _, err := c.write(ctx, p, ready, counter.Raise); err != nil || !listing {
		return err
	}
	err := c.counters.PositionsRestoredIn(ctx, unlisted)
	if err == nil {
		c.listed = *c.own
	}
	return err
}

// quota returns an account as enforcers see it at an instant, if it has credit.
func (c *positions) quota(a ledger.Account, now policy.Instant) (q credit.Quota, hasCredit bool) {
	if q.Credit = c.history.Credit(a.Tenant, a.Limit, a.Subject, now); q.History == nil || a.Shadow {
		return q, false
	}
	applied, _ := c.history.Account(a.Tenant, a.Limit, a.Subject, now)
	q.Account, q.Window, q.Terms = a, applied.Window, applied.Terms
	q.Split = applied.Limit.Scope == policy.ScopeGlobal && !q.Terms.UnboundedOverage() && c.history.At(now).Policy.Regions.Has(c.region)
	return q, true
}

// write replaces the accounts' positions with the ledger's, beside one kind of repair of their counters.
// It returns those that it leaves due, in the same order.
func (c *positions) write(ctx context.Context, p *pass, accounts []ledger.Account, with counter.RepairKind) (left []ledger.Account, err error) {
	var quotas []credit.Quota
	for _, a := range accounts {
		if q, has := c.quota(a, p.now); has {
			quotas, c.due[a] = append(quotas, q), 0
		} else {
			delete(c.due, a)
		}
	}
	for quotas := range slices.Chunk(quotas, batchSize) {
		puts, current, err := c.plan(ctx, p, quotas, with)
		if err != nil {
			return nil, err
		}
		done, err := c.counters.PutPositions(ctx, puts)
		if err != nil {
			return nil, err
		}
		for i := range puts {
			if done[i] {
				current[puts[i].Read.Account] = &puts[i].Next
			}
		}
		for i := range quotas {
			if a := quotas[i].Account; current[a] != nil {
				c.written(a, current[a], p)
			} else {
				left = append(left, a)
			}
		}
	}
	return left, nil
}

// plan returns the positions to write, and those that are right as they are. Unless it is restoring, it leaves
// an account alone until the ledger is complete up to the account's boundary. It reads Redis before the ledger,
// so that no position is replaced by what an older ledger says.
func (c *positions) plan(ctx context.Context, p *pass, quotas []credit.Quota, with counter.RepairKind) (puts []counter.PositionPut, current map[ledger.Account]*credit.Position, err error) {
	accounts := make([]ledger.Account, len(quotas))
	for i := range quotas {
		accounts[i] = quotas[i].Account
	}
	stored, err := c.counters.ReadPositions(ctx, accounts)
	if err != nil {
		return nil, nil, err
	}
	complete, err := c.ledger.CompleteUpTo(ctx)
	if err != nil {
		return nil, nil, err
	}
	recorded, err := c.ledger.Recorded(ctx, c.region, accounts)
	if err != nil {
		return nil, nil, err
	}
	current, restoring := map[ledger.Account]*credit.Position{}, with == counter.Restore
	exact, drawn := make([]credit.Position, len(quotas)), []ledger.AccountWindow(nil)
	for i := range quotas {
		if exact[i] = recorded[i].Position(&quotas[i]); exact[i].Credited > 0 && !exact[i].Split {
			drawn = append(drawn, quotas[i].AccountWindow)
		}
	}
	lacks, err := c.lacking(ctx, p, drawn)
	now := p.now
	if restoring && err == nil {
		now, err = c.time(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	for i := range quotas {
		q, was := &quotas[i], &stored[i]
		// This pass has been slow, and another has moved the position on. One from the future is a wrong clock's.
		if restoring && p.now < was.At && was.At <= now {
			continue
		}
		// With no position at all, an early one is better than none: enforcers would find every grant unspent.
		if ahead := was.At > p.now || was.Version > q.Version; !restoring && was.Stamp != 0 && (ahead || complete <= q.Since()) {
			c.due[q.Account] = q.Since()
			continue
		}
		// A cap includes the credit that earlier usage drew, expired or not. Calls could spend that again while the counter lacks the usage.
		next := exact[i]
		if withheld := min(lacks[q.AccountWindow], next.Credited); withheld > 0 {
			next.Credit, c.due[q.Account] = next.Credit-withheld, withholding
		}
		passed := was.Window != next.Window || was.Since() != next.Since()
		switch {
		case !restoring && reflect.DeepEqual(next, was.Position):
			current[q.Account] = &next
		case with == counter.Raise && !passed && next.UsedBefore() < was.UsedBefore():
			// The counter still holds what was refunded. Without the credit for it, the balance would be too low until the true up.
			c.early.ask(q.AccountWindow, p.now)
			current[q.Account] = &was.Position
		default:
			puts = append(puts, counter.PositionPut{Read: *was, Next: next, Seal: passed || restoring})
		}
	}
	return puts, current, nil
}

// written notes when an account must be looked at again without any call. One region's counter says little
// of a quota that regions share, so that account's position is written soon after each boundary.
func (c *positions) written(a ledger.Account, position *credit.Position, p *pass) {
	if next := min(position.Until(), position.Window.End); position.Split && next != policy.Forever {
		c.due[a] = max(next, p.watermark)
	} else if c.due[a] != withholding {
		delete(c.due, a)
	}
}
